import asyncio

import pytest

from proxy.guard.keyed_lock import KeyedLock


async def start_waiting(lock, order, names):
    async def take(name):
        await lock.acquire("run")
        order.append(name)
        await asyncio.sleep(0)
        lock.release("run")

    await lock.acquire("run")
    tasks = [asyncio.create_task(take(name)) for name in names]
    await asyncio.sleep(0)
    return tasks


async def test_waiters_take_turns_and_another_key_does_not_wait():
    lock, order = KeyedLock(), []
    tasks = await start_waiting(lock, order, "abc")
    await lock.acquire("another run")
    assert order == []
    lock.release("run")
    await asyncio.gather(*tasks)
    assert order == ["a", "b", "c"]


@pytest.mark.parametrize("turn_has_come", [False, True])
async def test_a_cancelled_waiter_passes_its_turn_on(turn_has_come):
    lock, order = KeyedLock(), []
    first, second = await start_waiting(lock, order, "ab")
    if turn_has_come:
        lock.release("run")
    first.cancel()
    if not turn_has_come:
        lock.release("run")
    await second
    assert order == ["b"]
    await lock.acquire("run")  # it is free again
