"""A command line as a flat list of simple commands, read by tree-sitter-bash.

Where that grammar and bash are known to disagree, the script gets a `problem`.
"""

import re
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct

from proxy.core.effects.vocabulary import wordset

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

# Stands in a word for text that is known only when the command runs.
UNKNOWN = "\0"
UNSAFE_VARIABLE = "it sets a variable that can change what a program does"
MAX_PIPES = 1000  # the grammar takes quadratic time over a long pipeline

_CONTAINERS = wordset("""
    program list pipeline subshell compound_statement do_group if_statement elif_clause else_clause
    while_statement negated_command case_statement case_item variable_assignments
    command_substitution process_substitution
""")
_WORDS = wordset("""
    word number raw_string string concatenation simple_expansion expansion ansi_c_string
    brace_expression arithmetic_expansion command_substitution process_substitution command_name
    extglob_pattern regex test_operator
""")
_REDIRECTS = wordset("file_redirect heredoc_redirect herestring_redirect")
_HARMLESS_OUTPUTS = wordset("/dev/null /dev/stdout /dev/stderr")
_HARMLESS_VARIABLE = re.compile(r"LC_\w+|LANG|LANGUAGE|TZ|TERM|NO_COLOR|COLUMNS|LINES|CI")
_PLAIN_EXPANSION = re.compile(r"\$\{#?\w+(?:(?::?[-+]|##?|%%?|//?)[\w./*~ -]*)?\}")
_PLAIN_ARITHMETIC = re.compile(r"\$\(\([\d\s+*/%()-]*\)\)")
_DELIMITER = re.compile(r"""'([\w.-]+)'|"([\w.-]+)"|\\([\w.-]+)|([\w.-]+)""")
_SUBSTITUTES = re.compile(r"(?<!\\)(?:`|\$\()")
_BARE_NEWLINE = re.compile(rb"(?<!\\)\n")


class Command(Struct):
    words: list[str] = []  # unquoted
    outputs: list[str] = []  # files that it is redirected into
    stdin: str | None = None  # a here-document or here-string
    piped: bool = False  # it reads another command's output


class Script(Struct):
    commands: list[Command] = []
    problem: str | None = None  # why it is a write whatever its commands are
    incomplete: bool = False  # `commands` may be missing some


def parse(text: str) -> Script:
    if text.count("|") > MAX_PIPES:
        return Script(problem=f"its command has over {MAX_PIPES} pipes", incomplete=True)
    source = text.encode(errors="replace")
    root = _parser().parse(source).root_node
    builder = _ScriptBuilder(source)
    try:
        builder.visit(root)
    except RecursionError:
        builder.mark_unparsed()
    if root.has_error or UNKNOWN in text:
        builder.mark_unparsed()
    return builder.script


def is_harmless_variable(name: str, value: object) -> bool:
    """Most of the environment can make a reader run code: PATH, LD_PRELOAD, GIT_PAGER."""
    is_pager = name in ("PAGER", "GIT_PAGER") and value in ("", "cat")
    return is_pager or bool(_HARMLESS_VARIABLE.fullmatch(name))


@cache
def _parser() -> "Parser":
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language()))


