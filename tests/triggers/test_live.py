"""Triggers and gates through the running proxy."""

import json
import time
from pathlib import Path

import pytest

from tests.support.model import FORMATS
from tests.support.tool import Answer
from tests.triggers.scripts import (
    CASES,
    LOCKED,
    Chat,
    Do,
    Played,
    edit,
    policy,
    shell,
)

# One for each place where a finding comes up. tests/rules has all the cases.
SAMPLE = ("same_error", "user_frustration", "answer_wording", "when")
EACH_CASE = [
    pytest.param(CASES[name], format, id=name) for name, format in zip(SAMPLE, FORMATS, strict=True)
]
PRESETS = Path(__file__).parents[2] / "policies"


async def fired(m, run="job"):
    return [signal["trigger"] for signal in await m.signals(run_id=run)]


async def status(m, run="job"):
    return (await m.run(run))["status"]


@pytest.mark.parametrize(("case", "format"), EACH_CASE)
async def test_it_pauses_and_its_near_miss_does_not(mayday, model, case, format):
    m = await mayday(policy(case.rules))
    last = await Played(m, model, format, "near").play(case.near_miss)
    assert not last.error
    assert await fired(m, "near") == []

    last = await Played(m, model, format).play(case.fires)
    (signal,) = await m.signals(run_id="job")
    assert (signal["trigger"], signal["type"]) == (case.trigger, case.type)
    assert case.route in (None, signal["recommended_route"])
    assert last.status == 402 or last.text == signal["safe_user_message"]
    assert last.headers["Mayday-Signal"] == signal["id"]
    assert await status(m) == "paused"


async def test_a_call_with_long_arguments_is_read_like_any_other(mayday, model):
    m = await mayday(policy(CASES["changed_target"].rules))
    long = LOCKED._replace(arguments=LOCKED.arguments | {"note": "word " * 20_000})
    await Played(m, model, "chat").play([long, Do("update_account", {"id": 43})])
    assert await fired(m) == ["changed_target"]


@pytest.mark.parametrize(("case", "format"), EACH_CASE)
async def test_shadow_mode_records_it_and_changes_nothing(mayday, model, tool, case, format):
    m = await mayday(policy(case.rules, "shadow"))
    agent = Played(m, model, format, stream=True)
    if format == "chat":  # or Mayday would ask for usage, and take it out again
        agent.extra["stream_options"] = {"include_usage": True}
    for script in (case.fires, [Do("send_email", {}), Chat("Sent.")]):
        last = await agent.play(script)
        assert last.raw == model.requests[-1].sent
    assert (await m.post("/r/job/crm/invoices", {"tenant_id": "globex"})).status == 200
    assert len(tool.ledger) == 1
    signal = await m.signal(case.trigger)
    assert (signal["shadow"], signal["action"], signal["type"]) == (True, "pause", case.type)
    assert await status(m) == "active"


async def test_a_job_that_is_running_ten_times_and_then_done(mayday, model):
    m = await mayday(policy())
    polls = [
        Do("get_job", {"id": 7}, json.dumps({"status": s})) for s in ["running"] * 10 + ["done"]
    ]
    assert (await Played(m, model).play(polls)).text == "All done."
    assert await fired(m) == []


async def test_polling_an_http_tool_is_no_loop_but_asking_the_same_is(mayday, tool):
    m = await mayday(policy())
    tool.answers("GET /jobs/7", *[Answer(body={"status": "running"})] * 10)
    for _ in range(11):
        await m.get("/r/poll/crm/jobs/7")
    for _ in range(5):
        await m.get("/r/job/crm/accounts/7")
    assert (await fired(m, "poll"), await fired(m)) == ([], ["loop"])


async def test_read_failing_edit_failing_test_over_and_over(mayday, model):
    m = await mayday(policy())
    attempt = [
        Do("Read", {"file_path": "a.py"}, "x = 0"),
        edit("a.py", result="Error: the text to replace was not found"),
        shell("pytest", "Exit code 1\n1 failed"),
    ]
    last = await Played(m, model).play(attempt * 6)
    assert last.json["type"] == "urn:mayday:run-paused"
    assert await fired(m) == ["same_error"]
    assert len(model.requests) == 9


async def test_editing_and_testing_with_progress_is_left_alone(mayday, model):
    m = await mayday(policy())
    script = []
    for left in range(6, 0, -1):
        script += [shell("grep -r old src", "Exit code 1"), edit("a.py", f"x = {left}")]
        script += [shell("pytest", f"Exit code 1\n{left} failed")]
    assert not (await Played(m, model).play(script)).error
    assert await fired(m) == []


async def test_the_reviewer_sees_the_diff_and_an_approval_lets_it_through(mayday, model):
    case = CASES["adds"]
    m = await mayday(policy(case.rules))
    agent = Played(m, model)
    await agent.play(case.fires)
    signal = await m.signal()
    (call,) = signal["blocked_calls"]
    assert {"-x = 1", "+x = eval(text)"} <= set(call["diff"].splitlines())
    await m.decide(signal, "approve")
    assert (await agent.play(case.fires)).text == "All done."


def write(path, lines):
    return Do("Write", {"file_path": path, "content": "x = 1\n" * lines})


