import re

import pytest

from proxy.cli.settings import Settings
from proxy.review import sessions
from proxy.review.urls import ROUTES
from tests.review import scene
from tests.review.visits import fetch, session_of
from tests.support.mayday import TOKEN


async def test_every_route_needs_a_token(m):
    routes = ROUTES
    assert len(routes) > 20
    for route in routes:
        path = re.sub(r"\{\w+\}", "acme", route.path)
        for given in (None, "Bearer", "Bearer wrong", f"Basic {TOKEN}", f"Bearer {TOKEN}é"):
            headers = {"Authorization": given} if given else {}
            got = await fetch(m, route.method, path, headers=headers)
            assert (got.status, got.headers["WWW-Authenticate"][:6]) == (401, "Bearer"), path


async def test_the_agents_listener_has_no_review_routes(m):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    assert (await m.get("/t/acme/api/v1/signals", headers=headers)).status == 404


async def test_a_made_token_is_private_and_lasts(mayday_on_each_store, tmp_path):
    m = await mayday_on_each_store("admin: {}")
    first = m.token
    folder = "store" if m.store_url.startswith("sqlite") else ".mayday"
    file = tmp_path / folder / "reviewer-token"
    assert (file.read_text().strip(), file.stat().st_mode & 0o777) == (first, 0o600)
    await m.restart()
    assert m.token == first
    assert (await m.decide(await m.pause("job"), "ack"))["decisions"][0]["by"] == "reviewer"


async def test_a_reload_replaces_tokens_and_ends_their_sessions(mayday):
    m = await mayday("admin: {}")
    headers, _ = await session_of(m, m.token)
    m.policy_path.write_text("admin: {reviewers: {reviewer: {token: a-newer-token}}}")
    m.service.set_policy(Settings(m.policy_path).load())
    assert (await m.review("GET", "/signals")).status == 401
    assert (await fetch(m, "GET", "/", headers=headers)).status == 401
    m.token = "a-newer-token"
    assert await m.signals() == []


async def test_a_reviewer_sees_only_their_tenants(each, model):
    m = each
    ours, theirs = await m.pause("job", "acme"), await scene.stuck(m, model, "job", "globex")
    m.token = "token-for-acme-alone"
    assert await m.signals() == await m.signals(run_id="job") == [ours]
    for method, path, status in (
        ("GET", "/signals?tenant=globex", 403),
        ("GET", f"/signals/{theirs['id']}", 404),
        ("POST", f"/signals/{theirs['id']}/resume", 404),
        ("GET", "/tenants/globex/runs/job", 403),
        ("GET", "/tenants/globex/evidence/x", 403),
        ("POST", "/tenants/globex/pause", 403),
        ("POST", "/tenants/globex/runs/job/pause", 403),
    ):
        assert (await m.review(method, path)).status == status, path
    headers, _ = await session_of(m, m.token)
    for path in ("/", "/?status=resolved", "/runs", "/spend"):
        page = (await fetch(m, "GET", path, headers=headers)).body
        assert b"acme" in page and b"globex" not in page
    for path in (f"/signals/{theirs['id']}", "/tenants/globex/runs/job", "/spend?tenant=globex"):
        assert (await fetch(m, "GET", path, headers=headers)).status in (403, 404)


async def test_a_token_for_a_route_sees_only_its_signals(m, model):
    refund, stuck = await scene.gated(m, model, "refund"), await scene.stuck(m, model, "stuck")
    m.token = "token-for-billing-alone"
    assert await m.signals() == [refund]
    assert (await m.run("refund", "acme"))["status"] == "paused"
    assert (await m.review("GET", "/tenants/acme/runs/stuck")).status == 404
    assert (await m.review("POST", f"/signals/{stuck['id']}/close")).status == 404
    assert (await m.review("POST", "/tenants/acme/pause")).status == 403
    assert (await m.decide(refund, "approve"))["status"] == "resolved"


async def test_automation_never_approves_or_adds_budget(mayday, model):
    routed = "defaults:\n  routing: [{trigger: budget_warning, route: fallback_automation}]"
    m = await mayday(scene.POLICY.replace("defaults:", routed))
    gate = await scene.gated(m, model, "a", ("purge_cache", {}))
    budget = await scene.near_its_budget(m, model, "b")
    m.token = "token-for-automation"
    for path, body in (
        (f"{gate['id']}/approve", {}),
        (f"{gate['id']}/reject", {}),
        (f"{budget['id']}/resume", {"budget": {"tokens": 1}}),
    ):
        assert (await m.review("POST", f"/signals/{path}", body)).problem == "forbidden"
    await m.decide(gate, "ack")
    assert (await m.decide(gate, "close"))["status"] == "resolved"
    assert (await m.decide(budget, "resume"))["status"] == "resolved"


async def test_only_its_own_hosts_and_origins_are_served(mayday):
    m = await mayday(scene.POLICY.replace("admin:", "admin:\n  url: https://inbox.example"))

    async def status(**headers):
        return (await m.review("GET", "/signals", headers=bearer | headers)).status

    bearer = {"Authorization": f"Bearer {TOKEN}"}
    assert await status(Host="other.example") == await status(Origin="https://other.example") == 403
    assert await status(Host="inbox.example") == await status(Origin="https://inbox.example") == 200
    assert (await fetch(m, "GET", "/healthz", headers={"Host": "other.example"})).status == 200


async def test_a_cookie_alone_decides_nothing(m):
    signal = await m.pause("job", "acme")
    (headers, csrf), (_, another) = await session_of(m), await session_of(m)
    path = f"/signals/{signal['id']}/resume"
    for form in ({"note": "x"}, {"csrf": another}, {"csrf": "é"}):
        assert (await fetch(m, "POST", path, headers=headers, data=form)).status == 403
    elsewhere = headers | {"Origin": "https://other.example"}
    assert (await fetch(m, "POST", path, headers=elsewhere, data={"csrf": csrf})).status == 403
    assert (await fetch(m, "POST", f"/api/v1{path}", headers=headers)).status == 401
    assert await m.signals() == [signal]
    assert (await fetch(m, "POST", path, headers=headers, data={"csrf": csrf})).status == 303


async def test_a_session_holds_on_a_replica_until_it_ends(mayday_on_each_store):
    m, replica = await mayday_on_each_store(scene.POLICY), await mayday_on_each_store(scene.POLICY)
    signal = await m.pause("job", "acme")
    headers, csrf = await session_of(m, "token-for-acme-alone")
    path = f"/signals/{signal['id']}/ack"
    assert (await fetch(replica, "POST", path, headers=headers, data={"csrf": csrf})).status == 303
    renamed = {"Cookie": headers["Cookie"].replace("acme-team", "ops")}
    assert (await fetch(replica, "GET", "/", headers=renamed)).status == 401
    later = m.guard.clock() + sessions.LIFETIME_SECONDS + 1
    m.guard.clock = lambda: later
    assert (await fetch(m, "GET", "/", headers=headers)).status == 401


@pytest.mark.parametrize("onward", ["//other.example", "/\\other.example", "https://other.example"])
async def test_signing_in_leads_only_to_its_own_pages(m, onward):
    got = await fetch(m, "POST", "/sign-in", data={"token": TOKEN, "next": onward})
    assert got.headers["Location"] == "/"
    assert "HttpOnly" in got.headers["Set-Cookie"] and TOKEN not in got.headers["Set-Cookie"]
    assert got.headers["Content-Security-Policy"].startswith("default-src 'none'")
