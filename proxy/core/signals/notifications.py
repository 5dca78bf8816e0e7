"""From events to messages: queueing a notice, grouping notices, and retrying a message.

A notice is committed with its signal under a new key, so the runs of one outage never contend.
"""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from proxy.config.review import Destination
from proxy.core import keys
from proxy.core.events import SignalChanged, SignalDecided, SignalRaised
from proxy.core.hashing import digest
from proxy.core.problems import Refusal
from proxy.core.redaction import excerpt, mask_addresses
from proxy.core.signal import Decision
from proxy.core.signals.lifecycle import load_signal
from proxy.core.transaction import Transaction

MAX_SIGNALS = 1000  # in one message
_MAX_GROUPING = 6  # times `group_seconds`
_CLAIM_MARGIN = 3  # past the attempt's timeout, another replica takes the sender for dead
_MAX_EARLY_DELAY = 8  # in the first minute
_MAX_DELAY = 600
_UNKNOWN_ROUTE = Destination(command=["unknown"])  # lends its defaults

NotificationKind = Literal["raised", "updated", "escalated", "decided"]


class Notice(Struct):
    signal_id: str
    tenant: str
    route: str
    news: NotificationKind
    group: str  # the same for notices that may share a message


class Delivery(Struct, kw_only=True):
    """One message. Its text is made from the signals when it is sent."""

    id: str
    route: str
    news: NotificationKind
    signals: dict[str, str]  # each one's tenant, by id
    since: float  # when the first attempt was due
    due: float
    attempts: int = 0
    error: str | None = None
    dead_at: float | None = None
    decision: Decision | None = None  # of `decided`

    @property
    def is_undelivered(self) -> bool:
        """Its last attempt failed, whether or not there will be another."""
        return bool(self.dead_at or (self.error and self.attempts))


class NoticeGroup(Struct):
    """The latest messages about alike signals."""

    due: float = 0
    wait: float = 0
    alone: int = 0  # signals that had a message to themselves
    gathering: str | None = None


def queue_notices(txn: Transaction) -> None:
    for event in txn.events:
        if type(event) is SignalDecided:
            _queue_decision(txn, event)
        if not (type(event) is SignalRaised or type(event) is SignalChanged):
            continue
        signal = load_signal(txn, event.signal_id)
        if signal is None or signal.shadow:
            continue
        news = event.change if isinstance(event, SignalChanged) else "raised"
        tenant, route = signal.tenant_id, signal.recommended_route
        if route in txn.policy.notify:
            cause = (
                ("outage", signal.upstream) if signal.outage else (signal.trigger, signal.target)
            )
            group = digest(route, news, signal.severity, cause[0], cause[1] or "")
            notice, key = Notice(signal.id, tenant, route, news, group), keys.new_id("not")
            txn.append(keys.notice(tenant, key), notice, txn.kept_until, {keys.NOTICES: txn.now})
        if txn.policy.judgment and news == "raised":
            lists = {keys.DRAFTS: txn.now}
            txn.append(keys.draft(tenant, signal.id), signal.id, txn.kept_until, lists)


def group_notices(txn: Transaction, notice_keys: list[str]) -> int:
    """Turn them into messages. Returns how many were given."""
    for key in notice_keys:
        if notice := txn.load(key, Notice):  # or another replica has taken it
            txn.put(key, None)
            group = txn.load(keys.group(notice.group), NoticeGroup, usually_absent=True)
            _add_to_message(txn, group := group or NoticeGroup(), notice)
            txn.put(keys.group(notice.group), group, group.due + group.wait + 60)
    return len(notice_keys)


def claim_delivery(txn: Transaction, delivery_id: str) -> Delivery | None:
    """None unless it is due and this replica is the one to send it."""
    delivery = txn.load(keys.delivery(delivery_id), Delivery)
    if delivery is None or delivery.dead_at or delivery.due > txn.now:
        return None
    delivery.attempts += 1
    delivery.due = txn.now + _destination(txn, delivery.route).timeout + _CLAIM_MARGIN
    _save(txn, delivery)
    return delivery


def delete_delivery(txn: Transaction, delivery_id: str) -> None:
    txn.put(keys.delivery(delivery_id), None)


