"""Taking the signals that wait for a model's summary, and keeping what it wrote."""

from proxy.core import keys
from proxy.core.redaction import excerpt
from proxy.core.signal import Signal
from proxy.core.signals.lifecycle import load_signal, save_signal
from proxy.core.transaction import Transaction

_MAX_SUMMARY = 600


def take_unsummarized(txn: Transaction, waiting: list[str], per_minute: int) -> list[Signal]:
    """Each is given to one replica, once. Those past the minute's limit get no summary."""
    counter = keys.drafts_in(int(txn.now // 60))
    room = per_minute - txn.exceeded.get(counter, 0)
    taken: list[Signal] = []
    for key in waiting:
        if signal_id := txn.load(key, str):
            txn.put(key, None)
            signal = load_signal(txn, signal_id) if len(taken) < room else None
            taken += [signal] if signal and signal.status != "resolved" else []
    if taken:
        txn.add(counter, used=len(taken), limit=per_minute, expires_at=txn.now + 120)
    return taken


def keep_summary(txn: Transaction, signal_id: str, summary: str, route: str | None) -> None:
    """The version stays, so that a reviewer who is reading the signal can still decide."""
    if signal := load_signal(txn, signal_id):
        signal.summary, signal.suggested_route = excerpt(summary, _MAX_SUMMARY), route
        save_signal(txn, signal)
