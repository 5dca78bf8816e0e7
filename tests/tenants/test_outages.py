from proxy.core.signals.outages import record_answer, record_failures
from tests.rules.harness import World
from tests.support.mayday import until
from tests.support.model import Turn

HELLO = {"model": "small", "messages": [{"role": "user", "content": "Hello"}]}


def fail(world, runs):
    world.wait(1)
    world.transact(record_failures, "openai", dict.fromkeys(runs, world.now))


def answer(world, ago=0):
    world.transact(record_answer, "openai", world.now - ago)


def test_one_run_or_failures_far_apart_are_no_outage():
    world = World()
    fail(world, "a")
    fail(world, "a")
    answer(world)
    fail(world, "b")
    world.wait(3600)
    fail(world, "c")
    assert not world.signals()


def test_an_outage_is_told_once_even_if_a_reviewer_resolves_it():
    world = World("defaults: {mode: shadow}")
    fail(world, "ab")
    answer(world, ago=5)  # another replica's, from before
    assert not world.signal().shadow
    world.decide("resume")
    fail(world, "cd")
    assert len(world.signals(resolved_too=True)) == 1


def test_an_upstream_that_keeps_coming_and_going_must_stay_down_to_be_told_again():
    world = World()
    for _ in range(10):
        fail(world, "ab")
        answer(world)
    assert len(world.signals(resolved_too=True)) == 3
    fail(world, "ab")
    world.wait(60)
    fail(world, "a")
    assert world.signal().trigger == "outage"


async def test_an_outage_across_replicas_is_one_signal_that_pauses_nothing(mayday, model, tool):
    policy = 'tenants: {"*": {}}\nnotify: {engineering: {webhook: "{tool}/hook"}}'
    first, second = await mayday(policy), await mayday(policy)
    model.always(Turn(status=503))
    for m, tenant in ((first, "acme"), (second, "bolt")):
        assert (await m.post(f"/t/{tenant}/r/job/openai/v1/chat/completions", HELLO)).status == 503
    signal = await first.signal()
    told = [signal[name] for name in ("trigger", "action", "upstream", "tenant_id", "run_id")]
    assert told == ["outage", "notify", "openai", "*", None]
    await tool.asked()
    assert signal["id"] in tool.requests[0].body.decode()
    assert (await first.post("/t/acme/r/job/crm/notes", {})).status == 200
    for path in ("/", f"/signals/{signal['id']}"):
        token = {"Authorization": f"Bearer {first.token}"}
        async with first.http.get(first.review_url + path, headers=token) as page:
            assert page.status == 200 and "is down or overloaded" in await page.text()

    model.always("Hello.")
    await second.post("/t/core/r/job/openai/v1/chat/completions", HELLO)
    (ended,) = await until(lambda: first.signals(status="resolved"))
    assert ended["decisions"][-1]["decision"] == "upstream_recovered"
    assert len(await first.signals()) == 1
