"""Tells a local tool's real errors from harmless ones, by the text of its result."""

import re
from typing import Any

from proxy.core.call import Call
from proxy.core.effects import shell_command_of
from proxy.core.result_data import enclosed_text, parse_document
from proxy.core.triggers.wrappers import unwrap_result

EDGE = 400  # characters read at each end of a result, where errors are reported
MAX_SHORT_RESULT = 200  # a result this short is a status message, not content
MAX_DOCUMENT = 16_384

_EXIT_CODE = re.compile(
    r"^(?:<returncode>|\[?(?:the )?(?:command |process )?(?:\w+ with )?exit[ _]?(?:code|status):? ?"
    r"|(?:process|command) exited with (?:code|status) )(-?\d{1,4})\b",
    re.IGNORECASE | re.MULTILINE,
)
# These answer "no" with exit code 1.
_EXITS_1_FOR_NO = re.compile(
    r"(?:^|[|;&\n]|\bxargs|\bgit)\s*(?:[ef]?grep|rg|ag|pgrep|diff|cmp|test|\[\[?|which|command -v)"
    r"\s(?:'[^']*'|\"[^\"]*\"|\\.|>&|[^|;&\n'\"\\])*$"
)
# These print what others wrote, so an error in their output is not theirs.
_SHOWS_CONTENT = re.compile(
    r"(?:cd \S+ && )?(?:cat|head|tail|less|nl|sed|[ef]?grep|rg|journalctl|\w+ logs?"
    r"|git (?:diff|show))\s[^;&\n]*$"
)
_ERROR_PREFIX = re.compile(
    r"\s*(?:[\w '`-]{1,80} (?:returned|is):\s+){0,2}"  # frameworks introduce the tool's words
    r"(?:<tool_use_error>|<error>|an? (?:\w+ )?error (?:has )?occurred"
    r"|(?:mcp |tool |api |http |(?:input )?validation )?(?:error|failure|fatal|failed|exception)"
    r"(?:\s*[:!]| -?\d{3,5}(?![\d-])| (?:to|in|while|when|during|\w+(?<!handl)(?<!logg)ing)\b)"
    r"|[\w.]*\w(?:error|exception)[:(]|traceback \(most recent call last\)"
    r"|(?:the )?(?:tool|command|request|call|operation)(?: call| execution| '[^'\n]*')?"
    r" (?:failed|timed out)"
    r"|http(?:/[\d.]+)? [45]\d\d\b|(?:permission|access) denied)",
    re.IGNORECASE,
)
_DIAGNOSTIC = re.compile(r"^(?:\S*/)?([\w.+-]+): (?!warning)\S", re.MULTILINE)
_SHELLS = frozenset({"bash", "sh", "zsh", "dash", "fatal", "error"})
_CRASH = re.compile(
    r"[\w.]*(?:Error|Exception)(?::|$)|FAILED\b|npm (?:ERR!|error)|make(?:\[\d+\])?: \*\*\*"
    r"|[= ]*[1-9]\d* (?:failed|errors?)\b|.*: command not found$"
    r"|.*: line \d+: (?:syntax error|unexpected)"
)
_FAILED_TESTS = re.compile(
    r"^(?:[= ]*(?:\d+ \w+, )*[1-9]\d* (?:failed|errors?)(?:, \d+ \w+)*(?: in \d.*| ?=*)$"  # pytest
    r"|FAILED \((?:failures|errors)=|FAILED \S+::|\s*Tests:? +(?:\d+ \w+, )*[1-9]\d* failed"
    r"|test result: FAILED|FAIL\t|--- FAIL: |\s*[1-9]\d* failing$|[#\u2139] fail [1-9]"
    r"|\d+ (?:examples|tests|runs), (?:\d+ assertions, )?[1-9]\d* failures?|Failed! +- "
    r"|(?:\[\w+\] )?Tests run: \d+, Failures: (?:[1-9]|0, Errors: [1-9])).*",
    re.MULTILINE,
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PROBLEMS = re.compile(
    r"\b(\d{1,6}) (?:\w+ )?(?:failed|failing|failures?|errors?|problems?|remaining|left)\b"
    r"|(?:failures|errors|remaining)\W{1,3}(\d{1,6})\b"
)
_TROUBLE = re.compile(r"(?<!\b0 )(?<!\b[Nn]o )(?:Error:|ERROR\b|FAIL|[Ff]ailed\b|Traceback)")
_REFUSAL = re.compile(r"\b(?:can(?:not|'t)|could(?: not|n't)|unable to|denied)\b", re.IGNORECASE)
_ERROR_CLASS = re.compile(
    r"\b(?:([A-Z]\w{1,40}(?:Error|Exception))|(?i:http|status|code|error)\W{1,3}([45]\d\d))\b"
)
_TIMEOUT = re.compile(
    r"timed[ -]out|time-?out(?![=\w\"'])|timeouterror|deadline.exceeded|etimedout"
)


def looks_failed(call: Call, text: str, flagged: bool | None) -> bool:
    """Whether a result is an error. `flagged` is the format's own flag, where it has one."""
    command, text = shell_command_of(call), unwrap_result(text)
    if command is not None and failed_test_summary(text) and not shows_content(command):
        return True  # a pipe, as into `tail`, hides the exit code
    if command is not None and (code := _exit_code(text)) is not None:
        return code != 0 and not (code == 1 and _EXITS_1_FOR_NO.search(command[-EDGE:]))
    if flagged is not None:
        return flagged
    if text.endswith(("isError=True", "isError=True)")):  # an MCP result, as Python prints it
        return True
    if command is not None and _shell_reports_error(command, text):
        return True
    if command is not None and shows_content(command):
        return False
    return _text_reports_error(text)


def failed_test_summary(text: str) -> str | None:
    tail = text[-EDGE:]
    if not ("fail" in tail or "FAIL" in tail or "Fail" in tail or " error" in tail):
        return None
    found = _FAILED_TESTS.findall(_COLOUR.sub("", tail))
    return found[-1] if found else None


def shows_content(command: str) -> bool:
    return _SHOWS_CONTENT.match(command[:EDGE]) is not None


def problem_count(text: str) -> int:
    """How many failures, errors or items are left, by the end of an error's text."""
    return sum(int("".join(found)) for found in _PROBLEMS.findall(text[-EDGE:]))


def mentions_trouble(text: str) -> bool:
    """A problem in a call that worked, such as a script that prints FAIL and exits with 0."""
    refuses = len(text) <= MAX_SHORT_RESULT and _REFUSAL.search(text)
    return bool(refuses or _TROUBLE.search(head_and_tail(text)))


def error_class_of(text: str) -> str | None:
    """The exception or HTTP status that a local tool's error names."""
    found = _ERROR_CLASS.findall(head_and_tail(text))
    return "".join(found[-1]) if found else None


def is_timeout(text: str) -> bool:
    return _TIMEOUT.search(head_and_tail(text).lower()) is not None


def head_and_tail(text: str) -> str:
    return text if len(text) <= 2 * EDGE else f"{text[:EDGE]}\n{text[-EDGE:]}"


def _text_reports_error(text: str, envelopes: int = 2) -> bool:
    document = _document(text)
    if not document:
        return _ERROR_PREFIX.match(text[:EDGE]) is not None
    if _reports_error(document):
        return True
    inner = enclosed_text(document)
    return envelopes > 0 and inner is not None and _text_reports_error(inner, envelopes - 1)


def _exit_code(text: str) -> int | None:
    if found := _EXIT_CODE.search(text[:150]) or _EXIT_CODE.search(text[-80:]):
        return int(found[1])
    document = _document(text)
    for members in (document, document.get("metadata")):
        for key in ("exit_code", "exitCode", "returncode"):
            if isinstance(members, dict) and isinstance(members.get(key), int):
                return int(members[key])
    return None


def _shell_reports_error(command: str, text: str) -> bool:
    """With no exit code: does the output end in a crash, or in `program: message`?"""
    last = text[-EDGE:].rstrip().rpartition("\n")[2]
    first = text[:EDGE].lstrip().partition("\n")[0]
    programs = _SHELLS.union(re.findall(r"(?:^|[|;&(]|xargs|-exec)\s*([\w.+-]+)", command[:EDGE]))
    if any(name in programs for name in _DIAGNOSTIC.findall(f"{first}\n{last}")):
        return True
    return _CRASH.match(last) is not None and not shows_content(command)


def _document(text: str) -> dict[str, Any]:
    if len(text) > MAX_DOCUMENT or not text.lstrip().startswith("{"):
        return {}
    return document if isinstance(document := parse_document(text), dict) else {}


def _reports_error(document: dict[str, Any]) -> bool:
    error, errors = document.get("error"), document.get("errors")
    status = document.get("status", document.get("status_code"))
    return bool(
        error not in (None, False, "", "none", "None", {}, [])
        or (isinstance(errors, list) and errors and not document.get("data"))
        or document.get("isError") is True
        or document.get("ok") is False
        or document.get("success") is False
        or status == "error"
        or (isinstance(status, int) and 400 <= status < 600)
    )
