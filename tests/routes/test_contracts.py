import re
from pathlib import Path

import pytest
from pydantic import ValidationError
from ruamel.yaml import YAML

from proxy.config.contracts import Contract
from proxy.config.policy import Policy
from proxy.config.vendors import contract_for, contract_named
from proxy.core.routes import (
    HttpReply,
    HttpRequest,
    classify_result,
    contract_effect,
    contract_tool_effect,
    idempotency_key,
    lookup_for,
    next_step,
    read_lookup,
)

SHOP = {
    "reads": ["POST /{kind}/search", "list_*"],
    "writes": ["GET /send", "list_and_purge"],
    "idempotency_key": "request.header.Idempotency-Key",
    "failed_when": {"$.ok": False},
    "code": ["$.error", "header.X-Error"],
    "codes": {"wait": ["busy", 17], "money": "quota_*", "repair": "bad"},
    "operation_id": "$.operation",
    "batches": [
        {
            "when": "POST /bulk",
            "failed": "$.items[?@.error]",
            "completed": "$.items[?!@.error].id",
            "code": "$.error",
        }
    ],
}


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"code": "$.a[?"}, "is not a JSONPath"),
        ({"code": "error.code"}, "is not a place"),
        ({"codes": {"retry": ["a"]}}, "'retry' is not a route"),
        ({"codes": {"wait": ["a"], "repair": ["A"]}}, "under both"),
        ({"code_pattern": "("}, "not a regular expression"),
        ({"code_pattern": "a"}, "exactly one"),
        ({"extends": "strype"}, "stripe"),
        ({"rules": [{"when": {"status": 404}, "route": "fine"}]}, "'ok', 'repair'"),
        ({"rules": [{"when": {"status": "40x"}, "route": "ok"}]}, "404 or 4xx"),
        ({"rules": [{"when": {}, "route": "ok"}]}, "at least one"),
        ({"reads": [{"status": 200}]}, "before the request is sent"),
        ({"idempotency_key": "header.Key"}, "stands in the request"),
        ({"lookups": [{"request": "POST /a", "get": "/a/{id}"}]}, "neither"),
        ({"lookups": [{"request": "POST /a", "get": "/../b"}]}, "stay below"),
        ({"lookups": [{"request": "POST /a", "get": "/%2e%2E/b"}]}, "stay below"),
        ({"lookups": [{"request": "POST /a", "get": "/a?b=1"}]}, "answers 200 either way"),
    ],
)
def test_a_bad_contract_says_what_is_wrong(written, message):
    with pytest.raises(ValidationError, match=message):
        Contract.model_validate(written)


def test_codes(judge):
    assert judge("POST /a", 400, {"error": 17}, contract=SHOP).route == "wait"
    assert judge("POST /a", 500, "", {"x-error": "BUSY"}, SHOP).route == "wait"
    verdict = judge("POST /a", 200, {"ok": False, "error": "quota_day", "operation": 9}, None, SHOP)
    assert (verdict.cause, verdict.response_class) == ("money", "own:quota_day")
    assert verdict.operation_id == "9"
    assert judge("GET /a", 200, {"ok": True, "error": "busy"}, contract=SHOP).route == "ok"


def test_an_unknown_code_goes_by_status_and_is_marked(judge):
    verdict = judge("POST /a", 400, {"error": "rate_limited"}, contract=SHOP)
    assert (verdict.route, verdict.code, verdict.unmapped) == ("repair", "rate_limited", True)
    inside = judge("POST /a", 200, {"ok": False, "error": "new"}, contract=SHOP)
    assert (inside.route, inside.unmapped) == ("inspect", True)


def test_a_batch(judge):
    def bulk(*items):
        return judge("POST /bulk", 200, {"items": items}, contract=SHOP)

    assert bulk({"id": "a"}).route == "ok"
    partial = bulk({"id": "a"}, {"id": "b", "error": "busy"})
    assert (partial.route, partial.completed_items) == ("inspect", ["a"])
    assert "including a." in next_step(partial)
    assert bulk({"error": "busy"}, {"error": 429}).route == "wait"
    assert bulk({"error": "busy"}, {"error": "bad"}).route == "repair"
    assert bulk({"error": "busy"}, {"error": "new"}).route == "inspect"
    assert len(bulk({"error": "bad"}, *({"id": n} for n in range(500))).completed_items) == 100


def test_a_batch_that_was_cut_is_not_taken_for_a_success(judge):
    verdict = judge("POST /bulk", 200, '{"items": [{"id": "a"}, {"i', contract=SHOP, whole=False)
    assert (verdict.route, verdict.completed_items) == ("inspect", ["a"])


def test_a_key_counts_only_where_it_is_honoured(judge, contract, sent):
    key = {"idempotency-key": "k1"}
    assert judge("POST /a", 502, sent_headers=key).route == "inspect"
    assert judge("POST /a", 502, contract=SHOP).route == "inspect"
    verdict = judge("POST /a", 502, contract=SHOP, sent_headers=key)
    assert (verdict.route, verdict.same_key_only) == ("wait", True)
    assert not judge("POST /a", 429, contract=SHOP, sent_headers=key).same_key_only
    assert idempotency_key(contract(SHOP), sent("POST /a", sent_headers=key)) == "k1"
    assert idempotency_key(contract("github"), sent("POST /a", sent_headers=key)) is None


