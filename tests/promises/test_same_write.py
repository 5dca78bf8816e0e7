"""A lost write is known again under a new idempotency key, or in other words."""

import asyncio
import json

import pytest

from tests.support.tool import Answer

POLICY = """
upstreams:
  pay: {kind: http, url: "{tool}", contract: pay}
  till: {kind: mcp, url: "{tool}/mcp", contract: pay}
contracts:
  pay: {contract}
"""
RUN = {"Mayday-Run": "r1"}
PLACES = "{idempotency_key: [request.body.payment.ref, request.query.attempt]}"
IDENTITY = "{identity: [order_id, amount]}"
PAY = "mutation($input: Pay!) { pay(input: $input) { id } }"


def as_json(body, query=""):
    return {"path": f"/pay/payments{query}", "json": body}


def as_form(**fields):
    return {"path": "/pay/payments", "data": fields}


def as_graphql(query, **variables):
    return {"path": "/pay/graphql", "json": {"query": query, "variables": variables}}


def as_mcp(**arguments):
    params = {"name": "create_payment", "arguments": arguments}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    return {"path": "/till", "json": call}


@pytest.fixture
def sent_after_loss(mayday, tool):
    """How many of the two writes reach the tool, when the answer to the first is lost."""

    async def send(first, second, contract="{}"):
        m = await mayday(POLICY, contract=contract)
        tool.answers("*", Answer(drop="after"))
        await m.post(**first, headers=RUN)
        assert len(tool.ledger) == 1
        again = await m.post(**second, headers=RUN)
        assert len(tool.ledger) == 2 or b"outcome-unknown" in again.body
        return len(tool.ledger)

    return send


KEYED = {
    "json": lambda key, n: as_json({"idempotency_key": key, "amount": n}),
    "camel case": lambda key, n: as_json({"idempotencyKey": key, "amount": n}),
    "as a header is spelt": lambda key, n: as_json({"X-Idempotency-Key": key, "amount": n}),
    "aws": lambda key, n: as_json({"ClientRequestToken": key, "amount": n}),
    "nested": lambda key, n: as_json({"batch": [{"IDEMPOTENCE_KEY": key, "amount": n}]}),
    "query": lambda key, n: as_json({"amount": n}, f"?ClientToken={key}"),
    "form": lambda key, n: as_form(**{"payment[idempotency_key]": key, "amount": str(n)}),
    "json in a field": lambda key, n: as_form(request=json.dumps({"idempotency_key": key, "n": n})),
    "variables": lambda key, n: as_graphql(PAY, input={"clientMutationId": key, "amount": n}),
    "inline": lambda key, n: as_graphql(f'mutation {{ pay(idempotencyKey: "{key}", n: {n}) }}'),
    "directive": lambda key, n: as_graphql(
        "mutation($k: String!, $n: Int) { pay(n: $n) @idempotent(key: $k) }", k=key, n=n
    ),
    "contract's body": lambda key, n: as_json({"payment": {"ref": key}, "ref": n}),
    "contract's query": lambda key, n: as_json({"attempt": n}, f"?attempt={key}"),
    "mcp": lambda key, n: as_mcp(request={"idempotency_key": key, "amount": n}),
    "contract's mcp": lambda key, n: as_mcp(payment={"ref": key, "amount": n}),
}


@pytest.mark.parametrize("write", KEYED.values(), ids=KEYED)
async def test_a_new_key_makes_no_new_write(sent_after_loss, write):
    assert await sent_after_loss(write("k1", 5), write("k2", 5), PLACES) == 1


@pytest.mark.parametrize("write", KEYED.values(), ids=KEYED)
async def test_another_amount_does(sent_after_loss, write):
    assert await sent_after_loss(write("k1", 5), write("k2", 6), PLACES) == 2


async def test_nor_does_adding_a_key(sent_after_loss):
    assert await sent_after_loss(as_json({"amount": 5}), KEYED["json"]("k1", 5)) == 1


@pytest.mark.parametrize("name", ["request_id", "original_idempotency_key", "key", "token"])
async def test_a_field_that_may_name_the_target_counts(sent_after_loss, name):
    assert await sent_after_loss(as_mcp(**{name: "a"}), as_mcp(**{name: "b"})) == 2


