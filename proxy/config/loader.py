"""Load a policy file, or say everything that is wrong with it as `file:line: cause`."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import GenericAlias
from typing import NamedTuple, TypeVar, cast

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from proxy.config.annotations import AcceptedTypes, types_of
from proxy.config.checks import check_keyless, cross_check
from proxy.config.errors import Issue, KeyPath, PolicyError, SourceLocation, suggestion
from proxy.config.policy import Policy
from proxy.config.reader import Reader
from proxy.config.yaml_nodes import read_text

Model = TypeVar("Model", bound=BaseModel)

_EXPECTED = {
    "model_type": "expected a block of `key: value` lines",
    "dict_type": "expected a block of `key: value` lines",
    "list_type": "expected a list, such as [a, b]",
    "string_type": "expected text",
    "int_parsing": "expected a whole number, such as 50000 or 50_000",
    "float_parsing": "expected a number, such as 2 or 0.5",
    "bool_parsing": "expected true or false",
}


class LoadedPolicy(NamedTuple):
    policy: Policy
    locations: dict[KeyPath, SourceLocation]  # of each key and item
    unset: list[Issue]  # the values that have a stand-in

    @property
    def unset_rules(self) -> list[Issue]:
        """Those of them that are rules, rather than secrets or addresses."""
        blocks = [one for one in self.unset if one.path[0] in ("defaults", "plans", "tenants")]
        return [one for one in blocks if one.path[:3:2] != ("tenants", "keys")]

    def issue(self, path: KeyPath, cause: str) -> Issue:
        nearest = next(path[:n] for n in range(len(path), -1, -1) if path[:n] in self.locations)
        return Issue(self.locations[nearest], cause, path)


def load_policy(path: Path | None, environ: Mapping[str, str] = os.environ) -> Policy:
    """With no path, the defaults. `files`, on the policy or the error, says what to watch."""
    return Policy() if path is None else read_policy(path, environ).policy


def read_policy(
    path: Path, environ: Mapping[str, str] = os.environ, *, needs_secrets: bool = True
) -> LoadedPolicy:
    reader = Reader(str(path), path.parent, environ, needs_secrets=needs_secrets)
    try:
        policy = _parse(_text_of(path), reader)
    except PolicyError as error:
        raise PolicyError(error.problems, [path, *reader.files]) from None
    policy.files.insert(0, path)
    return LoadedPolicy(policy, reader.locations, reader.unset)


def parse_policy(
    text: str,
    name: str = "policy",
    environ: Mapping[str, str] = os.environ,
    folder: Path = Path(),
) -> Policy:
    """`name` stands in error messages, and other files are looked for in `folder`."""
    return _parse(text, Reader(name, folder, environ))


def read_list(path: Path, model: type[Model]) -> list[tuple[Model, SourceLocation]]:
    """Another YAML file, read and explained as a policy is. It has no variables."""
    reader, kind = Reader(str(path)), cast(type[list[Model]], GenericAlias(list, model))
    try:
        items = TypeAdapter(kind).validate_python(reader.read(_text_of(path), kind) or [])
    except ValidationError as error:
        raise PolicyError([*reader.problems, *_explain(error, reader)]) from None
    if reader.problems:
        raise PolicyError(reader.problems)
    return [(item, reader.locations[index,]) for index, item in enumerate(items)]


def _text_of(path: Path) -> str:
    try:
        return read_text(path)
    except OSError as error:
        cause = f"can't be read: {error.strerror}"
        raise PolicyError([Issue(SourceLocation(str(path)), cause)]) from None


def _parse(text: str, reader: Reader) -> Policy:
    try:
        policy = Policy.model_validate(reader.read(text, Policy))
    except ValidationError as error:
        found = list(_explain(error, reader))
    else:
        found = [_problem(reader, path, cause) for path, cause in cross_check(policy)]
        found += _merge_problems(policy, reader)
    # An unset variable leaves a wrong value behind, which is not a second problem.
    reported = {(problem.path, problem.location.file) for problem in reader.problems}
    # A stand-in that fails says nothing of the real value, unless it is a key that is used twice.
    unset = {one.path: one for one in reader.unset if {"keys", "token"}.isdisjoint(one.path)}
    found = [unset.get(p.path, p) for p in found if (p.path, p.location.file) not in reported]
    if problems := reader.problems + found:
        raise PolicyError(problems, reader.files)
    policy.files.extend(reader.files)
    policy.file_values.extend(filter(None, reader.variables.files.values()))
    return policy


def check_exposure(policy: Policy, listen: str) -> None:
    """Raise PolicyError unless the policy may be served at this address in place of its own."""
    location = SourceLocation("--listen")
    try:
        problems = [
            Issue(location, cause, path[1:]) for path, cause in check_keyless(policy, listen)
        ]
    except ValueError as error:
        problems = [Issue(location, str(error))]
    if problems:
        raise PolicyError(problems)


def _merge_problems(policy: Policy, reader: Reader) -> Iterator[Issue]:
    policy = policy.with_blocks()  # so that only the tenants that call have merged rules kept
    for name in policy.tenants or ["default"]:
        for workflow in (None, *policy.workflows_of(name)):
            try:
                policy.rules_for(name, workflow)
            except ValidationError as error:
                block, _ = policy.blocks_of(name, workflow)[-1]
                for problem in _explain(error, reader, block):
                    yield problem._replace(cause=f"once merged for `{name}`: {problem.cause}")
                break


def _explain(error: ValidationError, reader: Reader, under: KeyPath = ()) -> Iterator[Issue]:
    found: dict[KeyPath, list[ErrorDetails]] = defaultdict(list)
    for details in error.errors(include_url=False):
        found[_path_in_file(reader, (*under, *details["loc"]))].append(details)
    parents = {path[:depth] for path in found for depth in range(len(path))}
    for path, errors in found.items():
        # A value that may take several forms fails as each. Report the form that it has.
        specific = [details for details in errors if not details["type"].endswith("_type")]
        if not specific and path not in parents:
            causes = dict.fromkeys(_cause(details, path, reader) for details in errors)
            yield _problem(reader, path, ", or ".join(causes))
        for details in specific:
            yield _problem(reader, path, _cause(details, path, reader))


def _cause(details: ErrorDetails, path: KeyPath, reader: Reader) -> str:
    kind, given = details["type"], details["input"]
    if kind == "extra_forbidden":
        return f"unknown key; {_nearest_key(str(details['loc'][-1]), path[:-1], reader)}"
    if kind == "missing":
        return f"`{details['loc'][-1]}` is required"
    if kind == "literal_error" and (words := reader.accepted.get(path, AcceptedTypes()).words):
        return f"not a valid choice; {suggestion(str(given), words)}"
    cause = _EXPECTED.get(kind) or details["msg"].removeprefix("Value error, ")
    if kind == "value_error":  # a validator's own sentence may quote the value
        for value in sorted(reader.variables.values, key=len, reverse=True):
            cause = cause.replace(value, "…") if len(value) >= 6 else cause
    return cause.replace("Input should be a valid", "expected a").replace("Input should", "must")


def _nearest_key(key: str, parent: KeyPath, reader: Reader) -> str:
    """A right key in the wrong block is as common as a misspelt one."""
    fields = reader.accepted.get(parent, AcceptedTypes()).fields or {}
    for name, annotation in fields.items():
        if key in (types_of(annotation).fields or ()):
            if not (close := suggestion(key, fields)).endswith("?"):
                return f"did you mean `{name}.{key}`?"
            return f"{close[:-1]} or `{name}.{key}`?"
    return suggestion(key, fields)


def _path_in_file(reader: Reader, location: KeyPath) -> KeyPath:
    """As much of a location as stands in the file; pydantic adds the names of union members."""
    path: KeyPath = ()
    for key in location:
        if (*path, key) in reader.locations:
            path = (*path, key)
    return path


def _problem(reader: Reader, path: KeyPath, cause: str) -> Issue:
    location = reader.locations[_path_in_file(reader, path)]
    return Issue(location._replace(line=location.line or 1), cause, path)
