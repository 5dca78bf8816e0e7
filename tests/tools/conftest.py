import asyncio

import pytest

from tests.support.tool import Answer


@pytest.fixture
def time_out(tool):
    """Send a write and hang up once the tool has it. Setting the event lets the tool answer."""

    async def leave(m, path, body, status=201, answer=None):
        answered, before = asyncio.Event(), len(tool.requests)
        tool.answers("*", Answer(status, answer, after=answered))
        call = asyncio.create_task(m.post(path, body))
        await tool.asked(before + 1)
        call.cancel()
        await asyncio.wait([call])
        await m.get("/healthz")  # by its answer, Mayday has heard the hang-up
        return answered

    return leave
