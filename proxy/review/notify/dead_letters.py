"""The notifications that are failing or were given up on, in the API and the inbox."""

from contextlib import suppress

from aiohttp import web
from msgspec import Struct

from proxy.core import keys
from proxy.core.problems import Refusal
from proxy.core.signal import iso
from proxy.core.signals.notifications import Delivery, resend_or_discard
from proxy.guard import queries
from proxy.review.access import Access
from proxy.review.actions import not_found
from proxy.review.auth import see_other
from proxy.review.inputs import PageQuery
from proxy.review.routes import ReviewerRequest, Routes, read_form

MAX_COUNTED = 100
_UNDELIVERED = [keys.FAILING, keys.DEAD_LETTERS]

routes = Routes()


class DeadLetter(Struct):
    id: str
    route: str
    signal_ids: list[str]
    attempts: int
    error: str | None
    dead_at: str | None
    next_attempt_at: str | None  # of one that is still being tried


class DeadLetters(Struct):
    items: list[DeadLetter]
    next: str | None


class Resent(Struct):
    resent: int


@routes.api("GET", "/api/v1/dead-letters", query=PageQuery, reply=DeadLetters)
async def list_dead_letters(req: ReviewerRequest) -> DeadLetters:
    """List the notifications that could not be delivered, newest first."""
    return await _list(req, [keys.DEAD_LETTERS], req.query(PageQuery))


@routes.api("GET", "/api/v1/undelivered", query=PageQuery, reply=DeadLetters)
async def list_undelivered(req: ReviewerRequest) -> DeadLetters:
    """List the dead letters, and the notifications that have failed and are still being tried."""
    return await _list(req, _UNDELIVERED, req.query(PageQuery))


@routes.api("POST", "/api/v1/undelivered/resend", reply=Resent)
async def resend_undelivered(req: ReviewerRequest) -> Resent:
    """Try all of them now."""
    scanned = queries.scan(req.guard, _UNDELIVERED, Delivery)
    ids = [one.id async for _, one in scanned if _visible_signal_ids(req.access, one)]
    resent = 0
    for delivery_id in ids:
        with suppress(Refusal):  # it has gone through meanwhile
            await req.guard.transact(delivery_id, resend_or_discard, delivery_id, True)
            resent += 1
    return Resent(resent)


async def count_undelivered(req: ReviewerRequest) -> int:
    """Up to `MAX_COUNTED`."""
    return len((await _list(req, _UNDELIVERED, PageQuery(limit=MAX_COUNTED, cursor=None))).items)


async def undelivered_of(req: ReviewerRequest, signal_id: str) -> list[DeadLetter]:
    if not req.undelivered:
        return []
    page = await queries.page_of(
        req.guard, _UNDELIVERED, Delivery, lambda one: signal_id in one.signals, limit=5
    )
    return [_view(req.access, one) for one in page.items if _visible_signal_ids(req.access, one)]


async def _list(req: ReviewerRequest, lists: list[str], query: PageQuery) -> DeadLetters:
    access = req.access
    page = await queries.page_of(
        req.guard,
        lists,
        Delivery,
        lambda delivery: bool(_visible_signal_ids(access, delivery)),
        limit=query.limit,
        cursor=query.cursor,
    )
    return DeadLetters([_view(access, delivery) for delivery in page.items], page.next)


@routes.api("POST", "/api/v1/dead-letters/{id}/resend", reply=DeadLetter)
async def resend_dead_letter(req: ReviewerRequest) -> DeadLetter:
    """Send it again, to where its route leads now, with a new round of retries."""
    return await _resend_or_discard(req, resend=True)


@routes.api("DELETE", "/api/v1/dead-letters/{id}", reply=DeadLetter)
async def discard_dead_letter(req: ReviewerRequest) -> DeadLetter:
    """Take it off the list unsent. Its signals stay as they are."""
    return await _resend_or_discard(req, resend=False)


@routes.page("/dead-letters", nav="Undelivered")
async def dead_letters_page(req: ReviewerRequest) -> web.Response:
    letters = await list_undelivered(req)
    ids = list({id_ for letter in letters.items for id_ in letter.signal_ids[:5]})
    signals = queries.get_signals(req.guard, ids)
    reasons = {
        one.id: f"{one.run_id or one.tenant_id}: {one.reason}"
        async for one in signals
        if req.access.can_see(one)
    }
    resent = "resent" in req.http.query
    return req.page("dead_letters.html", letters=letters, reasons=reasons, resent=resent)


@routes.page("/dead-letters", method="POST")
async def resend_all_form(req: ReviewerRequest) -> web.Response:
    await resend_undelivered(req)
    return see_other("/dead-letters?resent=yes")


@routes.page("/dead-letters/{id}", method="POST")
async def dead_letter_form(req: ReviewerRequest) -> web.Response:
    await _resend_or_discard(req, resend=(resend := "discard" not in await read_form(req.http)))
    return see_other("/dead-letters?resent=yes" if resend else "/dead-letters")


async def _resend_or_discard(req: ReviewerRequest, *, resend: bool) -> DeadLetter:
    delivery = await req.guard.records.get(keys.delivery(req["id"]), Delivery)
    if delivery is None or not (seen := _visible_signal_ids(req.access, delivery)):
        raise not_found("dead letter", req["id"])
    if not resend and len(seen) < len(delivery.signals):
        raise Refusal("forbidden", "It also tells of other tenants' signals.")
    await req.guard.transact(delivery.id, resend_or_discard, delivery.id, resend)
    return _view(req.access, delivery)


def _visible_signal_ids(access: Access, delivery: Delivery) -> list[str]:
    if access.routes is not None and delivery.route not in access.routes:
        return []
    return [id_ for id_, tenant in delivery.signals.items() if access.has_tenant(tenant)]


def _view(access: Access, delivery: Delivery) -> DeadLetter:
    seen = _visible_signal_ids(access, delivery)
    # A command's error output may mention any signal of the message.
    error = delivery.error if len(seen) == len(delivery.signals) else None
    times = iso(delivery.dead_at), None if delivery.dead_at else iso(delivery.due)
    return DeadLetter(delivery.id, delivery.route, seen, delivery.attempts, error, *times)
