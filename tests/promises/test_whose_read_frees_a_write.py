"""Promise 2: a read frees only its own run's repeat, and only where the writer's rules allow."""

import pytest

from tests.mcp.scripted import call, problem, result
from tests.support.tool import Answer

ORDER = {"reference": "A-1", "amount": 5}
LOST = Answer(drop="after")
POLICY = """
upstreams:
  crm: {kind: http, url: "{tool}"}
  erp: {kind: http, url: "{tool}"}
  shop: {kind: mcp, url: "{tool}"}
  desk: {kind: mcp, url: "{tool}"}
  books:
    kind: http
    url: "{tool}"
    contract: {lookups: [{request: POST /orders, get: "/orders/{request.body.reference}"}]}
defaults:
  workflows:
    strict: {inspect: {release: reviewer}}
    trial: {mode: shadow}
"""
STRICT = {"Mayday-Workflow": "strict"}


@pytest.fixture
async def m(mayday_on_each_store):
    return await mayday_on_each_store(POLICY)


async def order(m, run, upstream="crm", headers=None):
    """200 if it was sent and worked, 409 if it was refused as a blind repeat."""
    prefix = f"/r/{run}" if run else ""
    return (await m.post(f"{prefix}/{upstream}/orders", ORDER, headers=headers)).status


async def endings(m, run):
    return [one["end_condition"] for one in (await m.run(run))["recoveries"]]


@pytest.mark.parametrize("path", ["/orders", "/orders/98765", "/"])
async def test_another_run_s_read_frees_nothing(m, tool, path):
    tool.answers("*", LOST)
    await order(m, "writer")
    assert (await m.get(f"/r/other/crm{path}")).status == 200
    assert [await order(m, run) for run in ("writer", "third", None)] == [409] * 3
    await m.get(f"/r/writer/crm{path}")
    assert await order(m, "writer") == 200


async def test_the_writer_s_read_frees_no_other_run(m, tool):
    tool.answers("*", LOST)
    await order(m, "writer")
    await m.get("/r/writer/crm/orders")
    assert [await order(m, run) for run in ("other", "writer")] == [409, 200]


async def test_a_run_that_looked_and_repeated_leaves_the_others_blocked(m, tool):
    tool.answers("*", LOST)
    await order(m, "writer")
    await m.get("/r/other/crm/orders")
    got = [await order(m, run) for run in ("other", "other", "writer", "third")]
    assert got == [200, 200, 409, 409]


async def test_the_block_ends_once_each_writer_has_looked_and_repeated(m, tool):
    tool.answers("POST /orders", LOST, LOST)
    await order(m, "first")
    await m.get("/r/second/crm/orders")
    assert await order(m, "second") == 502
    assert await order(m, "second") == 409  # its read came before this attempt
    for run, others_get in (("second", 409), ("first", 200)):
        await m.get(f"/r/{run}/crm/orders")
        assert [await order(m, one) for one in (run, f"after-{run}")] == [200, others_get]


async def test_a_repeat_in_shadow_mode_frees_no_other_run(m, tool):
    tool.answers("*", LOST)
    await order(m, "writer")
    assert await order(m, "watcher", headers={"Mayday-Workflow": "trial"}) == 200
    assert await order(m, "writer") == 409


async def test_a_read_counts_on_another_replica_and_after_many_more(m, mayday, tool):
    tool.answers("*", LOST)
    await order(m, "writer")
    await (await mayday(POLICY)).get("/r/writer/crm/orders/1")
    for number in range(100):
        tool.answers("*", Answer(body={"customer": number}))
        await m.get(f"/r/writer/crm/customers/{number}")
    assert await order(m, "writer") == 200


@pytest.mark.parametrize("request_", ["GET /erp/orders", "OPTIONS /crm/orders"])
async def test_a_read_that_cannot_show_the_write_frees_nothing(m, tool, request_):
    tool.answers("*", LOST, LOST)
    await order(m, "writer")
    await order(m, "writer", "erp")
    method, path = request_.split()
    assert (await m.request(method, f"/r/writer{path}")).status == 200
    assert await order(m, "writer") == 409


