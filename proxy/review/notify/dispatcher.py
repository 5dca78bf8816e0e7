"""Sends the notifications that are due. Every process does, so each one is claimed first."""

import asyncio
import logging
from collections import defaultdict
from contextlib import suppress

import aiohttp

from proxy.core import keys
from proxy.core.events import NotificationAttempted
from proxy.core.signal import Signal
from proxy.core.signals.notifications import (
    Delivery,
    claim_delivery,
    delete_delivery,
    group_notices,
    retry_delivery,
)
from proxy.core.transaction import decode
from proxy.guard import Guard, queries
from proxy.review.notify.messages import build_payload, inbox_url
from proxy.review.notify.senders import DeliveryError, send
from proxy.store.protocol import StoreUnavailable

_MAX_SENDS = 32  # for each route, so that one that hangs delays no other
_IDLE_SECONDS = 5  # between polls for leftovers, while the policy has no `notify`
_PAGE_SIZE = 200

log = logging.getLogger(__name__)


class NotificationDispatcher:
    def __init__(self, guard: Guard, http: aiohttp.ClientSession, served_at: str | None) -> None:
        self._guard = guard
        self._http = http
        self._served_at = served_at
        self._sending: defaultdict[str, dict[str, asyncio.Task[None]]] = defaultdict(dict)
        self._polled_at = 0.0
        self._stopping = False

    async def poll(self) -> None:
        guard = self._guard
        if not guard.policy.notify and guard.clock() < self._polled_at + _IDLE_SECONDS:
            return
        self._polled_at, more = guard.clock(), True
        while more:
            more = await guard.transact_page(keys.NOTICES, group_notices) == _PAGE_SIZE
            await self._send_due()

    async def stop(self, seconds: float) -> None:
        """An attempt that is cut short is made again, with the same id, when its claim runs out."""
        self._stopping = True
        tasks = [task for sending in self._sending.values() for task in sending.values()]
        if tasks:
            for task in (await asyncio.wait(tasks, timeout=seconds))[1]:
                task.cancel()
            await asyncio.wait(tasks)

    async def _send_due(self) -> None:
        store, now = self._guard.store, self._guard.clock()
        after: queries.Mark | None = None
        while page := await store.page(keys.DELIVERIES, limit=_PAGE_SIZE, after=after, until=now):
            after = (page[-1].score, page[-1].record.key)
            for listed in page:
                due = decode(listed.record.value, Delivery)
                sending = self._sending[due.route]
                if not (self._stopping or due.id in sending or len(sending) >= _MAX_SENDS):
                    sending[due.id] = asyncio.create_task(self._deliver(due))

    async def _deliver(self, due: Delivery) -> None:
        try:
            with suppress(StoreUnavailable):  # it comes due again
                if delivery := await self._guard.transact(due.id, claim_delivery, due.id):
                    await self._attempt(delivery)
        except Exception:
            log.exception("A notification could not be made", extra={"route": due.route})
        finally:
            del self._sending[due.route][due.id]

    async def _attempt(self, delivery: Delivery) -> None:
        guard, route, outcome = self._guard, delivery.route, "sent"
        began = guard.clock()
        records = await guard.store.get([keys.signal(id_) for id_ in delivery.signals])
        signals = [decode(record.value, Signal) for record in records if record]
        if not signals:
            await guard.transact(delivery.id, delete_delivery, delivery.id)  # they were deleted
            return
        try:
            if route not in guard.policy.notify:
                raise DeliveryError(f"The policy has no `notify.{route}`.")
            inbox = inbox_url(guard.policy.admin, self._served_at)
            payload = build_payload(signals, delivery.news, inbox, delivery.decision)
            await send(self._http, guard.policy.notify[route], delivery.id, payload)
        except DeliveryError as error:
            dead = await guard.transact(
                delivery.id, retry_delivery, delivery, began, str(error), error.final
            )
            outcome = "dead" if dead else "failed"
            log.log(
                logging.ERROR if dead else logging.WARNING,
                "Attempt %d to notify failed%s: %s",
                delivery.attempts,
                ", and it is now a dead letter" if dead else "",
                error,
                extra={"route": route, "signal_id": signals[0].id, "run_id": signals[0].run_id},
            )
        else:
            await guard.transact(delivery.id, delete_delivery, delivery.id)
        guard.emit(NotificationAttempted(began, signals[0].tenant_id, None, route, outcome))