def retry_delivery(
    txn: Transaction, tried: Delivery, began: float, error: str, final: bool
) -> bool:
    """Set the next attempt. True if there is none, and it is now a dead letter."""
    delivery = txn.load(keys.delivery(tried.id), Delivery)
    if delivery is None or delivery.due != tried.due:
        return False  # the claim ran out
    delivery.error = mask_addresses(excerpt(error, 300))
    delivery.due = began + retry_delay(delivery.attempts, began - delivery.since)
    if final or txn.now - delivery.since >= _destination(txn, delivery.route).give_up_after:
        delivery.dead_at = txn.now
    _save(txn, delivery)
    return delivery.dead_at is not None


def retry_delay(attempts: int, age: float) -> float:
    """The seconds from the start of one attempt to the next."""
    if age < 60:
        return min(2.0 ** min(attempts - 1, 10), _MAX_EARLY_DELAY)
    return min(age / 4, _MAX_DELAY)


def resend_or_discard(txn: Transaction, delivery_id: str, resend: bool) -> None:
    delivery = txn.load(keys.delivery(delivery_id), Delivery)
    if delivery is None or not delivery.is_undelivered:
        raise Refusal("conflict", "It has been sent, or is being sent.")
    txn.durable = True
    if resend and delivery.dead_at is None:
        _save(txn, replace(delivery, due=txn.now))
    elif resend:
        _save(txn, replace(delivery, dead_at=None, attempts=0, since=txn.now, due=txn.now))
    else:
        delete_delivery(txn, delivery_id)


def drop_tenant_from(txn: Transaction, delivery_id: str, tenant: str) -> None:
    if delivery := txn.load(keys.delivery(delivery_id), Delivery):
        delivery.signals = {id_: of for id_, of in delivery.signals.items() if of != tenant}
        _save(txn, delivery)


def _queue_decision(txn: Transaction, event: SignalDecided) -> None:
    """Each is a message at once, since an application acts on every one."""
    for route, destination in txn.policy.notify.items():
        if destination.decisions:
            delivery = Delivery(
                id=keys.new_id("msg"),
                route=route,
                news="decided",
                signals={event.signal_id: event.tenant_id},
                since=txn.now,
                due=txn.now,
                decision=event.decision,
            )
            _save(txn, delivery)


def _save(txn: Transaction, delivery: Delivery) -> None:
    dead_at = delivery.dead_at
    lists = {keys.DEAD_LETTERS: dead_at} if dead_at else {keys.DELIVERIES: delivery.due}
    if delivery.is_undelivered and not dead_at:
        lists[keys.FAILING] = delivery.since
    expires_at = txn.kept_until + (dead_at or delivery.due) - txn.now
    txn.put(keys.delivery(delivery.id), delivery if delivery.signals else None, expires_at, lists)


def _add_to_message(txn: Transaction, group: NoticeGroup, notice: Notice) -> None:
    to, now = _destination(txn, notice.route), txn.now
    if group.gathering and now < group.due:
        waiting = txn.load(keys.delivery(group.gathering), Delivery)
        if waiting and not waiting.attempts and len(waiting.signals) < MAX_SIGNALS:
            waiting.signals[notice.signal_id] = notice.tenant
            _save(txn, waiting)
            return
    if now > group.due + group.wait:
        group.alone, group.wait, group.gathering = 0, to.group_seconds, None
    delivery_id = keys.new_id("msg")
    if group.alone < to.group_after or not to.group_seconds:
        group.alone, group.due = group.alone + 1, now
    else:
        if now >= group.due:  # otherwise the last message is full, and this one goes with it
            if group.gathering:
                group.wait = min(2 * group.wait, _MAX_GROUPING * to.group_seconds)
            group.due = now + group.wait
        group.gathering = delivery_id
    delivery = Delivery(
        id=delivery_id,
        route=notice.route,
        news=notice.news,
        signals={notice.signal_id: notice.tenant},
        since=group.due,
        due=group.due,
    )
    _save(txn, delivery)


def _destination(txn: Transaction, route: str) -> Destination:
    return txn.policy.notify.get(route, _UNKNOWN_ROUTE)