async def test_on_the_shared_run_a_read_frees_only_its_own_user(m, tool):
    ann, bob = ({"Mayday-User": name} for name in ("ann", "bob"))
    tool.answers("*", LOST)
    await order(m, None, headers=ann)
    await m.get("/crm/orders", headers=bob)
    await m.get("/crm/orders")
    assert await order(m, None, headers=ann) == 409
    await m.get("/crm/orders", headers=ann)
    assert await order(m, None, headers=ann) == 200


@pytest.mark.parametrize(
    ("writer", "reader", "frees"),
    [
        ("/r/one/shop", "/r/one/shop", True),
        ("/r/one/shop", "/r/two/shop", False),
        ("/r/one/shop", "/shop", False),
        ("/r/one/shop", "/r/one/desk", False),
        ("/shop", "/shop", True),
        ("/shop", "/r/two/shop", False),
        ("/shop", "/desk", False),
    ],
)
async def test_which_mcp_reads_free_a_call(m, tool, writer, reader, frees):
    tool.answers("*", LOST, LOST)
    tool.always("*", Answer(body=result()))
    await m.post(writer, call("send_mail"))
    await m.post("/r/elsewhere/desk", call("send_mail"))
    assert (await m.post(reader, call("list_mail"))).json == result()
    again = (await m.post(writer, call("send_mail"))).json
    assert again == result() if frees else problem(again) == "outcome-unknown"


@pytest.mark.parametrize("writer", ["writer", None], ids=["a run", "the shared run"])
@pytest.mark.parametrize("upstream", ["crm", "books"], ids=["a read", "a lookup"])
@pytest.mark.parametrize(
    ("wrote", "repeats", "status"), [(STRICT, {}, 409), ({}, STRICT, 409), ({}, {}, 200)]
)
async def test_the_stricter_of_writer_and_repeater_decides(
    m, tool, writer, upstream, wrote, repeats, status
):
    tool.answers("*", LOST)
    tool.always("GET /orders/A-1", 404)
    await order(m, writer, upstream, wrote)
    await m.get(f"/r/repeater/{upstream}/orders", headers=repeats)
    assert await order(m, "repeater", upstream, repeats) == status
    if status == 409:
        await m.decide(await m.signal("outcome_unknown"), "approve")
        assert await order(m, "repeater", upstream, repeats) == 200


async def test_the_writer_s_rules_outlast_the_process_that_sent_it(mayday, tool):
    m = await mayday(POLICY, process=True)

    async def die(_):
        await m.kill()
        return LOST

    tool.answers("*", die)
    with pytest.raises(Exception, match=r"disconnected|reset"):
        await order(m, None, headers=STRICT)
    await m.start()
    await m.get("/r/repeater/crm/orders")
    assert await order(m, "repeater") == 409


async def test_neither_a_read_nor_the_repeat_verifies_the_first_attempt(m, tool):
    tool.answers("*", LOST)
    await order(m, "writer")
    await m.get("/r/writer/crm/orders")
    assert await endings(m, "writer") == ["open"]
    assert await order(m, "writer") == 200
    assert await endings(m, "writer") == ["stopped"]


async def test_a_lookup_verifies_it(m, tool):
    tool.answers("*", LOST)
    await order(m, "writer", "books")
    assert await endings(m, "writer") == ["verified_complete"]


async def test_a_query_does_not_verify_a_failed_mutation_at_the_same_path(m, tool):
    tool.answers("*", 400)
    await m.post("/r/job/crm/graphql", {"query": "mutation { pay(cents: -1) { id } }"})
    await m.post("/r/job/crm/graphql", {"query": "query { orders { id } }"})
    assert await endings(m, "job") == ["open"]
    await m.post("/r/job/crm/graphql", {"query": "mutation { pay(cents: 1) { id } }"})
    assert await endings(m, "job") == ["verified_complete"]


async def test_another_write_does_not_verify_one_that_was_lost_under_a_key(mayday, tool):
    m = await mayday("""
        upstreams:
          crm: {kind: http, url: "{tool}", contract: {idempotency_key: request.header.x-once}}
    """)
    tool.answers("*", Answer(502, commits=True))
    for cents, ended in ((1, "open"), (2, "open"), (1, "verified_complete")):
        await m.post("/r/job/crm/charges", {"cents": cents}, headers={"X-Once": f"key-{cents}"})
        assert await endings(m, "job") == [ended]
