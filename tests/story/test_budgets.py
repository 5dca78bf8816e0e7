import asyncio
from collections import Counter

import openai
import pytest

from proxy.core.budgets import periods
from tests.story.agent import Agent, policy, refusal
from tests.support.mayday import until
from tests.support.model import FORMATS, Turn

PRICES = "prices: {gpt-4o-mini: {input: 1000, output: 2000}}"
ONE_CALL = ["run: {tokens: 150}", "tenant: {month: {tokens: 150}}", "user: {month: {usd: 0.3}}"]
ALICE = {"Mayday-User": "alice"}


def budgets(text, more=""):
    return policy(f"budgets: {{{text}}}, {more}", more=PRICES)


def reads(count):
    return Turn(calls=[("get_order", {"id": n}) for n in range(count)])


@pytest.mark.parametrize("budget", ONE_CALL)
async def test_of_ten_calls_at_once_only_the_one_that_fits_is_sent(
    mayday_on_each_store, model, budget
):
    replicas = [await mayday_on_each_store(budgets(budget)) for _ in range(2)]
    answer = asyncio.Event()
    model.always(Turn("Hi.", before=answer))
    turns = [asyncio.create_task(Agent(m, headers=ALICE).turn()) for m in replicas * 5]
    await until(lambda: sum(turn.done() for turn in turns) == 9)
    answer.set()
    heard = await asyncio.gather(*turns)
    assert Counter(refusal(each) for each in heard) == {None: 1, "too_early": 9}
    assert all(each.headers["Retry-After"] == "1" for each in heard if each.status == 429)
    assert len(model.requests) == 1
    assert await replicas[0].signals() == []


@pytest.mark.parametrize("format", FORMATS)
async def test_hanging_up_leaves_nothing_reserved_and_pays_for_what_came(mayday, model, format):
    m = await mayday(budgets("run: {tokens: 1000000}"))
    agent = Agent(m, format=format, stream=True)
    model.always(Turn("Some words that came.", usage=None, middle=asyncio.Event()))

    async def settled():
        run = await agent.view()
        return run["reserved"]["tokens"] == 0 and run

    for _ in range(50):
        url = f"{m.url}/r/job/{agent.upstream}{agent.path}"
        async with m.http.post(url, json=agent.body) as response:
            await response.content.readany()
            response.close()
    tokens = (await until(settled))["usage"]["tokens"]
    assert 50 * 5 <= tokens <= 50 * 20


async def test_a_stock_client_asks_once_and_can_read_why(mayday, model):
    m = await mayday(budgets("run: {tokens: 50}"))
    sent = []

    async def count(request):
        sent.append(request)

    http = openai.DefaultAsyncHttpxClient(event_hooks={"request": [count]})
    base = f"{m.url}/r/job/openai/v1"
    async with openai.AsyncOpenAI(base_url=base, api_key="test", http_client=http) as client:
        with pytest.raises(openai.APIStatusError, match=r"budget is spent.*Run job") as raised:
            await client.chat.completions.create(model="m", messages=Agent(m).history)
    assert (raised.value.status_code, raised.value.code) == (402, "budget_exhausted")
    assert (len(sent), model.requests) == (1, [])


async def test_a_warning_pauses_and_a_top_up_lets_the_run_go_on(mayday, model):
    m = await mayday(budgets("run: {tokens: 1000}"))
    agent = Agent(m)
    model.says(Turn("Nearly there.", usage=(800, 100)), Turn("Done.", usage=(20, 5)))
    assert (await agent.turn()).text == "Nearly there.", "what is paid for is not thrown away"
    warning = await m.signal("budget_warning")
    assert warning["budget"]["tokens"] == {"used": 900, "limit": 1000}
    assert refusal(await agent.turn()) == "budget_exhausted"
    spent = await m.signal("budget_exhausted")
    assert (spent["id"], spent["type"]) == (warning["id"], "budget_pressure")

    await m.decide(spent, "resume", budget={"tokens": 100})
    assert (await agent.turn()).text == "Done."
    assert (await agent.view())["status"] == "active"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", FORMATS)
async def test_calls_that_do_not_all_fit_are_all_withheld(mayday, model, format, stream):
    m = await mayday(budgets("run: {tool_calls: 2}"))
    agent = Agent(m, format=format, stream=stream)
    model.says(reads(1), reads(3))
    agent.answer(await agent.turn())
    heard = await agent.turn()
    assert heard.error and heard.calls == []
    usage = (await agent.view())["usage"]
    assert (usage["tool_calls"], usage["tokens"]) == (1, 30)