@pytest.mark.parametrize(
    ("within", "beyond"),
    [
        ([edit(f"{name}.py") for name in "abc"], edit("d.py")),
        ([write("a.py", 200), write("b.py", 500)], edit("a.py")),
    ],
    ids=["files", "lines"],
)
async def test_scope_creep_against_the_declared_plan(mayday, model, within, beyond):
    m = await mayday(policy())
    plan = {"files": [{"path": "a.py", "lines": 20}, {"path": "b.py", "lines": 50}]}
    assert (await m.request("PUT", "/r/job/mayday/v1/plan", json=plan)).status == 200
    agent = Played(m, model)
    assert not (await agent.play(within)).error
    assert await fired(m) == []
    assert (await agent.play([beyond])).json["type"] == "urn:mayday:approval-required"
    assert await fired(m) == ["scope_creep"]


@pytest.mark.parametrize(("age", "triggers"), [(3600, ["sla"]), (60, [])])
async def test_a_task_older_than_its_sla(mayday, model, age, triggers):
    m = await mayday(policy("triggers: {sla: {seconds: 1800}}"))
    agent = Played(m, model, headers={"Mayday-Queued-At": str(time.time() - age)})
    assert bool((await agent.play([edit("a.py")])).error) == bool(triggers)
    assert await fired(m) == triggers


async def test_a_run_far_above_the_usual_cost_only_notifies(mayday, model):
    m = await mayday(policy("triggers: {unusual_cost: {successes: 1}}"))
    await Played(m, model, run="usual").play([])
    assert (await m.post("/r/usual/mayday/v1/run/outcome", {"outcome": "succeeded"})).status == 200
    pages = [Do("get_page", {"n": n}, f"page {n}") for n in range(5)]
    for run, script in (("near", pages[:4]), ("job", pages)):
        assert not (await Played(m, model, run=run).play(script)).error
    assert (await fired(m, "near"), await fired(m)) == ([], ["unusual_cost"])


@pytest.mark.parametrize(
    ("tool_name", "confidence", "triggers"),
    [("wire_money", 0.5, ["low_confidence"]), ("add_note", 0.5, [])],
)
async def test_doubt_matters_on_high_risk_work(mayday, tool_name, confidence, triggers):
    m = await mayday(policy("tools: {high_risk: ['wire_*']}"))
    doubt = {"type": "low_confidence_high_risk", "reason": "Two payees match."}
    doubt |= {"tool": tool_name, "confidence": confidence}
    assert (await m.post("/r/job/mayday/v1/signals", doubt)).status < 300
    assert await fired(m) == triggers


@pytest.mark.parametrize(("preset", "ends"), [("chat", "paused"), ("coding", "active")])
async def test_frustration_pauses_in_the_chat_preset_and_notifies_elsewhere(
    mayday, model, preset, ends
):
    m = await mayday((PRESETS / f"{preset}.yaml").read_text())
    last = await Played(m, model).play(CASES["user_frustration"].fires)
    assert (await fired(m), await status(m)) == (["user_frustration"], ends)
    assert last.text.startswith("I have asked a person" if preset == "chat" else "All done.")


async def test_shadow_mode_stops_nothing_at_a_tool_endpoint(mayday, model, tool):
    rules = (
        "budgets: {run: {tokens: 1, usd: 1, tool_calls: 1}, tenant: {day: {tokens: 1}},"
        " tools: {'crm *': {run: 1}}}, require_approval: [{tool: 'crm POST /refunds'}]"
    )
    m = await mayday(policy(rules, "shadow"))
    tool.always("POST /denied", 403)
    tool.always("POST /unknown", 500)
    tool.always("POST /busy", Answer(429, headers={"Retry-After": "600"}))
    statuses = {"denied": 403, "unknown": 500, "busy": 429, "refunds": 200}
    for path, expected in statuses.items():
        for _ in range(3):
            got = await m.post(f"/r/job/crm/{path}", {"amount": 5})
            assert (got.status, got.problem) == (expected, None)
    assert len(tool.requests) == 12

    agent = Played(m, model)
    agent.model = "a-model-with-no-price"
    assert (await agent.play([edit("a.py")])).text == "All done."
    asked = {"type": "unknown_blocker", "reason": "I am lost."}
    assert (await m.post("/r/job/mayday/v1/signals", asked)).status == 201
    assert await status(m) == "active"
    signals = await m.signals()
    recorded = {"decide", "outcome_unknown", "same_error", "require_approval", "budget_exhausted"}
    assert {signal["trigger"] for signal in signals} >= recorded
    assert all(signal["shadow"] for signal in signals)


@pytest.mark.parametrize("written", [json.dumps, repr])
async def test_a_contract_reads_a_local_result_as_json_or_a_printed_dict(mayday, model, written):
    m = await mayday("""
        defaults: {paused: {on_blocked: error}, tools: {contracts: {deploy: deployer}}}
        contracts: {deployer: {code: $.fault.code, codes: {permission: [EACCES], wait: [EBUSY]}}}
    """)
    for code, triggers in (("EBUSY", []), ("EACCES", ["decide"])):
        result = written({"done": False, "url": None, "fault": {"code": code}})
        await Played(m, model, "chat", code).play([Do("deploy", {}, result)])
        assert await fired(m, code) == triggers
