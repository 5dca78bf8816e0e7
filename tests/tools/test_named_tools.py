"""A gateway that serves many tools at one URL, and one approval for a call and its request."""

import pytest

from tests.support.model import Conversation, Turn
from tests.support.tool import Answer

POLICY = """
upstreams:
  openai: {kind: model, url: "{model}"}
  crm: {kind: http, url: "{tool}", name_header: X-Tool-Name}
defaults:
  paused: {on_blocked: error}
  tools: {read: [peek], write: [get_ticket]}
  budgets: {tools: {"ping": {run: 1}}}
  routing: [{tool: wire, route: billing}]
  require_approval:
    - {tool: [refund, wire, "crm POST /refunds", "crm DELETE *"], except: [{tool: "get_*"}]}
    - {tool: "crm POST /payouts", route: support}
"""
ARGUMENTS = {"order": "A1", "amount": 7200}


@pytest.fixture
async def m(mayday):
    return await mayday(POLICY)


async def send(m, name, method="POST", path="/invoke", run="/r/job", **options):
    names = [name] if isinstance(name, str) else name or []
    options = options or {"json": ARGUMENTS}
    headers = [("X-Tool-Name", one) for one in names]
    return await m.request(method, f"{run}/crm{path}", headers=headers, **options)


async def test_rules_and_the_reviewer_see_the_name(m, tool):
    assert (await send(m, "wire")).problem == "approval-required"
    signal = await m.signal()
    (call,) = signal["blocked_calls"]
    assert (call["tool"], call["arguments"]) == ("wire via crm POST /invoke", ARGUMENTS)
    assert signal["recommended_route"] == "billing"
    await m.decide(signal, "approve")
    assert (await send(m, "refund")).problem == "approval-required"
    await m.decide(await m.signal(), "reject")
    assert (await send(m, "REFUND")).problem == "call-rejected"
    assert (await send(m, "wire")).status == 200
    assert [one.headers["X-Tool-Name"] for one in tool.requests] == ["wire"]
    assert [(await send(m, "ping")).status == 200 for _ in range(2)] == [True, False]
    assert (await send(m, "get_order", "DELETE", run="/r/other")).problem == "approval-required"


async def test_a_name_makes_a_read_only_of_a_post(m):
    await m.pause("job")
    for name, method, problem in (
        ("get_order", "POST", None),
        ("peek", "POST", None),
        ("frobnicate", "GET", None),
        ("frobnicate", "POST", "run-paused"),
        ("get_ticket", "POST", "run-paused"),
        ("delete_order", "GET", "run-paused"),
        ("get_order", "PUT", "run-paused"),
        ("peek", "DELETE", "run-paused"),
        (None, "POST", "run-paused"),
        ("", "POST", "run-paused"),
        (["get_order", "refund"], "POST", "bad-request"),
        ("get_order refund", "POST", "bad-request"),
    ):
        assert (await send(m, name, method)).problem == problem, (name, method)
    assert (await send(m, "get_order", json={"query": "mutation {a}"})).problem == "run-paused"


async def test_two_tools_with_equal_arguments_are_two_writes(m, tool):
    tool.answers("*", Answer(drop="after"))
    await send(m, "create_invoice")
    assert (await send(m, "send_receipt")).status == 200
    assert (await send(m, "create_invoice")).problem == "outcome-unknown"


async def approved_in_a_reply(m, model, run="/r/job"):
    talk = Conversation("chat", False, "Refund A1")
    model.says(Turn(calls=[("refund", ARGUMENTS)]))
    assert (await talk.ask(m.http, f"{m.url}{run}/openai")).status == 402
    await m.decide(await m.signal(), "approve")
    assert (await talk.ask(m.http, f"{m.url}{run}/openai")).calls


@pytest.mark.parametrize("run", ["/r/job", ""])
@pytest.mark.parametrize(
    ("name", "path", "body"),
    [("refund", "/invoke", "json"), (None, "/refunds", "json"), (None, "/refunds", "data")],
)
async def test_one_approval_covers_the_tools_request_once(m, model, run, name, path, body):
    await approved_in_a_reply(m, model, run)
    problems = [(await send(m, name, "POST", path, run, **{body: ARGUMENTS})).problem for _ in "12"]
    assert problems == [None, "approval-required"]


@pytest.mark.parametrize(
    "other",
    [
        {"run": "/r/other"},
        {"run": ""},
        {"json": ARGUMENTS | {"amount": 7201}},
        {"name": None, "path": "/payouts"},
        {"name": "wire"},
    ],
)
async def test_it_covers_no_other_request(m, model, tool, other):
    await approved_in_a_reply(m, model)
    assert (await send(m, **{"name": "refund"} | other)).problem == "approval-required"
    assert not tool.requests


@pytest.mark.parametrize("body", ["json", "data"])
async def test_an_edited_request_is_given_its_arguments_and_passes_once(m, tool, body):
    await send(m, "refund", **{body: ARGUMENTS})
    await m.decide(await m.signal(), "approve", arguments={"amount": 5500})
    refused = await send(m, "refund", **{body: ARGUMENTS})
    edited = refused.json["approved_arguments"]
    assert (refused.problem, edited) == ("call-edited", ARGUMENTS | {"amount": 5500})
    problems = [(await send(m, "refund", **{body: edited})).problem for _ in "12"]
    assert (problems, len(tool.ledger)) == ([None, "approval-required"], 1)
