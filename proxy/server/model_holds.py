"""Keeping a refused model call open until a decision, under `on_blocked: hold`."""

import asyncio
from collections.abc import Awaitable, Callable

from proxy.core.problems import Refusal
from proxy.guard import ModelReservation
from proxy.server.model_stream import ClientStream
from proxy.server.request_context import RequestContext


async def once_allowed(
    ctx: RequestContext,
    reservation: ModelReservation,
    client: ClientStream | None,
    ask: Callable[[], Awaitable[None]],
) -> None:
    """Ask the guard, and ask again after each decision. `client` is sent keep-alives."""
    began = None
    while True:
        if ctx.gone:  # an approval must not be spent on nobody
            raise ConnectionResetError
        try:
            return await ask()
        except Refusal as refusal:
            if not reservation.can_hold(refusal):
                raise
            refusal.__traceback__ = None  # its frames hold all the records that the rule read
            began = began or asyncio.get_running_loop().time()
            if not await _hold(ctx, reservation, client, refusal, began + reservation.hold_seconds):
                raise


async def _hold(
    ctx: RequestContext,
    reservation: ModelReservation,
    client: ClientStream | None,
    refusal: Refusal,
    until: float,
) -> bool:
    """True if something has changed, and False once the time is up."""
    changes, loop = ctx.guard.changes, asyncio.get_running_loop()
    if changes.holds >= (most := ctx.policy.limits.holds):
        refusal.detail += f" It wasn't held: {most:,} calls are held already (limits.holds)."
        return False
    changes.holds += 1
    changed = asyncio.create_task(reservation.changed())
    try:
        while (left := until - loop.time()) > 0 and not (changed.done() or ctx.gone):
            if ctx.memory.is_waited_for:  # other runs' replies must not wait for a reviewer
                refusal.detail += " It wasn't held: its memory is needed (limits.buffered_bytes)."
                break
            if client:
                await client.write(client.buffer.keep_alive())
            is_polled = client or ctx.memory.budget.over_limit is ctx.memory
            interval = reservation.rules.paused.keep_alive_seconds if is_polled else 3600
            await asyncio.wait(
                (changed, ctx.hung_up), timeout=min(left, interval), return_when="FIRST_COMPLETED"
            )
        woken = changed.done() or ctx.gone
    finally:
        changes.holds -= 1
        changed.cancel()
    if changes.draining:
        detail = "Mayday is stopping. The call is still waiting for a decision."
        raise Refusal("shutting-down", detail, signal_id=refusal.signal_id, retry_after=1)
    return woken
