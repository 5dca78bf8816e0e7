"""The notifications that were given up on, in the API and the inbox."""

from aiohttp import web
from msgspec import Struct

from proxy.core import keys
from proxy.core.problems import Refusal
from proxy.core.signal import iso
from proxy.core.signals.notifications import Delivery, end_dead_letter
from proxy.guard import queries
from proxy.review.access import Access
from proxy.review.actions import not_found
from proxy.review.auth import see_other
from proxy.review.inputs import PageQuery
from proxy.review.routes import ReviewerRequest, Routes, read_form

routes = Routes()


class DeadLetter(Struct):
    id: str
    route: str
    signal_ids: list[str]
    attempts: int
    error: str | None
    dead_at: str | None


class DeadLetters(Struct):
    items: list[DeadLetter]
    next: str | None


@routes.api("GET", "/api/v1/dead-letters", query=PageQuery, reply=DeadLetters)
async def list_dead_letters(req: ReviewerRequest) -> DeadLetters:
    """List the notifications that could not be delivered, newest first."""
    query, access = req.query(PageQuery), req.access
    page = await queries.page_of(
        req.guard,
        [keys.DEAD_LETTERS],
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
    letters = await list_dead_letters(req)
    waiting = await req.guard.store.size(keys.DELIVERIES) if req.access.unlimited else 0
    return req.page("dead_letters.html", letters=letters, waiting=waiting)


@routes.page("/dead-letters/{id}", method="POST")
async def dead_letter_form(req: ReviewerRequest) -> web.Response:
    await _resend_or_discard(req, resend="discard" not in await read_form(req.http))
    return see_other("/dead-letters")


async def _resend_or_discard(req: ReviewerRequest, *, resend: bool) -> DeadLetter:
    delivery = await req.guard.records.get(keys.delivery(req["id"]), Delivery)
    if delivery is None or not (seen := _visible_signal_ids(req.access, delivery)):
        raise not_found("dead letter", req["id"])
    if not resend and len(seen) < len(delivery.signals):
        raise Refusal("forbidden", "It also tells of other tenants' signals.")
    await req.guard.transact(delivery.id, end_dead_letter, delivery.id, resend)
    return _view(req.access, delivery)


def _visible_signal_ids(access: Access, delivery: Delivery) -> list[str]:
    if access.routes is not None and delivery.route not in access.routes:
        return []
    return [id_ for id_, tenant in delivery.signals.items() if access.has_tenant(tenant)]


def _view(access: Access, delivery: Delivery) -> DeadLetter:
    seen = _visible_signal_ids(access, delivery)
    # A command's error output may mention any signal of the message.
    error = delivery.error if len(seen) == len(delivery.signals) else None
    return DeadLetter(
        delivery.id, delivery.route, seen, delivery.attempts, error, iso(delivery.dead_at)
    )
