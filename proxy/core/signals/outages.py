"""One signal for a model upstream that fails for several runs. It stops nothing."""

from msgspec import Struct

from proxy.core import keys
from proxy.core.findings import Evidence, Finding
from proxy.core.run import latest
from proxy.core.signal import Decision
from proxy.core.signals.endings import RECOVERED
from proxy.core.signals.lifecycle import (
    SignalDetails,
    load_signal,
    new_signal,
    publish,
    record_decision,
)
from proxy.core.transaction import Transaction

MIN_RUNS = 2
MAX_RUNS = 100  # that are remembered

_WINDOW = 600  # seconds within which those runs must have failed
# An upstream that keeps coming and going must stay down for a while to be reported again.
_FLAPS, _FLAP_WINDOW, _STEADY_SECONDS = 3, 3600, 60


class Outage(Struct):
    """An upstream's failures since it last answered, as all replicas saw them."""

    runs: dict[str, float] = {}  # when each last failed, by a digest
    since: float = 0
    signal_id: str | None = None  # kept after a reviewer resolves it, so that none follows
    raised: list[float] = []


def record_failures(txn: Transaction, upstream: str, runs: dict[str, float]) -> None:
    outage = txn.load(keys.outage(upstream), Outage) or Outage()
    recent = {run: at for run, at in outage.runs.items() if at > txn.now - _WINDOW}
    outage.since = outage.since if recent else min(runs.values())
    outage.runs = dict(latest([*(recent | runs).items()], MAX_RUNS))
    outage.raised = [at for at in outage.raised if at > txn.now - _FLAP_WINDOW]
    is_news = len(outage.raised) < _FLAPS or txn.now - outage.since >= _STEADY_SECONDS
    if not outage.signal_id and len(outage.runs) >= MIN_RUNS and is_news:
        outage.signal_id = _raise(txn, upstream, len(outage.runs))
        outage.raised.append(txn.now)
    txn.put(keys.outage(upstream), outage, txn.kept_until)


def record_answer(txn: Transaction, upstream: str, at: float) -> None:
    outage = txn.load(keys.outage(upstream), Outage)
    if outage is None or any(failed > at for failed in outage.runs.values()):
        return
    signal = load_signal(txn, outage.signal_id) if outage.signal_id else None
    if signal and signal.status != "resolved":
        note = f"{upstream} answers again."
        ending = Decision(decision=RECOVERED, by="policy", at=txn.now, note=note)
        record_decision(txn, signal, None, ending, resolves=True)
    txn.put(keys.outage(upstream), Outage(raised=outage.raised), txn.now + _FLAP_WINDOW)


def _raise(txn: Transaction, upstream: str, runs: int) -> str:
    reason = f"{upstream} is down or overloaded"
    finding = Finding("outage", "tool_failure", "notify", upstream, reason, "high")
    details = SignalDetails(step=f"Model calls to {upstream}", outage=True)
    tenant = "*" if txn.policy.tenants else "default"  # it is no one tenant's to read
    signal = new_signal(finding, details, tenant, txn.policy.defaults, txn.now)
    signal.upstream, signal.shadow = upstream, False
    signal.evidence = [Evidence("tool_error", f"It failed for {runs} runs, and answered none")]
    publish(txn, signal)
    return signal.id
