"""A run's writes and refusals, kept for its timeline. No rule reads them, and reads leave none."""

from typing import Any, Literal

from msgspec import Struct

from proxy.core import keys
from proxy.core.call import Call
from proxy.core.hashing import digest
from proxy.core.problems import Refusal
from proxy.core.redaction import excerpt, redact_name, redact_value
from proxy.core.run import Run
from proxy.core.transaction import Transaction, encode

_MAX_ARGUMENT_BYTES = 2000


class ShownCall(Struct, array_like=True):
    tool: str
    arguments: Any  # redacted, and cut short


class CallStep(Struct, omit_defaults=True):
    at: float
    kind: Literal["released", "sent", "refused"]  # in a model's reply; to the tool; neither
    calls: list[ShownCall] = []
    problem: str | None = None
    signal_id: str | None = None
    run_id: str | None = None  # of a write that waits on a signal which doesn't list it


def note_writes(txn: Transaction, run: Run, calls: list[Call]) -> None:
    kind: Literal["released", "sent"] = "released" if calls[0].site == "reply" else "sent"
    _keep(txn, run, keys.new_id("step"), CallStep(txn.now, kind, list(map(_shown, calls))))


def note_refusal(txn: Transaction, run: Run, refusal: Refusal, call: Call | None = None) -> None:
    """The same refusal again only moves its step, so an agent that retries fills no store."""
    if refusal.kind == "too-many-signals":  # the run is not made
        return
    about = (call.name, call.fingerprint) if call else ()
    step = CallStep(
        txn.now, "refused", [_shown(call)] if call else [], refusal.kind, refusal.signal_id
    )
    step.run_id = run.id if refusal.is_unlisted_write else None
    _keep(txn, run, digest(run.id, refusal.kind, refusal.signal_id or "", *about), step)
    refusal.is_noted = True


def _keep(txn: Transaction, run: Run, step_id: str, step: CallStep) -> None:
    key, lists = keys.step(run.tenant, step_id), {keys.listed("steps", run.tenant, run.id): txn.now}
    if step.run_id:
        lists[keys.listed("waiting", run.tenant, step.signal_id)] = txn.now
    if step.kind == "refused":
        txn.put(key, step, txn.kept_until, lists)
    else:
        txn.append(key, step, txn.kept_until, lists)


def _shown(call: Call) -> ShownCall:
    arguments = redact_value(call.arguments, max_string=200, max_items=12)
    if len(encode(arguments)) > _MAX_ARGUMENT_BYTES:
        arguments = excerpt(str(arguments), _MAX_ARGUMENT_BYTES)
    return ShownCall(redact_name(call.name, 200), arguments)
