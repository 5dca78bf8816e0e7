"""The promises, while replicas with wrong clocks are killed and Redis fails, under many agents.

`scenario.py` has the settings for how long a run lasts.
"""

import pytest

from tests.faults import faults
from tests.faults.audit import audit
from tests.faults.figures import print_figures
from tests.faults.memory import MAX_GROWTH_MB, MIN_OPERATIONS, MemorySamples
from tests.faults.scenario import IS_LONG, TIMEOUT, two_replicas
from tests.support.redis_server import RedisServer
from tests.support.sentinel import replicated

pytestmark = pytest.mark.timeout(TIMEOUT)


async def test_the_promises_hold_while_one_redis_restarts(model, tool, tmp_path):
    with RedisServer(tmp_path / "redis") as redis:
        async with two_replicas(tmp_path, model, tool, redis.url) as scenario:
            world = scenario.world
            scenario.repeat(faults.kill_replica, world.replicas, pause=(0.5, 1.5))
            scenario.repeat(faults.upset_redis, redis, pause=(2, 5))
            await scenario.run(agents=12, enough={"Redis killed in flight": 2})
            await audit(world, redis)
    print_figures(world, scenario.seconds, None)
    scenario.verify()


@pytest.mark.skipif(not IS_LONG, reason="`make test-faults` runs it, as a failover takes seconds")
async def test_the_promises_hold_and_memory_is_flat_through_failovers(model, tool, tmp_path):
    # Eight servers share this machine. With less patience, Sentinel replaces a busy primary.
    async with (
        replicated(tmp_path, replicas=2, sentinels=3, down_after_ms=2000) as group,
        two_replicas(tmp_path, model, tool, f"{group.url}?wait_for_replicas=1") as scenario,
    ):
        world = scenario.world
        memory = MemorySamples(world.replicas[0])
        scenario.repeat(faults.kill_replica, world.replicas[1:], pause=(5, 20))
        scenario.repeat(faults.fail_over, group, pause=(15, 45))
        enough = {"primary killed": 1, "primary frozen": 1, "failover in flight": 1}
        await scenario.run(agents=24, enough=enough, memory=memory)
        await audit(world, group.primary)
    print_figures(world, scenario.seconds, memory)
    scenario.verify()
    if world.operations.total() >= MIN_OPERATIONS:
        assert memory.growth <= MAX_GROWTH_MB
