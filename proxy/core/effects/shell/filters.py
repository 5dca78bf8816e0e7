"""sed and awk, whose scripts can write files and run commands."""

import re

from proxy.core.effects.shell.options import getopts

MAX_SCRIPT = 2000

# seds differ on a delimiter inside brackets, so a pattern that has one there is not accepted.
_BRACKET = r"\[\^?+\]?+(?:\[:\w+:\]|(?!{0}|\[[:.=])[^\]\n])*+\]"
_PATTERN = r"(?:\\.|" + _BRACKET + r"|(?!{0})[^\\\[\n])*+"
_ADDRESS = rf"(?:\d+(?:~\d+)?|\$|[+~]\d+|/{_PATTERN.format('/')}/I?)"
_SUBSTITUTE = (
    rf"s(?P<d>[/|#,:@!%]){_PATTERN.format('(?P=d)')}(?P=d)"
    r"(?:\\.|(?!(?P=d))[^\\\n])*+(?P=d)[gpiImM\d]*+"
)
_SED_COMMAND = re.compile(
    rf"[\s;]*+(?:{_ADDRESS}(?: *, *{_ADDRESS})?)? *!? *"
    rf"(?:\{{|(?:[pPdDnNgGhHxlz=}}]|[qQ]\d*|{_SUBSTITUTE}) *(?=[;\n}}]|\Z))[\s;]*+"
)

_AWK_STRING = re.compile(r'"(?:\\.|[^"\\])*+"')
_AWK_RUNS = re.compile(r"system|getline|@|\\\n")


def sed_reads(arguments: list[str]) -> bool:
    parsed = getopts(arguments, "nErsuze:", "quiet silent regexp-extended null-data expression=")
    if parsed is None:
        return False
    options, operands = parsed
    scripts = [value for name, value in options if name in ("-e", "--expression")]
    script, position = "\n".join(scripts or operands[:1]), 0
    while len(script) <= MAX_SCRIPT and (command := _SED_COMMAND.match(script, position)):
        position = command.end()
    return position == len(script)


def awk_reads(arguments: list[str]) -> bool:
    parsed = getopts(arguments, "F:v:")
    if parsed is None or not parsed[1] or len(program := parsed[1][0]) > MAX_SCRIPT:
        return False
    if _AWK_RUNS.search(program):
        return False
    if "/" not in program and "#" not in program:  # else a quote may not open a string
        program = _AWK_STRING.sub('""', program)
    printed = program.partition("print")[2].replace("||", "")
    return ">" not in printed and "|" not in printed
