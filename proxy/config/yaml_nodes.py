"""A policy or contract file as a tree of YAML nodes, each of which knows its line."""

import re
import warnings
from itertools import chain
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from proxy.config.errors import Issue, PolicyError, SourceLocation

MAX_FILE_BYTES = 8 * 1024 * 1024
MAX_VALUES = 1_000_000
MAX_DEPTH = 40

_TOO_LARGE = "the file is over the limit of 8 MB"
# The parser takes seconds to give up on these.
_OPENING_BRACKETS = re.compile(rf"(?:[\[{{] *+){{{2 * MAX_DEPTH}}}")
_BARE_VARIABLE = re.compile(r"""[\[{,][^"']*\$\{""")
# The parser quotes what it stumbled on, and that may be part of a key or token.
_QUOTED_VALUE = re.compile(r"""(?<= )(?:'[^'<]{3,}'|"[^"]{3,}")""")


def read_text(path: Path) -> str:
    """Raises OSError where the file can't be opened, for the caller to say who asked for it."""
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise _error(str(path), 0, _TOO_LARGE)
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _error(str(path), line, "not UTF-8 text; save the file as UTF-8") from None


def compose(text: str, name: str) -> Node | None:
    if len(text) > MAX_FILE_BYTES:
        raise _error(name, 0, _TOO_LARGE)
    if run := _OPENING_BRACKETS.search(text):
        raise _error(name, text.count("\n", 0, run.start()) + 1, f"nested over {MAX_DEPTH} deep")
    try:
        with warnings.catch_warnings(action="ignore", category=YAMLWarning):
            documents = list(YAML(typ="safe", pure=True).compose_all(text))
    except MarkedYAMLError as error:
        raise _syntax_error(error, text, name) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise _error(name, line, "a control character; save the file as plain UTF-8") from None
    except RecursionError:
        raise _error(name, 0, "the file is nested too deeply") from None
    except (AssertionError, ValueError, OverflowError):  # `%YAML 1.9`, or "\UFFFFFFFF"
        raise _error(name, 0, "not valid YAML: a bad directive or escape") from None
    filled: list[Node] = [node for node in documents if node.value != ""]
    if len(filled) > 1:
        raise _error(name, filled[1].start_mark.line + 1, "a second document; remove the `---`")
    if filled:
        _expanded_size(filled[0], name, 0, {})
    return filled[0] if filled else None


def _expanded_size(node: Node, name: str, depth: int, sizes: dict[tuple[int, int], int]) -> int:
    """Its size with aliases expanded, found without expanding them. Long text counts for more."""
    if isinstance(node, ScalarNode):
        return 1 + len(node.value) // 100
    if (id(node), depth) not in sizes:
        line = node.start_mark.line + 1
        if depth > MAX_DEPTH:
            raise _error(name, line, f"nested over {MAX_DEPTH} deep, or an alias refers to itself")
        children = chain(*node.value) if isinstance(node, MappingNode) else node.value
        size = 1 + sum(_expanded_size(child, name, depth + 1, sizes) for child in children)
        if size > MAX_VALUES:
            raise _error(name, line, f"over {MAX_VALUES:,} keys and values, aliases expanded")
        sizes[id(node), depth] = size
    return sizes[id(node), depth]


def _syntax_error(error: MarkedYAMLError, text: str, name: str) -> PolicyError:
    mark = error.problem_mark or error.context_mark
    lines = text.splitlines()
    line = "".join(lines[mark.line : mark.line + 1])
    cause = f"not valid YAML: {_QUOTED_VALUE.sub('…', error.problem or error.context or '')}"
    if "\t" in line[: mark.column + 1]:
        cause = "a tab; YAML is laid out with spaces"
    elif spaced := [n for n in (mark.line, mark.line - 1) if "\xa0" in "".join(lines[n : n + 1])]:
        return _error(name, spaced[0] + 1, "a no-break space; YAML is laid out with plain spaces")
    elif _BARE_VARIABLE.search(line):
        cause += '; inside [ ] or { }, a variable needs quotes: "${NAME}"'
    elif "alias" in (error.context or "") + cause:
        cause += '; text that starts with * needs quotes, such as "*"'
    elif error.context_mark and error.context_mark.line != mark.line:
        cause += f", {error.context} that starts on line {error.context_mark.line + 1}"
    return _error(name, mark.line + 1, cause)


def _error(name: str, line: int, cause: str) -> PolicyError:
    return PolicyError([Issue(SourceLocation(name, line), cause)])
