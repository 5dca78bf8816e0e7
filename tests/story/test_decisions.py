import asyncio

from tests.story.agent import Agent, policy, refusal
from tests.support.model import Turn
from tests.support.tool import Answer

GATE = 'require_approval: [{tool: ["refund", "crm POST /refunds"], reason: Refund, route: billing}]'


def refunds(*amounts):
    return Turn(calls=[("refund", {"amount": amount}) for amount in amounts])


async def refund(agent, amount):
    return (await agent.crm("POST", "/refunds", {"amount": amount})).problem


async def test_an_approval_is_for_that_call_and_once(mayday, tool):
    m = await mayday(policy(GATE))
    agent = Agent(m)
    assert await refund(agent, 10) == "approval-required"
    signal = await m.signal()
    assert (signal["type"], signal["recommended_route"]) == ("policy_block", "billing")
    assert (await m.decide(signal, "approve"))["status"] == "resolved"
    assert await refund(Agent(m, "another"), 10) == "approval-required"
    sent = [await refund(agent, amount) for amount in (1000, 10, 10)]
    assert sent == ["approval-required", None, "approval-required"]
    assert [request.body for request in tool.requests] == [b'{"amount": 10}']


async def test_racing_calls_share_one_approval(mayday_on_each_store, model):
    replicas = [await mayday_on_each_store(policy(GATE, "model_calls: 50")) for _ in range(2)]
    model.always(refunds(10))
    await Agent(replicas[0]).turn()
    await replicas[1].decide(await replicas[1].signal(), "approve")
    heard = await asyncio.gather(*(Agent(m).turn() for m in replicas * 5))
    assert sum(len(each.calls) for each in heard) == 1


async def test_an_approval_for_the_run_lifts_that_gate_alone(mayday, tool):
    gates = f'{GATE[:-1]}, {{tool: "crm DELETE *", reason: Deletion}}]'
    m = await mayday(policy(gates))
    agent = Agent(m)
    await refund(agent, 10), await refund(agent, 20)
    assert (await m.decide(await m.signal(), "approve", **{"for": "run"}))["status"] == "resolved"
    assert [await refund(agent, amount) for amount in (10, 20, 30, 30)] == [None] * 4
    assert (await agent.crm("DELETE", "/orders/1")).problem == "approval-required"


async def test_a_rejected_call_stays_refused_with_the_note(mayday, tool):
    m = await mayday(policy(GATE))
    agent = Agent(m)
    await refund(agent, 10)
    await m.decide(await m.signal(), "reject", note="Offer a voucher.")
    for _ in range(2):
        got = await agent.crm("POST", "/refunds", {"amount": 10.0})
        assert (got.problem, "Offer a voucher." in got.json["detail"]) == ("call-rejected", True)
    assert (await agent.crm("POST", "/vouchers", {})).route == "ok"
    assert len(await m.signals()) == len(tool.requests) == 1


async def test_a_repeat_updates_the_signal_without_staling_the_reviewer(mayday):
    m = await mayday(policy(GATE))
    agent = Agent(m)
    for _ in range(3):
        await refund(agent, 10)
    signal = await m.signal()
    assert (signal["count"], signal["version"], len(signal["blocked_calls"])) == (3, 1, 1)
    await refund(agent, 20)
    path, call = f"/signals/{signal['id']}", signal["blocked_calls"][0]["id"]
    assert (await m.review("POST", f"{path}/approve", {"call": call, "version": 1})).status == 409
    assert (await m.review("POST", f"{path}/resume")).status == 409


async def test_of_racing_decisions_one_stands(mayday_on_each_store):
    replicas = [await mayday_on_each_store(policy()) for _ in range(2)]
    path = f"/signals/{(await replicas[0].pause('job'))['id']}"
    pairs = [(m, decision) for m in replicas for decision in ("resume", "close", "resume")]
    got = await asyncio.gather(*(m.review("POST", f"{path}/{name}") for m, name in pairs))
    assert sorted(each.status for each in got) == [200] + [409] * 5


async def test_ack_keeps_the_pause_and_close_ends_everything(mayday, model, tool):
    m = await mayday(policy(GATE))
    agent = Agent(m)
    await refund(agent, 10)
    signal = await m.pause("job")
    assert (await m.decide(signal, "ack"))["status"] == "acknowledged"
    assert await refund(agent, 20) == "run-paused"
    await m.decide(signal, "close", reason="wrong_task")
    assert {each["status"] for each in await m.signals()} == {"resolved"}
    assert (await agent.crm("GET", "/orders")).problem == "run-closed"
    assert (await m.get("/r/job/openai/v1/models")).problem == "run-closed"
    assert refusal(await agent.turn()) == "run_closed"
    assert ((await agent.view())["status"], tool.requests, model.requests) == ("closed", [], [])


async def test_a_pause_can_cover_all_runs_of_a_user(mayday):
    m = await mayday(policy(GATE, "scope: user"))

    def agent(run, user):
        return Agent(m, run, headers={"Mayday-User": user})

    async def others():
        runs = (agent("b", "alice"), agent("c", "bob"))
        return [(await one.crm("POST", "/notes", {})).problem == "run-paused" for one in runs]

    await refund(agent("a", "alice"), 10)
    assert await others() == [True, False]
    await m.decide(await m.signal(), "reject")
    assert await others() == [False, False]


async def test_a_person_pauses_a_whole_tenant(mayday):
    m = await mayday(policy(more='tenants: {"*": {}}'))
    signal = (await m.review("POST", "/tenants/acme/pause")).json
    for run in ("new", None):
        assert await refund(Agent(m, run, tenant="acme"), 10) == "run-paused"
    assert await refund(Agent(m, tenant="globex"), 10) is None
    await m.decide(signal, "resume")
    assert await refund(Agent(m, "new", tenant="acme"), 10) is None


async def test_the_shared_run_pauses_one_upstream_and_cannot_be_closed(mayday, tool):
    two = 'upstreams: {crm: {kind: http, url: "{tool}"}, mail: {kind: http, url: "{tool}"}}'
    m = await mayday(two)
    tool.answers("POST /a", Answer(403))
    assert (await m.post("/crm/a", {})).route == "decide"
    assert (await m.post("/crm/b", {})).problem == "run-paused"
    assert (await m.post("/mail/b", {})).route == "ok"
    signal = await m.signal("decide")
    assert (await m.review("POST", f"/signals/{signal['id']}/close")).status == 409


async def test_a_run_cannot_change_its_workflow(mayday):
    m = await mayday("defaults: {workflows: {strict: {" + GATE + "}, loose: {}}}")
    await Agent(m, headers={"Mayday-Workflow": "strict"}).crm("GET", "/orders")
    for headers in ({"Mayday-Workflow": "loose"}, None):
        assert await refund(Agent(m, headers=headers), 10) == "approval-required"


async def test_past_the_limit_of_signals_no_new_run_starts(mayday_on_each_store):
    m = await mayday_on_each_store(policy(GATE, more="limits: {open_signals: 2}"))
    assert [await refund(Agent(m, run), 10) for run in "ab"] == ["approval-required"] * 2
    got = await Agent(m, "c").crm("GET", "/orders")
    assert (got.problem, "limits.open_signals" in got.json["detail"]) == ("too-many-signals", True)
    assert (await Agent(m, "a").crm("GET", "/orders")).status == 200
    await m.decide(await m.signal(), "close")
    assert (await Agent(m, "c").crm("GET", "/orders")).status == 200
