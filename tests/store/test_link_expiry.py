"""A link back to a run is kept for as long as it is of use."""

import pytest

from proxy.core import keys
from proxy.core.run_links import (
    RELEASED_SECONDS,
    RunLink,
    add_link,
    requeue_link,
    take_link,
)
from tests.rules.harness import World
from tests.support.model import Conversation, Turn


@pytest.mark.parametrize("seconds", [0, RELEASED_SECONDS])
def test_taking_a_link_and_putting_it_back_do_not_lengthen_a_short_life(seconds):
    world, key = World(), keys.link("default", "mark")
    world.agent().apply(add_link, "mark", unique=False, seconds=seconds)
    made = world.now
    world.wait(100)
    for rule, *arguments in ((take_link, RunLink("job", made), []), (requeue_link, "job")):
        world.transact(rule, key, *arguments)
        [(_, _, expires_at, _)] = world.committed.changes()
        assert expires_at == (made + seconds if seconds else world.now + 90 * 86400)


async def test_a_released_calls_link_is_swept_after_ten_minutes(mayday, model):
    m = await mayday("""
        upstreams:
          openai: {kind: model, url: "{model}"}
          desk: {kind: mcp, url: "{tool}/mcp"}
    """)
    model.says(Turn(calls=[("create_ticket", {"title": "Help"})]))
    await Conversation("chat").ask(m.http, f"{m.url}/r/job/openai")
    store, now = m.guard.store, m.guard.clock()
    assert [await store.sweep(now + later, 9) for later in (540, 600)] == [0, 1]
    assert await store.purge(keys.link("default", "")) == 0
