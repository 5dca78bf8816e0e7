"""`allow`, on each path that names a model, an upstream or a workflow."""

import aiohttp
import pytest

from proxy.core.allow import check_allowed, is_allowed_unverified
from proxy.core.problems import Refusal
from proxy.store.protocol import StoreUnavailable
from proxy.wire.model_names import models_named
from tests.rules.harness import World

POLICY = """
plans:
  free:
    allow: {models: ["small*"], upstreams: [openai, anthropic, gemini, crm], workflows: ["a*"]}
    workflows:
      audit: {allow: {models: [small-1, large], upstreams: [openai, billing]}}
      awry: {mode: shadow, allow: {models: null}}
tenants: {default: {plan: free}}
"""
HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 9}
CONTENTS = {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}
FREE, AUDIT = "plans.free.allow", "plans.free.workflows.audit.allow"


def refusing_rule(agent, upstream, *models):
    try:
        return agent.apply(check_allowed, models, upstream=upstream)
    except Refusal as refusal:
        return refusal.rule


@pytest.mark.parametrize(
    ("workflow", "upstream", "model", "rule"),
    [
        (None, "openai", "small-2", None),
        (None, "gemini", "models/small-2", None),
        (None, "openai", "large", f"{FREE}.models"),
        (None, "openai", "", f"{FREE}.models"),
        (None, "billing", "small", f"{FREE}.upstreams"),
        ("other", "openai", "small", f"{FREE}.workflows"),
        ("audit", "openai", "small-1", None),
        ("audit", "openai", "small-2", f"{AUDIT}.models"),
        ("audit", "crm", "small-1", f"{AUDIT}.upstreams"),
        ("audit", "openai", "large", f"{FREE}.models"),
        ("audit", "billing", "small-1", f"{FREE}.upstreams"),
        ("awry", "openai", "large", f"{FREE}.models"),
    ],
)
def test_a_workflow_only_narrows(workflow, upstream, model, rule):
    assert refusing_rule(World(POLICY).agent(workflow=workflow), upstream, model) == rule


def test_the_runs_own_workflow_counts_whatever_a_request_names():
    world = World(POLICY)
    assert refusing_rule(world.agent(workflow="audit"), "openai") is None
    for named in (None, "awry"):
        assert refusing_rule(world.agent(workflow=named), "crm") == f"{AUDIT}.upstreams"
    assert is_allowed_unverified(world.policy, "default", "openai")
    assert not is_allowed_unverified(world.policy, "default", "crm")


def test_shadow_mode_records_it_and_refuses_nothing():
    world = World("defaults: {mode: shadow, allow: {models: []}}")
    assert refusing_rule(world.agent(), "openai", "large") is None
    assert world.signal("allow").shadow and world.agent().status == "active"


@pytest.mark.parametrize(
    ("path", "query", "document", "names"),
    [
        ("/deployments/a/chat/completions", "", {"model": "b"}, ["a", "b"]),
        ("/model/a.embed-v2:0/invoke", "", {"model": "b"}, ["a.embed-v2:0", "b"]),
        ("/model/arn:aws:x:1:profile/a/count-tokens", "", None, ["arn:aws:x:1:profile/a"]),
        ("/v1/realtime/calls", "model=a", None, ["a"]),
        ("/chat/completions", "", {"model": "a", "Model": "b", "models": ["c"]}, ["a", "b", "c"]),
        ("/messages/batches", "", {"requests": [{"params": {"model": "a"}}]}, ["a"]),
        ("/responses", "", {"tools": [{"model": "a"}, {"parameters": {"model": "b"}}]}, ["a"]),
    ],
)
def test_every_model_that_a_request_names_is_found(path, query, document, names):
    assert models_named(path, query, document) == names


async def test_no_path_sends_a_model_outside_the_list(mayday, model):
    m = await mayday(POLICY)

    def requests(name):
        form = aiohttp.FormData({"model": name})
        form.add_field("file", b"x" * 5_000_000, filename="a.wav")
        yield "/openai/v1/audio/transcriptions", {"data": form}
        for path, body in {
            "/openai/v1/chat/completions": HELLO | {"model": name},
            f"/openai/deployments/{name}/chat/completions": HELLO | {"model": "small"},
            "/openai/v1/responses": {"model": name, "input": "Hello"},
            "/openai/v1/embeddings": {"model": name, "input": "Hello"},
            "/anthropic/v1/messages": HELLO | {"model": name},
            "/anthropic/v1/messages/count_tokens": HELLO | {"model": name},
            f"/gemini/v1beta/models/{name}:generateContent": CONTENTS,
            f"/gemini/v1beta/models/{name}:embedContent": {},
            f"/openai/model/{name}-embed/invoke": {"model": "small"},
        }.items():
            yield path, {"json": body}

    for path, options in requests("large"):
        got = await m.post(path, **options)
        assert (got.problem, got.json["rule"]) == ("not-allowed", f"{FREE}.models"), path
        assert f"` is outside `{FREE}.models`" in got.json["detail"]
    assert not model.requests
    for path, options in requests("small"):
        assert (await m.post(path, **options)).problem is None, path


@pytest.mark.parametrize(
    ("fallback", "sent"), [("small-2", ["small-1", "small-2"]), ("large", ["small-1"])]
)
async def test_a_fallback_model_is_checked_too(mayday, model, fallback, sent):
    rules = f"fallback_model: {fallback}, budgets: {{run: {{tokens: 1000}}, warn_at: 0.001}}"
    m = await mayday(f"defaults: {{{rules}}}{POLICY}")
    model.always("Hello.")
    for _ in range(2):
        await m.post("/r/job/openai/v1/chat/completions", HELLO | {"model": "small-1"})
    assert [one.document["model"] for one in model.requests] == sent


async def test_tools_and_workflows_outside_the_lists(mayday, tool, monkeypatch):
    upstreams = 'upstreams: {crm: {kind: http, url: "{tool}"}, billing: {kind: mcp, url: "{tool}"}}'
    m = await mayday(POLICY + upstreams)
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    assert (await m.post("/billing", ping)).json["rule"] == f"{FREE}.upstreams"
    for path in ("/r/job/crm/orders", "/r/job/mayday/run"):
        got = await m.get(path, headers={"Mayday-Workflow": "other"})
        assert (got.status, got.json["rule"]) == (403, f"{FREE}.workflows")
    assert not tool.requests
    assert (await m.get("/r/job/crm/orders")).status == 200  # the run did not keep that name
    got = await m.get("/r/job/crm/orders", headers={"Mayday-Workflow": "audit"})
    assert got.json["rule"] == f"{AUDIT}.upstreams"

    async def down(_):
        raise StoreUnavailable("It is down.")

    monkeypatch.setattr(m.guard.store, "commit", down)
    assert (await m.get("/r/job/crm/orders")).problem == "store-unavailable"
    assert len(tool.requests) == 1
