"""Ways in which a promise was once broken."""

import json
import random

import pytest

from proxy.config.loader import parse_policy
from proxy.core.caller import Caller
from proxy.core.problems import Refusal
from proxy.core.tools.late_answers import StoredResponse
from proxy.guard import Guard
from proxy.store.protocol import StoreUnavailable
from tests.faults import guards
from tests.support.model import Conversation, Turn
from tests.support.model_replies import write
from tests.support.sentinel import replicated


async def test_a_reply_with_the_id_of_a_released_one_is_judged_too(mayday, model):
    m = await mayday("""
        defaults:
          paused: {on_blocked: error}
          require_approval: [{tool: refund, reason: Refund}]
    """)
    statuses = []
    for name in ("lookup", "refund"):
        document = write("responses", Turn(calls=[(name, {})]), {"model": "m"}).document
        model.says(Turn(raw=json.dumps(document | {"id": "resp_1"}).encode()))
        heard = await Conversation("responses").ask(m.http, f"{m.url}/r/job/openai")
        statuses.append(heard.status)
    assert statuses == [200, 402]


async def test_a_late_answer_whose_commit_goes_unheard_still_blocks_the_write(store):
    guard = Guard(parse_policy("tokenizer: estimate"), guards.Deaf(store))
    retries, write = [], (Caller("default", "job"), guards.call("POST", "/orders"))
    guard.tasks.retry_until_stored = retries.append
    async with await guard.reserve_tool(*write) as call:
        await call.finish(guards.outcome(200))
        call.keep_answer(StoredResponse(200, [], b"done"))

    guard.store.deaf = True
    with pytest.raises(StoreUnavailable):
        await guard.reserve_tool(*write)
    await retries.pop()()
    with pytest.raises(Refusal) as refused:
        await guard.reserve_tool(*write)
    assert refused.value.kind == "outcome-unknown"


async def test_a_reply_that_cannot_be_read_is_charged_all_that_it_reserved(mayday, model):
    m = await mayday("limits: {withheld_bytes: 1000}")
    model.says(Turn("Long " * 1000, usage=(10, 500)), Turn(raw=b"not JSON"))
    for run in ("large", "unreadable"):
        heard = await Conversation("chat", limit=500).ask(m.http, f"{m.url}/r/{run}/openai")
        view = await m.run(run)
        assert (heard.status, view["reserved"]["tokens"]) == (502, 0)
        assert view["usage"]["tokens"] > 500


async def test_seeding_the_random_module_loses_no_commit(store):
    guard, state = Guard(parse_policy("tokenizer: estimate"), store), random.getstate()
    for run in ("one", "other"):
        random.seed(1)
        await guard.pause("default", run, "me", None)
    random.setstate(state)
    assert await store.size("unresolved") == 2


async def test_a_primary_that_was_replaced_releases_no_write(mayday, model, tmp_path):
    """It goes on serving whoever is still connected, and never hears of a later pause."""
    async with replicated(tmp_path) as group:
        old, new = group.servers
        left_behind = await mayday(store=f"{old.url}?wait_for_replicas=1")

        async def is_released(name):
            model.says(Turn(calls=[(name, {"id": 7})]))
            url = f"{left_behind.url}/r/job/openai"
            return bool((await Conversation("chat").ask(left_behind.http, url)).calls)

        assert await is_released("update_account")
        new.command("REPLICAOF", "NO", "ONE")
        await (await mayday(store=new.url)).pause("job")
        assert await is_released("get_account")  # a read waits for no replica
        assert not await is_released("delete_account")
