"""YAML nodes to plain values, read as the model expects them: `007` is text where text belongs."""

import re
from collections.abc import Mapping
from pathlib import Path
from types import NoneType
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from proxy.config.annotations import AcceptedTypes, types_of
from proxy.config.contracts import Contract
from proxy.config.errors import Issue, KeyPath, PolicyError, SourceLocation
from proxy.config.variables import MissingValue, Variables, stand_in
from proxy.config.yaml_nodes import compose, read_text

_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = ("str", "timestamp", "value", "merge")
_CONTRACT_FILE = re.compile(r"/|\.(?:ya?ml|json)\Z")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NO_KEY = "a value with no key; in { }, quote text that has a comma, and write thousands as 50_000"


class Reader:
    """Reads one policy with its contract files, and notes where each value stood."""

    def __init__(
        self,
        name: str,
        folder: Path = Path(),
        environ: Mapping[str, str] | None = None,
        *,
        needs_secrets: bool = True,
    ) -> None:
        """With no `environ`, `${` is plain text."""
        self.problems: list[Issue] = []
        self.unset: list[Issue] = []  # values that got a stand-in, without `needs_secrets`
        self.locations: dict[KeyPath, SourceLocation] = {(): SourceLocation(name)}
        self.accepted: dict[KeyPath, AcceptedTypes] = {}
        self.variables = Variables(environ or {}, folder)
        self._file, self._folder = name, folder
        self._expands, self._needs_secrets = environ is not None, needs_secrets
        self._contract_files: list[Path] = []
        self._constructor = YAML(typ="safe", pure=True).constructor
        self._own_contracts: dict[str, Any] = {}

    @property
    def files(self) -> list[Path]:
        """Those that were read or looked for, other than the first."""
        return list(dict.fromkeys([*self._contract_files, *self.variables.files]))

    def read(self, text: str, model: Any) -> Any:
        root = compose(text, self._file)
        data = {} if root is None else self._value(root, model, ())
        if self._own_contracts and isinstance(data.setdefault("contracts", {}), dict):
            data["contracts"] |= self._own_contracts
        return data

    def _value(self, node: Node, annotation: Any, path: KeyPath) -> Any:
        accepted = self.accepted[path] = types_of(annotation)
        if isinstance(node, ScalarNode):
            return self._scalar(node, accepted, path)
        if node.tag not in (_TAG + "map", _TAG + "seq"):
            self._error(node, path, "YAML tags (!name) are not supported")
        if isinstance(node, MappingNode):
            return self._mapping(node, accepted, path)
        for index, item in enumerate(node.value):
            self.locations[(*path, index)] = self._location(item)
        items = accepted.items or Any
        return [self._value(item, items, (*path, index)) for index, item in enumerate(node.value)]

    def _mapping(self, node: MappingNode, accepted: AcceptedTypes, path: KeyPath) -> dict[str, Any]:
        data = {}
        for name, (key, value) in self._entries(node, path).items():
            inner, annotation = (*path, name), accepted.under(name)
            self.locations[inner] = self._location(key)
            match inner:
                case _ if name in (accepted.fields or ()) and _is_omitted(value, annotation):
                    pass
                case _ if accepted.fields and not accepted.values and _is_valueless_key(key, value):
                    self._error(key, path, _NO_KEY)
                case ("contracts", _):
                    data[name] = self._contract(value, inner)
                case ("upstreams", upstream, "contract") if _is_own_contract(value):
                    own = data[name] = f"upstreams.{upstream}"
                    self.locations["contracts", own] = self._location(key)
                    self._own_contracts[own] = self._contract(value, ("contracts", own))
                case _:
                    data[name] = self._value(value, annotation, inner)
        return data

    def _entries(self, node: Node, path: KeyPath) -> dict[str, tuple[Node, Node]]:
        """A map's own keys, over those that `<<` brings in."""
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            if key.tag == _TAG + "merge":
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    if isinstance(source, MappingNode):
                        merged = self._entries(source, path) | merged
                    else:
                        self._error(key, path, "`<<` takes a map, or a list of maps")
            elif error := _key_error(key, value):
                self._error(key, path, error)
            elif key.value in own:
                first = self._location(own[key.value][0]).line
                self._error(key, (*path, key.value), f"repeated key; it is also on line {first}")
            else:
                own[key.value] = key, value
        return merged | own

    def _scalar(self, node: ScalarNode, accepted: AcceptedTypes, path: KeyPath) -> Any:
        tag = str(node.tag).removeprefix(_TAG)
        if tag in _TEXT_TAGS:
            return self._text(node, path)
        if tag == "null":
            if accepted.takes(NoneType):
                return None
            return {} if accepted.takes_map else None if accepted.items is None else []
        if tag not in ("bool", "int", "float"):
            self._error(node, path, "YAML tags are not supported; quote text that starts with !")
            return node.value
        kind = bool if tag == "bool" else float
        if not accepted.takes(kind):
            if accepted.takes(str):
                return node.value
            if accepted.takes(float):
                self._error(node, path, "expected a number, not true or false")
        try:
            return self._constructor.construct_object(node)
        except (ValueError, KeyError, IndexError):
            return node.value

    def _text(self, node: ScalarNode, path: KeyPath) -> str:
        text: str = node.value
        if self._expands and "${" in text:
            text, errors = self.variables.expand(text)
            for error in errors:
                if isinstance(error, MissingValue) and not self._needs_secrets:
                    self.unset.append(Issue(self._location(node), str(error), path))
                    text = stand_in(node.value, path, self.accepted.get(path, AcceptedTypes()))
                else:
                    self._error(node, path, str(error))
        if _SURROGATE.search(text):
            self._error(node, path, "not valid Unicode text")
        return text

    def _contract(self, node: Node, path: KeyPath) -> Any:
        if node.tag != _TAG + "str" or not isinstance(node, ScalarNode):
            return self._value(node, Contract, path)
        file, policy_file = self._folder / self._text(node, path), self._file
        self._contract_files.append(file)
        try:
            root = compose(read_text(file), str(file))
        except PolicyError as error:
            self.problems += error.problems
            return {}
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            self._error(node, path, f"can't read the contract file {node.value}: {reason}")
            return {}
        self._file, self.locations[path] = str(file), SourceLocation(str(file), 1)
        contract = {} if root is None else self._value(root, Contract, path)
        self._file = policy_file
        return contract

    def _location(self, node: Node) -> SourceLocation:
        return SourceLocation(self._file, node.start_mark.line + 1)

    def _error(self, node: Node, path: KeyPath, cause: str) -> None:
        self.problems.append(Issue(self._location(node), cause, path))


def _is_omitted(node: Node, annotation: Any) -> bool:
    """A key with nothing after it is left out. Only a written `null` lifts an inherited value."""
    return node.tag == _TAG + "null" and not (node.value and types_of(annotation).takes(NoneType))


def _is_valueless_key(key: Node, value: Node) -> bool:
    """`{a, b: c}` makes `a` a key. It may be a secret or half a number, so it is not repeated."""
    return bool(value.tag == _TAG + "null" and value.end_mark.index <= key.end_mark.index)


def _is_own_contract(node: Node) -> bool:
    if isinstance(node, ScalarNode):
        return bool(_CONTRACT_FILE.search(node.value))
    return isinstance(node, MappingNode)


def _key_error(key: Node, value: Node) -> str | None:
    if not isinstance(key, ScalarNode):
        return "a key must be plain text"
    if "${" in key.value:
        return "a variable can stand in a value, but not in a key"
    if "\xa0" in key.value:
        return "a no-break space; YAML is laid out with ordinary spaces"
    if _SURROGATE.search(key.value):
        return "a key is not valid Unicode text"
    if value.value == "" and not key.style and re.search("[:=]", key.value):
        return "expected `key: value`, with a space after the colon"
    return None
