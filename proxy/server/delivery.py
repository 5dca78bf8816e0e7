"""Writing a tool's answer to the agent, and telling the guard whether it arrived."""

from collections.abc import Awaitable, Callable, Iterable
from typing import cast

from aiohttp import web

from proxy.guard import ToolReservation
from proxy.server.connection import AgentConnection
from proxy.server.request_context import RequestContext
from proxy.server.writing import write_whole


async def deliver(
    ctx: RequestContext,
    write: Callable[[], Awaitable[object]],
    reservations: Iterable[ToolReservation],
) -> bool:
    """`write` sends the answers to `reservations`. False if the agent had left."""
    try:
        if not ctx.gone:
            await write()
    except ConnectionError:
        ctx.abort()
    return confirm(ctx, reservations)


def confirm(ctx: RequestContext, reservations: Iterable[ToolReservation]) -> bool:
    """The answers to `reservations` have just been written. False if the agent had left.

    They count as delivered at once, so that a deliberate second equal write never waits. If the
    connection then shows that they were not read, the guard takes that back.
    """
    if ctx.gone:
        return False
    request = ctx.request
    for reservation in reservations:
        if take_back := reservation.delivered():
            cast(AgentConnection, request.protocol).watch(request, take_back, ctx.guard.tasks.spawn)
    return True


async def deliver_whole(
    ctx: RequestContext, response: web.Response, reservations: Iterable[ToolReservation]
) -> bool:
    async def write() -> None:
        if ctx.draining.done():
            response.force_close()
        await write_whole(ctx.request, response)

    return await deliver(ctx, write, reservations)
