"""What happened in a run that its user should know of, read from the store and the work tree."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from proxy.cli.work_tree import GitError, WorkTree
from proxy.config.base import string_list
from proxy.config.gates import ApprovalRule
from proxy.core import keys
from proxy.core.audit import AuditEntry
from proxy.core.call import parse_call
from proxy.core.conversation import RawCall
from proxy.core.findings import rule_key
from proxy.core.gates import GateState
from proxy.core.gates.approvals import approval_needed, target_of
from proxy.core.gates.changes import FileChanges, changes_of
from proxy.core.gates.paths import matches
from proxy.core.run import Run
from proxy.core.signal import Signal
from proxy.guard import Guard, queries
from proxy.review.wording import counted

NO_GATE = (
    "No gate applies: the agent gives its model no tools. "
    "Whatever it runs or edits from a reply's text, Mayday can't stop."
)
_MAX_FILES_SHOWN = 20
_ANY_WRITE = parse_call(RawCall("", "write", "{}"))


def acts_by_text(run: Run) -> bool:
    return bool(run.tokens) and not (run.uses_tools or run.calls.count)


async def concerns(guard: Guard, run: Run, since: float, tree: WorkTree | None) -> list[str]:
    """A line or more for each thing that `--strict` fails on."""
    lists = [keys.listed("signals", run.tenant, run.id)]
    signals = [signal async for _, signal in queries.scan(guard, lists, Signal)]
    lists = [keys.listed("events", run.tenant, run.id)]
    events = [event async for _, event in queries.scan(guard, lists, AuditEntry, after=(since, ""))]
    nudges = [event.data["trigger"] for event in events if _is_nudge(event)]
    stops = [one.trigger for one in signals if one.stops and one.created_at >= since]
    lines = [*_tally("nudge", nudges), *_tally("stop", stops)]
    if run.triggers.failed_tests:
        lines.append(f"The last test run failed: {run.triggers.failed_tests}")
    rules = guard.policy.rules_for(run.tenant, run.workflow).require_approval
    try:
        files = unapproved(tree.root, tree.changed(), rules, run, signals) if tree else {}
    except GitError as error:
        return [*lines, f"Which gated files changed is unknown: {error}"]
    if files:
        lines.append(f"{counted(len(files), 'gated file')} changed without approval:")
        lines += [f"  {path} ({reason})" for path, reason in files.items()][:_MAX_FILES_SHOWN]
    if len(files) > _MAX_FILES_SHOWN:
        lines.append(f"  and {len(files) - _MAX_FILES_SHOWN:,} more")
    return lines


def unapproved(
    root: Path, changed: list[str], rules: list[ApprovalRule], run: Run, signals: list[Signal]
) -> dict[str, str]:
    """The changed files that a path gate covers and no approved call names, with its reason."""
    lifted = {gate.partition(" @")[0] for gate in run.lifted_gates} | set(run.lifted_gates)
    # A script is none of the tools or commands that a rule names, so only its paths count.
    gates = [
        rule.model_copy(update={"tool": None, "command": None, "risk": None})
        for rule in rules
        if rule.path
        and rule.action in ("pause", "block")
        and not (rule.adds or rule.when or rule.measure)
        and rule_key("require_approval", target_of(rule)) not in lifted
    ]
    approved = set(_approved_paths(signals))
    return {
        path: gate.reason
        for path in changed
        for gate in gates
        if _covers(gate, root, path) and not any(matches(one, f"{root}/{path}") for one in approved)
    }


def _covers(gate: ApprovalRule, root: Path, path: str) -> bool:
    is_absolute = any(glob.startswith("/") for glob in string_list(gate.path))
    changes = FileChanges(named=[f"{root}/{path}" if is_absolute else path])
    return approval_needed(gate, GateState(), _ANY_WRITE, lambda: changes) is not None


def _approved_paths(signals: list[Signal]) -> Iterator[str]:
    for call in (call for signal in signals for call in signal.blocked_calls):
        if call.status == "approved":
            arguments = call.approved_arguments or call.arguments
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            changes = changes_of(parse_call(RawCall("", call.tool, text)))
            yield from (*(edit.path for edit in changes.edits), *changes.named, *changes.removed)


def _is_nudge(event: AuditEntry) -> bool:
    return event.kind == "nudge" and not event.data["shadow"]


def _tally(noun: str, triggers: Iterable[str]) -> Iterator[str]:
    if counts := Counter(triggers):
        each = ", ".join(f"{count:,} by {name}" for name, count in counts.most_common())
        yield f"{counted(counts.total(), noun)}: {each}."
