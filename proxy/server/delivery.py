"""Writing a tool's answer to the agent, and telling the guard whether it arrived."""

from collections.abc import Awaitable, Callable, Iterable
from typing import cast

from aiohttp import web

from proxy.guard import ToolReservation
from proxy.server.connection import AgentConnection
from proxy.server.incoming import Incoming


async def deliver(
    incoming: Incoming,
    write: Callable[[], Awaitable[object]],
    reservations: Iterable[ToolReservation],
) -> bool:
    """`write` sends the answers to `reservations`. False if the agent had left."""
    try:
        if not incoming.gone:
            await write()
    except ConnectionError:
        incoming.abort()
    return confirm(incoming, reservations)


def confirm(incoming: Incoming, reservations: Iterable[ToolReservation]) -> bool:
    """The answers to `reservations` have just been written. False if the agent had left.

    They count as delivered at once, so that a deliberate second equal write never waits. If the
    connection then shows that they were not read, the guard takes that back.
    """
    if incoming.gone:
        return False
    request = incoming.request
    for reservation in reservations:
        if take_back := reservation.delivered():
            cast(AgentConnection, request.protocol).watch(
                request, take_back, incoming.guard.tasks.spawn
            )
    return True


async def deliver_whole(
    incoming: Incoming, response: web.Response, reservations: Iterable[ToolReservation]
) -> bool:
    async def write() -> None:
        if incoming.draining.done():
            response.force_close()
        await response.prepare(incoming.request)
        await response.write_eof()

    return await deliver(incoming, write, reservations)
