"""Triggers on declared fields: values that conflict, are too old, or change on a retry."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from decimal import Decimal, DecimalException
from functools import partial
from typing import Any

from proxy.config.rules import Rules
from proxy.core.call import Call
from proxy.core.findings import Evidence
from proxy.core.hashing import short_hash
from proxy.core.json import children
from proxy.core.redaction import excerpt, redact_name, redact_value
from proxy.core.result_data import parse_documents
from proxy.core.triggers.state import (
    ObservedValue,
    RetryTarget,
    ToolResult,
    TriggerMatch,
    TriggerState,
)

MAX_VALUES = 8
MAX_TARGETS = 6
MAX_RESULT = 1024 * 1024
MAX_OBJECTS = 500

_evidence = partial(Evidence, "context_conflict")


def conflicting_values(
    state: TriggerState, result: ToolResult, rules: Rules
) -> TriggerMatch | None:
    setting = rules.triggers.conflicting_values
    if not setting.fields or result.failed:
        return None
    if result.effect == "write":  # values may rightly differ from here on
        state.values = []
    tool, document, match = state.steps[-1].tool, _document(result.text, setting.fields), None
    for field in setting.fields:
        for record, value in _by_record(document, field, setting.key, result.call).items():
            new = ObservedValue(
                short_hash(f"{field} {record}"), tool, _hash(value), _display(field, value)
            )
            known = next((old for old in state.values if old.subject == new.subject), None)
            if known and known.tool != tool and known.value != new.value:
                before = _evidence(f"{known.tool}: {field} is {known.display}")
                after = _evidence(f"{tool}: {field} is {new.display}", result.ref)
                reason = f"{known.tool} and {tool} disagree on {field}"
                match = TriggerMatch(field, reason, (before, after))
            state.values = [*(old for old in state.values if old is not known), new]
    state.values = state.values[-max(MAX_VALUES, len(setting.fields)) :]
    return match


def stale_data(state: TriggerState, result: ToolResult, rules: Rules) -> TriggerMatch | None:
    fields, now = rules.triggers.stale_data.fields, state.steps[-1].at
    document = _document(result.text, fields) if fields and not result.failed else None
    for field, limit in fields.items():
        for _, value in _find(document, field):
            timestamp = _parse_timestamp(value)
            if timestamp is not None and now - timestamp > limit:
                summary = f"{field} is {_display(field, value)}, {now - timestamp:,.0f} s ago"
                reason = f"{state.steps[-1].tool} gave data whose {field} is over {limit:,g} s old"
                return TriggerMatch(field, reason, (_evidence(summary, result.ref),))
    return None


def record_retry_targets(state: TriggerState, result: ToolResult, rules: Rules) -> None:
    """Keep the targets of a call that the agent is expected to repair."""
    fields = rules.triggers.changed_target.fields
    if not fields or (result.failed and result.route not in (None, "repair")):
        return
    tool = short_hash(result.tool)
    state.targets = [target for target in state.targets if target.tool != tool]
    for field in fields if result.failed else ():
        if (value := _argument(result.call, field)) is not None:
            state.targets.append(
                RetryTarget(tool, short_hash(field), _hash(value), _display(field, value))
            )
    state.targets = state.targets[-max(MAX_TARGETS, len(fields)) :]


def changed_target(state: TriggerState, call: Call, tool: str, rules: Rules) -> TriggerMatch | None:
    for field in rules.triggers.changed_target.fields if state.targets else ():
        which = (short_hash(tool), short_hash(field))
        target = next(
            (target for target in state.targets if (target.tool, target.field) == which), None
        )
        if (
            target
            and (value := _argument(call, field)) is not None
            and _hash(value) != target.value
        ):
            name = redact_name(tool)
            summary = f"{field} was {target.display}, and is now {_display(field, value)}"
            reason = f"{name} was retried with another {field}"
            return TriggerMatch(name, reason, (_evidence(summary),))
    return None


def _document(text: str, fields: Collection[str]) -> Any:
    """The first of the result's documents that has any of the fields."""
    documents = parse_documents(text) if len(text) <= MAX_RESULT else []
    return next((one for one in documents if any(any(_find(one, f)) for f in fields)), None)


def _find(document: Any, field: str) -> Iterator[tuple[dict[str, Any], Any]]:
    """Each value of a name or dotted path, at any depth, with the object where it starts."""
    pending = [document]
    for node in pending:
        if isinstance(node, dict):
            value: Any = node
            for name in [field] if field in node else field.split("."):
                value = value.get(name) if isinstance(value, dict) else None
            if value is not None:
                yield node, value
        if isinstance(node, dict | list) and len(pending) < MAX_OBJECTS:
            nested = [member for member in children(node) if isinstance(member, dict | list)]
            pending += nested[: MAX_OBJECTS - len(pending)]


def _by_record(document: Any, field: str, key: str | None, call: Call) -> dict[int, Any]:
    """The field's value for each record. A list whose records can't be told apart says nothing."""
    found: dict[int, list[Any]] = {}
    outer = None if key is None else _argument(call, key) or _single_value(document, key)
    for holder, value in _find(document, field):
        record = None if key is None else holder.get(key, outer)
        if key is None or record is not None:
            found.setdefault(_hash(record), []).append(value)
    single = [(record, values[0]) for record, values in found.items() if len(values) == 1]
    return dict(single[: 4 * MAX_VALUES])


def _single_value(document: Any, field: str) -> Any:
    values = [value for _, value in _find(document, field)]
    return values[0] if len(values) == 1 else None


def _argument(call: Call, field: str) -> Any:
    values = [value for _, value in _find(call.arguments, field)]
    return values[0] if len(values) == 1 else values or None


def _hash(value: Any) -> int:
    return short_hash(_normalize(value))


def _normalize(value: Any, depth: int = 8) -> str:
    """The same text for equal values, ignoring case, spacing, order and "10.0" for 10."""
    if isinstance(value, dict | list):
        members = value.items() if isinstance(value, dict) else (("", item) for item in value)
        return str(sorted(f"{k}:{_normalize(v, depth - 1)}" for k, v in members)) if depth else ""
    text = " ".join(str(value).split()).casefold()
    if isinstance(value, float) or text.replace(".", "", 1).lstrip("-").isdecimal():
        try:  # an id keeps its digits, leading zeros too
            return format(Decimal(text), "f").rstrip("0").rstrip(".") if "." in text else text
        except DecimalException:
            return text
    return text


def _display(field: str, value: Any) -> str:
    name = field.rpartition(".")[2]  # a field's name can mark its value as a secret
    (safe,) = redact_value({name: value}, max_string=80, max_items=4).values()
    return excerpt(str(safe), 40)


def _parse_timestamp(value: Any) -> float | None:
    """ISO 8601 (UTC unless it says otherwise), or Unix time in seconds or milliseconds."""
    text = str(value).strip() if isinstance(value, str | int | float) else ""
    try:
        if text.replace(".", "", 1).isdecimal() and len(text) > len("YYYYMMDD"):
            return float(text) / 1000 if float(text) > 1e11 else float(text)
        timestamp = datetime.fromisoformat(text)
    except ValueError:
        return None
    return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()
