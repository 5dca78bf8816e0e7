"""Work that is committed with a signal and done later: its notification, and a model's draft.

Each is a record under a new key, so that the runs of one outage never contend for anything.
"""

from typing import Literal

from msgspec import Struct

from proxy.core.hashing import digest
from proxy.core.signals import Signal
from proxy.guard import keys
from proxy.guard.guard import Guard
from proxy.guard.txn import Txn

News = Literal["raised", "updated", "escalated"]


class Notice(Struct):
    signal_id: str
    tenant: str
    route: str
    news: News
    group: str  # the same for notices that may share a message


def announce(guard: Guard, txn: Txn, signal: Signal, news: News | None = None) -> None:
    """The signal is new, or has become something that its route has not heard of."""
    if signal.shadow:
        return
    news = news or ("raised" if signal.version == 1 else "updated")
    tenant, route, expires_at = (
        signal.tenant_id,
        signal.recommended_route,
        guard.kept_until(txn.now),
    )
    if route in guard.policy.notify:
        cause = ("outage", signal.upstream) if signal.outage else (signal.trigger, signal.target)
        group = digest(route, news, signal.severity, cause[0], cause[1] or "")
        notice = Notice(signal.id, tenant, route, news, group)
        txn.append(
            keys.notice(tenant, keys.new_id("not")), notice, expires_at, {keys.NOTICES: txn.now}
        )
    if guard.policy.judgment and news == "raised":
        txn.append(keys.draft(tenant, signal.id), signal.id, expires_at, {keys.DRAFTS: txn.now})
