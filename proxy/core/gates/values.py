"""Arguments by dotted path, against the tests of a `when`. What can't be read passes every test."""

import operator
import re
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from typing import Any

from proxy.config.gates import Comparison
from proxy.config.patterns import compile_re2
from proxy.core.errors import BadInput
from proxy.core.json import children, parse_exact

UNREADABLE = object()

_ORDERINGS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_BOOLEANS = dict.fromkeys(("true", "1", "yes", "on"), True) | dict.fromkeys(
    ("false", "0", "no", "off", ""), False
)


def values_at(value: Any, path: str) -> list[Any]:
    """Every value there. Lists are looked into, `*` is any key, and case is ignored."""
    return list(_walk(value, path.casefold().split(".")))


def values_anywhere(value: Any, path: str) -> list[Any]:
    """The same, and what can be read at that path in any object further in."""
    found, level = values_at(value, path), [value]
    while level := [inner for node in level for inner in children(node)]:
        deeper = values_at([node for node in level if isinstance(node, dict)], f"*.{path}")
        found += [one for one in deeper if one is not UNREADABLE]
    return found


def satisfies(test: Comparison, values: list[Any]) -> bool:
    if not values:
        # An absent argument is null to the tests of equality, and fails the others.
        is_ordered = bool(test.model_fields_set & _ORDERINGS.keys())
        return not is_ordered and _passes(test, None)
    return any(_passes(test, value) for value in values)


def certainly_satisfies(test: Comparison, values: list[Any]) -> bool:
    """For an exception, doubt counts the other way: every value must be readable, and pass."""
    is_ordered = bool(test.model_fields_set & _ORDERINGS.keys())
    wanted = [*(test.in_ or []), *([test.eq] if "eq" in test.model_fields_set else [])]
    return all(
        value is not UNREADABLE
        and not (is_ordered and number_in(value) is None)
        and (not wanted or any(_equals(one, value) for one in wanted))
        and _passes(test, value)
        for value in values or [None]
    )


def number_in(value: Any) -> Decimal | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = Decimal(repr(value) if isinstance(value, float) else value)
    except (InvalidOperation, ValueError):
        return None
    return number if number.is_finite() else None


def text_of(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _walk(value: Any, steps: list[str]) -> Iterator[Any]:
    if isinstance(value, list):
        if steps and steps[0].isdecimal():
            value, steps = value[int(steps[0]) : int(steps[0]) + 1], steps[1:]
        elif steps[:1] == ["*"]:
            steps = steps[1:]
        for member in value:
            yield from _walk(member, steps)
    elif not steps:
        yield UNREADABLE if isinstance(value, dict) else value
    elif isinstance(value, dict):
        for key, member in value.items():
            if (rest := _remaining_steps(key, steps)) is not None:
                yield from _walk(member, rest)
    elif isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        yield from _walk_json(value, steps)
    elif value is not None:
        yield UNREADABLE


def _walk_json(text: str, steps: list[str]) -> Iterator[Any]:
    """Models often send an object as a string, and tools often accept it."""
    try:
        parsed = parse_exact(text)
    except BadInput:
        yield UNREADABLE
    else:
        yield from _walk(parsed, steps)


def _remaining_steps(key: str, steps: list[str]) -> list[str] | None:
    """The steps left after a key, which may hold several: `a.b`, or a form's `items[0][price]`."""
    parts = re.findall(r"[^.\[\]]+", key.casefold())
    for part in parts:
        if steps and steps[0] in (part, "*"):
            steps = steps[1:]
        elif not (part.isdecimal() and len(parts) > 1):
            return None
    return steps if parts else None


def _passes(test: Comparison, value: Any) -> bool:
    return value is UNREADABLE or all(
        _apply_operator(name, getattr(test, name), value) for name in test.model_fields_set
    )


def _apply_operator(name: str, wanted: Any, value: Any) -> bool:
    if name in _ORDERINGS:
        number = number_in(value)
        return number is None or _ORDERINGS[name](number, Decimal(str(wanted)))
    if name in ("matches", "not_matches"):
        text = text_of(value).encode(errors="replace")
        found = value is not None and compile_re2(wanted).search(text) is not None
        return found == (name == "matches")
    answers = [_equals(one, value) for one in (wanted if isinstance(wanted, list) else [wanted])]
    if name in ("eq", "in_"):
        return any(answer is not False for answer in answers)
    return not any(answers)


def _equals(wanted: Any, value: Any) -> bool | None:
    """None where the value is not of a kind that can be compared."""
    if wanted is None or value is None:
        return wanted is value
    text = text_of(value).strip().casefold()
    if isinstance(wanted, str):
        return text == wanted.casefold()
    if isinstance(wanted, bool):
        return _BOOLEANS[text] == wanted if text in _BOOLEANS else None
    number = number_in(value)
    return None if number is None else number == number_in(wanted)