class _ScriptBuilder:
    def __init__(self, source: bytes) -> None:
        self.source = source
        self.script = Script()
        self.piped = False
        self.last = Command()  # the command that a following redirect belongs to

    def mark_write(self, problem: str) -> None:
        self.script.problem = self.script.problem or problem

    def mark_unparsed(self) -> None:
        self.script.problem, self.script.incomplete = "its command could not be parsed", True

    def text(self, node: "Node") -> str:
        return self.source[node.start_byte : node.end_byte].decode(errors="replace")

    def visit(self, node: "Node") -> None:
        kind = node.type
        if kind == "command":
            self.command(node)
        elif kind in _REDIRECTS:
            self.redirect(node, self.last if self.last.words else self.new_command())
        elif kind == "variable_assignment":
            self.assignment(node, exported=False)
        elif kind == "for_statement":
            self.loop(node)
        elif kind == "test_command":
            self.test(node)
        elif kind == "comment":
            self.comment(node)
        elif kind in _CONTAINERS or kind == "redirected_statement":
            self.children(node)
        elif kind in _WORDS:
            self.word(node)
        elif node.is_named:
            self.mark_write(f"its command has a {kind.replace('_', ' ')}")
            self.children(node)

    def children(self, node: "Node") -> None:
        piped = self.piped
        for child in node.children:
            self.piped = self.piped or child.type in ("|", "|&")
            self.visit(child)
        self.piped = piped

    def new_command(self) -> Command:
        command = Command(piped=self.piped)
        self.script.commands.append(command)
        return command

    def command(self, node: "Node") -> None:
        command, end = self.new_command(), node.start_byte
        for child in node.children:
            if child.type == "variable_assignment":
                self.assignment(child, exported=True)
            elif child.type in _REDIRECTS:
                self.redirect(child, command)
            elif child.type in _WORDS or not child.is_named:
                command = self.argument(child, command, end)
            else:
                self.mark_unparsed()
            end = child.end_byte
        self.last = command

    def argument(self, node: "Node", command: Command, previous_end: int) -> Command:
        """Add a word. The grammar can run two lines together, and cuts a word at `\\` newline."""
        gap, word = self.source[previous_end : node.start_byte], self.word(node)
        if _BARE_NEWLINE.search(gap) or self.source.startswith(b"\n", node.start_byte):
            command, word = self.new_command(), word.lstrip("\n")
        if command.words and not gap.replace(b"\\\n", b""):
            command.words[-1] += word
        else:
            command.words.append(word)
        return command

    def redirect(self, node: "Node", command: Command) -> None:
        if node.type == "heredoc_redirect":
            self.heredoc(node, command)
            return
        operator = next((child.type for child in node.children if not child.is_named), "")
        words = [child for child in node.named_children if child.type != "file_descriptor"]
        if words and not operator.endswith("&-"):
            first = words.pop(0)
            self.target(operator, self.word(first), command)
        for extra in words:  # the grammar gives the redirect every word after it
            command = self.argument(extra, command, (extra.prev_sibling or node).end_byte)
        self.last = command

    def target(self, operator: str, target: str, command: Command) -> None:
        if operator == "<<<":
            command.stdin = target
        elif ">" not in operator:
            if target.startswith(("/dev/tcp", "/dev/udp")):
                self.mark_write("its command opens a socket")
        elif target not in _HARMLESS_OUTPUTS and not (operator == ">&" and target.isdigit()):
            command.outputs.append(target)

    def heredoc(self, node: "Node", command: Command) -> None:
        opening = None
        for child in node.named_children:
            if child.type == "heredoc_start":
                opening = _DELIMITER.fullmatch(self.text(child))
            elif child.type == "heredoc_body":
                command.stdin = self.text(child)
                if opening and opening[4] and re.search(r"`|\$[({\[]|\\\n", command.stdin):
                    self.mark_write("its here-document may run commands")
                    for part in child.named_children:
                        self.visit(part)
            elif child.type == "heredoc_end":
                self.check_ending(child, opening, command.stdin or "")
            elif child.type in _WORDS:
                command.words.append(self.word(child))
            else:
                self.visit(child)

    def check_ending(self, end: "Node", opening: re.Match[str] | None, body: str) -> None:
        """Bash ends a here-document at the first line that is exactly its delimiter."""
        delimiter = opening[opening.lastindex or 0] if opening else None
        start = self.source.rfind(b"\n", 0, end.start_byte) + 1
        line = self.source[start:].split(b"\n", 1)[0].decode(errors="replace")
        if line.lstrip("\t") != delimiter or delimiter in body.split("\n"):
            self.mark_unparsed()

    def assignment(self, node: "Node", exported: bool) -> None:
        name, value = node.child_by_field_name("name"), node.child_by_field_name("value")
        text = self.word(value) if value else ""
        self.variable(self.text(name) if name else "", text, exported)

    def variable(self, name: str, value: str, exported: bool) -> None:
        # By convention, programs read only upper-case names, and the lower-case proxies.
        is_local = not exported and re.fullmatch(r"[a-z_][a-z\d_]*", name) and "proxy" not in name
        if not is_local and not is_harmless_variable(name, value):
            self.mark_write(UNSAFE_VARIABLE)
        self.script.commands.append(Command([":", value]))

    def loop(self, node: "Node") -> None:
        for child in node.named_children:
            if child.type == "variable_name":
                self.variable(self.text(child), "", exported=False)
            elif child.type in _WORDS:
                self.script.commands.append(Command([":", self.word(child)]))
            else:
                self.visit(child)

    def test(self, node: "Node") -> None:
        """`[ a > b ]` redirects, and `[[ $a -eq 1 ]]` and `-v` evaluate their operands."""
        text = self.text(node)
        evaluates = r"\s-(?:eq|ne|[lg][te])\s" if text.startswith("[[") else ">"
        if re.search(rf"{evaluates}|\s-v\s|\n", text) or text.startswith("(("):
            self.mark_write("its command has a test that may do more than compare")
        pending = list(node.named_children)
        while pending:
            child = pending.pop()
            if child.type.endswith("_expression"):
                pending += child.named_children
            else:
                self.visit(child)

    def comment(self, node: "Node") -> None:
        before = self.source[max(node.start_byte - 2, 0) : node.start_byte]
        if before and (before[-1:] not in b" \t\n;" or before[:-1] == b"\\"):
            self.mark_unparsed()

    def word(self, node: "Node") -> str:
        kind, text = node.type, self.text(node)
        if kind == "raw_string":
            return text[1:-1]
        if kind == "string":
            return self.quoted(node)
        if kind in ("concatenation", "command_name"):
            parts = [(child.type, self.word(child)) for child in node.children]
            bare = "".join(part for part_kind, part in parts if part_kind == "word")
            expands = "{" in bare and ("," in bare or ".." in bare)
            return "".join(part for _, part in parts) + (UNKNOWN if expands else "")
        if kind in ("command_substitution", "process_substitution"):
            return self.substitution(node)
        if kind in ("simple_expansion", "expansion", "arithmetic_expansion"):
            return self.expansion(node)
        if kind in ("ansi_c_string", "brace_expression", "translated_string", "$"):
            return UNKNOWN
        if node.named_child_count or _SUBSTITUTES.search(text):
            self.mark_unparsed()
        return re.sub(r"\\(.)", r"\1", text.replace("\\\n", "")) if "\\" in text else text

    def quoted(self, node: "Node") -> str:
        parts, position = [], node.start_byte + 1
        for child in node.named_children:
            if child.type != "string_content":
                parts += [self.literal(position, child.start_byte), self.word(child)]
                position = child.end_byte
        return "".join([*parts, self.literal(position, node.end_byte - 1)])

    def literal(self, start: int, end: int) -> str:
        text = self.source[start:end].decode(errors="replace")
        if re.search(r"`|\$[(\[]", re.sub(r"\\.", "", text)):
            self.mark_unparsed()
        return re.sub(r'\\([$`"\\])|\\\n', lambda escape: escape[1] or "", text)

    def substitution(self, node: "Node") -> str:
        text, outer = self.text(node).lstrip(), self.last
        if text.startswith("`") and ("\\" in text or text.count("`") != 2):
            self.mark_unparsed()  # bash unescapes these, then parses them again
        self.last = Command()
        self.children(node)
        self.last = outer
        return UNKNOWN

    def expansion(self, node: "Node") -> str:
        text = self.text(node).strip()
        if text in ("$HOME", "${HOME}", "$PWD", "${PWD}"):
            return "~" if "HOME" in text else "."
        is_plain = _PLAIN_EXPANSION.fullmatch(text) or _PLAIN_ARITHMETIC.fullmatch(text)
        if node.type != "simple_expansion" and not is_plain:
            self.mark_write("its command has an expansion that may run code")
            self.script.incomplete |= "`" in text or "$(" in text[1:]
        return UNKNOWN
