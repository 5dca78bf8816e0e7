"""The reviewers' API on a SQLite file that no server has open, for the length of one request.

It is the server's own listener and guard, so the same rules hold. It has no agents' listener, and
none of the work that sends: notifications wait in the store for the next server.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from threading import Thread

from proxy.cli.common import fail
from proxy.cli.presets import with_preset
from proxy.cli.run_history import find_run
from proxy.cli.sockets import url_of
from proxy.config.policy import Policy
from proxy.core import keys
from proxy.core.signal import Signal
from proxy.core.signals.timeouts import end_if_overdue
from proxy.guard import Guard, queries
from proxy.review.service import ReviewService
from proxy.store.open import SQLITE_PREFIX, open_store
from proxy.store.protocol import StoreUnavailable, StoreUnusable


def has_store_file(store_url: str) -> bool:
    path = store_url.removeprefix(SQLITE_PREFIX)
    return store_url.startswith(SQLITE_PREFIX) and Path(path).is_file()


@contextmanager
def local_review_url(policy: Policy, path: str) -> Iterator[str]:
    """If the request's path names a signal, the preset that its run was started with applies."""
    signal_id = path.partition("/signals/")[2].partition("/")[0]
    stack, loop = AsyncExitStack(), asyncio.new_event_loop()
    thread = Thread(target=loop.run_forever, daemon=True)  # the client blocks this one
    thread.start()
    try:
        starting = stack.enter_async_context(_serving(policy, signal_id))
        try:
            url = asyncio.run_coroutine_threadsafe(starting, loop).result()
        except (StoreUnusable, StoreUnavailable, OSError) as error:
            fail(str(error))
        yield url
    finally:
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@asynccontextmanager
async def _serving(policy: Policy, signal_id: str) -> AsyncIterator[str]:
    async with AsyncExitStack() as stack:
        store = await open_store(policy.store)
        stack.push_async_callback(store.close)
        guard = Guard(policy, store)
        await guard.start()
        stack.push_async_callback(_flush_totals, guard)
        stack.push_async_callback(guard.stop)

        def follow_rules_of(signal: Signal | None) -> None:
            started = find_run(policy.store, signal.run_id) if signal and signal.run_id else None
            guard.set_policy(with_preset(policy, started.preset if started else None))

        # A server would have ended these by now, and a late decision must not get past that.
        async for (due, _), signal in queries.scan(guard, [keys.TIMEOUTS], Signal):
            if due > guard.clock():
                break
            follow_rules_of(signal)
            await guard.on_signal(signal.id, end_if_overdue)
        follow_rules_of(await queries.get_signal(guard, signal_id) if signal_id else None)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        review = ReviewService(guard)
        await review.start(listener)
        stack.push_async_callback(review.stop, 1)
        yield url_of(listener)


async def _flush_totals(guard: Guard) -> None:
    with suppress(StoreUnavailable):
        await guard.totals.flush()