async def test_the_same_key_passes_where_it_is_honoured(sent_after_loss):
    write = KEYED["contract's body"]("k1", 5)
    assert await sent_after_loss(write, write, PLACES) == 2


async def test_the_same_key_is_refused_where_nothing_says_it_is_honoured(sent_after_loss):
    write = KEYED["json"]("k1", 5)
    assert await sent_after_loss(write, write) == 1


WORDED = {
    "json": lambda **given: as_json(given),
    "nested": lambda **given: as_json({"payment": given}),
    "form": as_form,
    "query": lambda order_id, **given: as_json(given, f"?order_id={order_id}"),
    "graphql": lambda order_id, **given: as_graphql(PAY, input={"orderId": order_id, **given}),
    "mcp": as_mcp,
}


@pytest.mark.parametrize("write", WORDED.values(), ids=WORDED)
@pytest.mark.parametrize(("amount", "sent"), [(5, 1), ("5", 1), (6, 2)])
async def test_only_the_contracts_identity_counts(sent_after_loss, write, amount, sent):
    first = write(order_id="o1", amount=5, note="For the lamp")
    second = write(order_id="o1", amount=amount, memo="Trying again")
    assert await sent_after_loss(first, second, IDENTITY) == sent


@pytest.mark.parametrize("missing", [{}, {"order_id": None}, {"order_id": ""}])
@pytest.mark.parametrize(("to", "sent"), [("ann", 1), ("bob", 2)])
async def test_every_argument_counts_where_one_is_missing(sent_after_loss, missing, to, sent):
    first = as_json({"amount": 5, "to": "ann", "idempotency_key": "k1", **missing})
    second = as_json({"amount": 5, "to": to, "idempotency_key": "k2", **missing})
    assert await sent_after_loss(first, second, IDENTITY) == sent


OPERATIONS = {
    "graphql": lambda verb: as_graphql(
        PAY.replace("pay", verb), input={"order_id": 1, "amount": 5}
    ),
    "action": lambda verb: as_form(Action=verb, order_id="1", amount="5"),
    "mcp": lambda verb: as_mcp(method=verb, request={"order_id": 1, "amount": 5}),
    "account": lambda name: as_json({"order_id": 1, "amount": 5}, f"?account_id={name}"),
}


@pytest.mark.parametrize("write", OPERATIONS.values(), ids=OPERATIONS)
async def test_an_identity_does_not_merge_two_operations(sent_after_loss, write):
    assert await sent_after_loss(write("pay"), write("refund"), IDENTITY) == 2


async def test_a_reworded_retry_gets_the_answer_that_it_missed(mayday, tool):
    m = await mayday(POLICY, contract=IDENTITY)
    answered = asyncio.Event()
    tool.answers("*", Answer(201, {"id": "p1"}, after=answered))
    payment = {"order_id": "o1", "amount": 5}
    call = asyncio.create_task(m.post(**as_json(payment), headers=RUN))
    await tool.asked()
    call.cancel()
    await asyncio.wait([call])
    await m.get("/healthz")  # by its answer, Mayday has heard the hang-up
    answered.set()
    await m.stop(30)  # which waits for the write to end
    await m.start()

    again = await m.post(**as_json(payment | {"note": "Again"}), headers=RUN)

    assert (again.json, again.headers["Mayday-Replayed"]) == ({"id": "p1"}, "true")
    assert len(tool.ledger) == 1


async def test_rewording_does_not_cut_a_wait_short(mayday, tool):
    m = await mayday(POLICY, contract=IDENTITY)
    tool.answers("*", Answer(429, headers={"Retry-After": "600"}))
    await m.post(**as_json({"order_id": "o1", "amount": 5}), headers=RUN)

    again = await m.post(**as_json({"order_id": "o1", "amount": 5, "note": "Now"}), headers=RUN)

    assert again.problem == "too-early"


async def test_a_repaired_write_passes(mayday, tool):
    m = await mayday(POLICY, contract=IDENTITY)
    tool.answers("*", 422)
    for currency, status in (("dollars", 422), ("USD", 200)):
        write = as_json({"order_id": "o1", "amount": 5, "currency": currency})
        assert (await m.post(**write, headers=RUN)).status == status