async def test_tool_call_n_plus_one_is_refused_until_it_is_approved(mayday, tool):
    m = await mayday(budgets("run: {tool_calls: 3}"))
    agent = Agent(m)
    got = await asyncio.gather(*(agent.crm("GET", f"/orders/{n}") for n in range(6)))
    assert Counter(each.problem for each in got) == {None: 3, "budget-exhausted": 3}
    signal = await m.signal("budget_exhausted")
    path = signal["blocked_calls"][-1]["tool"].split()[-1]
    await m.decide(signal, "approve")
    assert [(await agent.crm("GET", path)).status for _ in range(2)] == [200, 403]
    assert len(tool.requests) == 4


async def test_a_tool_has_budgets_for_the_run_and_for_the_tenant(mayday, tool):
    m = await mayday(budgets('tools: {"crm POST /mail*": {run: 2, month: 3}}'))
    first, second = Agent(m, "first"), Agent(m, "second")
    sent = [(await first.crm("POST", "/mail", {"n": n})).problem for n in range(3)]
    assert sent == [None, None, "budget-exhausted"]
    await m.decide(await m.signal("budget_exhausted"), "resume", budget={"tool_calls": 1})
    assert (await first.crm("POST", "/mail", {"n": 2})).problem is None

    assert (await second.crm("POST", "/mail", {"n": 3})).problem == "budget-exhausted"
    assert (await second.crm("POST", "/notes", {})).problem is None
    assert (await second.view())["status"] == "active"


async def test_a_window_has_one_signal_and_rolls_over(mayday_on_each_store, model):
    m = await mayday_on_each_store(budgets("tenant: {month: {tokens: 1000}}"))
    model.always(Turn("Hi.", usage=(420, 5)))
    for run in "ab":
        assert refusal(await Agent(m, run).turn()) is None
    assert [(s["action"], s["severity"]) for s in await m.signals()] == [("notify", "medium")]
    for run in "cd":
        assert refusal(await Agent(m, run, limit=200).turn()) == "budget_exhausted"
    assert [(s["action"], s["severity"]) for s in await m.signals()] == [("notify", "high")]
    assert (await m.run("c"))["status"] == "active"

    next_month = periods(m.guard.clock())[-1][2] + 1
    m.guard.clock = lambda: next_month
    assert refusal(await Agent(m, "c", limit=200).turn()) is None


async def test_dollars_follow_the_price_and_need_one(mayday, model):
    m = await mayday(budgets("run: {usd: 5}"))
    model.says(Turn("Hi.", usage=(100, 50)))
    await Agent(m).turn()
    assert (await m.run("job"))["usage"]["usd"] == pytest.approx(0.2)
    heard = await Agent(m, model="home-made-7b").turn()
    assert heard.status == 402 and "`prices:`" in heard.error["message"]
    assert len(model.requests) == 1


@pytest.mark.parametrize("status", [400, 429, 500])
async def test_a_call_that_the_provider_refused_is_free(mayday, model, status):
    m = await mayday(budgets("run: {tokens: 1000}"))
    model.says(Turn(status=status))
    heard = await Agent(m).turn()
    assert (heard.status, heard.error["message"]) == (status, "The model failed.")
    run = await m.run("job")
    assert (run["usage"]["tokens"], run["reserved"]["tokens"]) == (0, 0)
    route = "repair" if status == 400 else "wait"
    assert heard.headers["Mayday-Route"] == run["recoveries"][0]["route"] == route


async def test_a_call_that_was_never_sent_is_free(mayday):
    m = await mayday('upstreams: {openai: {kind: model, url: "http://127.0.0.1:1"}}')
    heard = await Agent(m).turn()
    assert (heard.status, refusal(heard)) == (502, "upstream_failed")
    assert heard.json["recovery"]["route"] == "wait"
    run = await m.run("job")
    assert (run["usage"]["tokens"], run["reserved"]["tokens"]) == (0, 0)


async def test_embeddings_within_a_pauses_allowance_are_charged(mayday):
    m = await mayday(policy(paused="model_calls: 1"))
    await m.pause("job")
    got = await m.post("/r/job/openai/v1/embeddings", {"model": "e", "input": "some words"})
    assert (await m.get("/r/job/openai/v1/models")).status == got.status == 200

    async def charged():
        return (await m.run("job"))["usage"]["tokens"] == got.json["usage"]["total_tokens"] > 0

    await until(charged)


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b'{"messages": 3}', b'{"messages": [], "max_tokens": "x"}', b"\xff"]
)
async def test_bad_input_names_its_cause_and_reserves_nothing(mayday, model, body):
    m = await mayday(budgets("run: {tokens: 150}"))
    got = await m.request("POST", "/r/job/openai/v1/chat/completions", data=body)
    assert (got.status, got.problem) == (400, "bad-request")
    assert any(word in got.json["detail"] for word in ("JSON", "object", "messages", "max_tokens"))
    model.says("Hi.")
    assert (await Agent(m).turn()).text == "Hi."
