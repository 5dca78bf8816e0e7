"""Signals in a terminal. What agents and tools wrote can't move the cursor or pose as a line."""

import json
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import typer

from proxy.cli.common import print_table, printable
from proxy.review.wording import DONE, counted, duration, sentence

SignalJson = dict[str, Any]

_LABEL_WIDTH = 17
_COLOURS = {"critical": "red", "high": "red", "medium": "yellow"}


def print_signals(signals: list[SignalJson]) -> None:
    print_table(
        ("SIGNAL", "AGE", "SEVERITY", "STATUS", "TENANT", "RUN", "ROUTE", "REASON"),
        (
            (
                *(one["id"], age(one["created_at"]), one["severity"], _status(one)),
                *(one["tenant_id"], one["run_id"], one["recommended_route"], one["reason"]),
            )
            for one in signals
        ),
    )


def print_signal(signal: SignalJson, url: str) -> None:
    typer.secho(_line(sentence(signal["reason"])), bold=True, fg=_COLOURS.get(signal["severity"]))
    facts = (signal["id"], signal["severity"], _status(signal), signal["type"], signal["trigger"])
    print(_line(f"{', '.join(facts)}, version {signal['version']}"), end="\n\n")
    for label, lines in _sections(signal, url):
        for number, line in enumerate(line for line in lines if line):
            print(f"{'' if number else label:<{_LABEL_WIDTH}}{_line(line)}")


def outcome_line(signal: SignalJson, decision: str) -> str:
    if signal["status"] == "resolved":
        remains = [f"But: {one}" for one in signal["decisions"][-1]["remains"]]
        return "\n".join(map(_line, [f"{DONE[decision]}. {signal['id']} is resolved.", *remains]))
    pending = sum(call["status"] == "pending" for call in signal["blocked_calls"])
    left = f", with {counted(pending, 'call')} to decide" if pending else ""
    return _line(f"{DONE[decision]}. {signal['id']} is {signal['status']}{left}.")


def _sections(signal: SignalJson, url: str) -> Iterator[tuple[str, Iterable[str | None]]]:
    from proxy.core.budgets import quantity

    yield "Run", [f"{signal['run_id'] or 'every run'}, of tenant {signal['tenant_id']}"]
    yield "User", [signal["user_id"]]
    yield "Workflow", [signal["workflow_name"]]
    times = counted(signal["count"], "time")
    yield "Raised", [f"{age(signal['created_at'])} ago, {times}"]
    yield "Route", [signal["recommended_route"]]
    yield "Tripped by", [signal["tripped_by"]]
    yield "The agent says", _quoted(signal["agent_message"] or "")
    yield "Model's draft", [signal["summary"]]
    yield "Goal", [signal["goal"]]
    yield "Last safe state", [signal["last_safe_state"] or "nothing has worked yet"]
    yield "Blocked step", [signal["blocked_step"]]
    for question in signal["questions"]:
        yield "Question", _question(question)
    for call in signal["blocked_calls"]:
        yield "Blocked call", _call(call)
    if signal["has_unlisted_calls"]:
        how = "Approving --for run" if signal["gate"] else "A resume"
        yield "Not listed", [f"It has blocked more calls than these. {how} releases them unseen."]
    if waiting := signal.get("waiting"):
        lines = [
            f"{one['run_id']}: {one['tool']} {json.dumps(one['arguments'], ensure_ascii=False)}"
            for one in waiting["items"]
        ]
        yield "Also waiting", lines + ["And more, which go on unseen."] * waiting["has_more"]
    for label, name, layout in (
        ("Last calls", "last_calls", "{mark} {tool}: {summary}"),
        ("Evidence", "evidence", "{kind}: {summary}"),
    ):
        marked = (one | {"mark": "failed" if one.get("failed") else "ok"} for one in signal[name])
        yield label, (layout.format_map(one) for one in marked)
    recovery = signal["recovery"] or {}
    yield "Recovery", (f"{name}: {value}" for name, value in recovery.items() if value)
    yield "Budget", (
        f"{quantity(gauge['used'], name)}{' + unpriced' * bool(gauge.get('unpriced_tokens'))} "
        f"of {quantity(gauge['limit'], name)}"
        for name, gauge in signal["budget"].items()
        if gauge["limit"] is not None
    )  # fmt: skip
    yield "Decisions", (line for one in signal["decisions"] for line in _decision(one))
    yield "Decide", _commands(signal)
    yield "In the inbox", [f"{url}/signals/{signal['id']}"]


def _question(question: dict[str, Any]) -> Iterator[str]:
    first, _, rest = question["text"].partition("\n")
    yield f"{question['id']}: {first}"
    yield from _quoted(rest)
    yield from (f"  - {option}" for option in question["options"])
    yield from (f"  {name}: {question[name]}" for name in ("default", "answer") if question[name])


def _call(call: dict[str, Any]) -> Iterator[str | None]:
    yield f"{call['id']} ({call['status']}) {call['tool']}"
    yield call["warning"]
    if call["is_cut"]:
        yield "It is too long to show whole. Approving or resuming releases the unseen part too."
    arguments = json.dumps(call["arguments"], indent=2, ensure_ascii=False)
    yield from (f"| {line}" for line in f"{arguments}\n{call['diff'] or ''}".rstrip().split("\n"))
    if (approved := call["approved_arguments"]) is not None:
        yield "approved only as:"
        lines = json.dumps(approved, indent=2, ensure_ascii=False).split("\n")
        yield from (f"| {line}" for line in lines)


def _decision(decision: dict[str, Any]) -> Iterator[str]:
    note = f": {decision['note']}" if decision["note"] else ""
    yield f"{decision['decision']} by {decision['by']}, {age(decision['at'])} ago{note}"
    for label, name in (("answered", "answer"), ("told the model", "tell")):
        if decision[name]:
            yield f"  {label}: {decision[name]}"


def _quoted(text: str) -> list[str]:
    return [f"| {line}" for line in text.splitlines()]


def _commands(signal: SignalJson) -> Iterator[str]:
    pending = [call["id"] for call in signal["blocked_calls"] if call["status"] == "pending"]
    for choice in signal["choices"]:
        if choice in ("approve", "reject"):
            which = pending[0] if len(pending) == 1 else "ID"
            yield f"mayday {choice} {signal['id']} --call {which}"
        elif choice == "resume" and signal["trigger"] == "outcome_unknown" and pending:
            yield from (
                f"mayday resume {signal['id']} --{how}" for how in ("send-again", "skip-writes")
            )
        elif choice == "resume" and signal["shortfall"]:
            more = (f"--{name.replace('_', '-')} N" for name in signal["shortfall"])
            yield f"mayday resume {signal['id']} {' '.join(more)}"
        elif choice in DONE:
            yield f"mayday {choice} {signal['id']}"


def _status(signal: SignalJson) -> str:
    return f"{signal['status']} (shadow)" if signal["shadow"] else str(signal["status"])


def age(moment: str) -> str:
    return duration(time.time() - datetime.fromisoformat(moment).timestamp())


def _line(text: str) -> str:
    return printable(text).replace("\n", " ")