def test_effects(contract, sent):
    shop = contract(SHOP)
    lines = ["POST /orders/search", "POST /orders/7/search", "GET /send", "GET /orders"]
    assert [contract_effect(shop, sent(line)) for line in lines] == ["read", None, "write", None]
    assert contract_effect(shop, HttpRequest("GET", path="/v2/send", rest="/send")) == "write"
    tools = ["list_orders", "list_and_purge", "other"]
    assert [contract_tool_effect(shop, tool) for tool in tools] == ["read", "write", None]


def test_extending_a_shipped_contract(judge):
    own = {"extends": "slack", "codes": {"decide": ["is_archived", "no_t*"]}}

    def route(code, contract=own):
        return judge("POST /api/a", 200, {"ok": False, "error": code}, contract=contract).route

    assert [route(c) for c in ("is_archived", "no_text", "ratelimited")] == ["decide"] * 2 + [
        "wait"
    ]
    assert route("is_archived", "slack") == "inspect"


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://API.stripe.com./v1", "stripe"),
        ("https://generativelanguage.googleapis.com", "gemini"),
        ("https://storage.googleapis.com", "google"),
        ("https://a1.gr7.eu-west-1.eks.amazonaws.com:443", "kubernetes"),
        ("https://api.stripe.com.example", None),
        ("https://example.com/api.stripe.com", None),
    ],
)
def test_a_host_picks_its_contract(url, name):
    assert getattr(contract_for(None, url, {}), "name", None) == name


def test_the_users_own_contract_comes_first():
    own = {"stripe": Contract(source=["mine"]), "crm": Contract(hosts=["*.crm.example"])}
    assert contract_for(None, "https://api.stripe.com", own).source == ["mine"]
    assert contract_for(None, "https://eu.crm.example", own).name == "crm"
    assert contract_for("slack", "https://api.stripe.com", own).name == "slack"
    assert contract_named("../policy", {}) is None


LOOKUPS = {
    "lookups": [
        {"request": "POST /orders", "get": "/orders/{request.body.ref}"},
        {"request": "DELETE /orders/{id}", "get": "/orders/{id}"},
        {
            "request": "POST /orders/{id}/refunds",
            "get": "/refunds?order={id}&key={request.header.X-Key}",
            "present": {"$.data": "*"},
            "absent": {"$.data": []},
        },
    ]
}


@pytest.mark.parametrize(
    ("ref", "target"),
    [
        ("a b/é?x=#%", "/orders/a%20b%2F%C3%A9%3Fx%3D%23%25"),
        (7, "/orders/7"),
        ("..", None),
        ("a/../../admin", None),
        ("..\\admin", None),
        ("", None),
        ("a\r\nb", None),
        ("\ud800", None),
        ({"a": 1}, None),
    ],
)
def test_a_lookups_values_stay_values(contract, sent, ref, target):
    lookup = lookup_for(contract(LOOKUPS), sent("POST /orders", {"ref": ref}))
    assert (lookup and lookup.target) == target


@pytest.mark.parametrize(
    ("line", "reply", "found"),
    [
        ("POST /orders", HttpReply(200), "present"),
        ("POST /orders", HttpReply(404), "absent"),
        ("POST /orders", HttpReply(500), "unknown"),
        ("DELETE /orders/7", HttpReply(404), "present"),
        ("DELETE /orders/7", HttpReply(200), "absent"),
        ("POST /orders/7/refunds", HttpReply(200, {}, b'{"data": [{"id": 1}]}'), "present"),
        ("POST /orders/7/refunds", HttpReply(200, {}, b'{"data": []}'), "absent"),
        ("POST /orders/7/refunds", HttpReply(200, {}, b'{"data": [', False), "unknown"),
        ("POST /orders/7/refunds", HttpReply(200, {}, b'{"ok": false}'), "unknown"),
        ("POST /orders/7/refunds", HttpReply(503, {}, b'{"data": []}'), "unknown"),
    ],
)
def test_reading_a_lookup(contract, sent, line, reply, found):
    lookup = lookup_for(contract(LOOKUPS), sent(line, {"ref": "a"}, {"x-key": "k"}))
    assert read_lookup(lookup, reply) == found


def test_the_documented_examples_load():
    page = (Path(__file__).parents[2] / "docs" / "contracts.md").read_text("utf-8")
    whole, lookups, local = map(YAML(typ="safe").load, re.findall(r"```yaml\n(.*?)```", page, re.S))
    assert Policy.model_validate(whole).contracts["shop"].category_of("missing_sku") == "repair"
    assert Contract.model_validate(lookups).lookups[0].absent == {"$.data": []}
    deployer = Policy.model_validate(local).contracts["deployer"]
    assert classify_result("Error EBUSY: later", True, deployer).route == "wait"
