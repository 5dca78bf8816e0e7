import pytest

from proxy.config.errors import PolicyError
from proxy.config.loader import parse_policy
from proxy.wire.trace_context import baggage_members, trace_id_in

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
POLICY = """
trace_url: "https://traces.example/#/trace/{trace_id}"
defaults:
  require_approval: [{tool: crm POST /refunds}]
  workflows: {loose: {mode: shadow}}
tenants: {default: {}, acme: {}}
"""


@pytest.mark.parametrize(
    ("lines", "members"),
    [
        (["a=1, mayday.run = job%2C7 ;ttl=5 ,b"], {"mayday.run": "job,7"}),
        (["a=1", "mayday.user=a+b%40c=d"], {"mayday.user": "a+b@c=d"}),
        (["mayday.run=a,mayday.run=b"], {"mayday.run": "b"}),
        (["a=mayday.run=b;mayday.user=c,not.mayday.run=d"], {}),
    ],
)
def test_baggage_is_read_as_the_standard_writes_it(lines, members):
    assert baggage_members(lines, "mayday.") == members


@pytest.mark.parametrize(
    "bad", [None, "x", f"ff-{TRACE}-{'1' * 16}-01", f"00-{'0' * 32}-{'1' * 16}-01"]
)
def test_a_bad_traceparent_gives_no_trace(bad):
    assert trace_id_in(bad) is None


@pytest.mark.parametrize("url", ["javascript:alert('{trace_id}')", "https://traces.example/"])
def test_a_trace_url_is_a_web_link_with_a_place_for_the_id(url):
    with pytest.raises(PolicyError, match="trace_url: expected an http"):
        parse_policy(f'trace_url: "{url}"')


async def test_baggage_names_the_run_and_the_signal_links_to_the_trace(mayday, tool):
    m = await mayday(POLICY)
    baggage = "mayday.run=job,mayday.user=ann,mayday.workflow=chat,mayday.tenant=acme"
    headers = {"baggage": baggage, "traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
    await m.post("/crm/refunds", {}, headers=headers)
    signal = await m.signal()
    whose = [signal[name] for name in ("tenant_id", "run_id", "user_id", "workflow_name")]
    assert whose == ["default", "job", "ann", "chat"]
    link = f"https://traces.example/#/trace/{TRACE}"
    assert (signal["trace_id"], signal["trace_url"]) == (TRACE, link)
    token = {"Authorization": f"Bearer {m.token}"}
    async with m.http.get(f"{m.review_url}/signals/{signal['id']}", headers=token) as page:
        assert f'href="{link}"' in await page.text()

    loose = {"baggage": "mayday.run=other,mayday.workflow=loose"}
    assert (await m.post("/r/job/crm/notes", {}, headers=loose)).problem == "run-paused"
    for header in ("Mayday-Run", "x-claude-code-session-id"):
        got = await m.post("/crm/notes", {}, headers=loose | {header: "job"})
        assert got.problem == "run-paused"
    got = await m.post("/crm/notes", {}, headers={"baggage": "mayday.run=a%0Ab"})
    assert got.status == 400 and "mayday.run" in got.json["detail"]
    assert (await m.get("/crm/notes", headers=headers)).status == 200
    assert [one.headers["baggage"] for one in tool.requests] == [baggage]
