"""A shell command is a read only when every part of it is known to be one."""

from proxy.core.effects.classification import Classification, read, safe_word, write
from proxy.core.effects.shell.programs import is_known, only_reads
from proxy.core.effects.shell.wrappers import parse_script


def classify_shell(text: str) -> Classification:
    script = parse_script(text)
    if script.problem:
        return write(script.problem)
    for command in script.commands:
        if command.outputs:
            return write("its command redirects output into a file")
        if not only_reads(command.words):
            program = command.words[0]
            how = " with these arguments" if is_known(program) else ""
            return write(f"{safe_word(program)} is not known to only read{how}")
    return read("every part of its command only reads")
