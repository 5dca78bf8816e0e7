"""One reply for each shape that a shipped contract has to find its way through."""

# ruff: noqa: E501

import pytest

from proxy.config.vendors import contract_for, contract_named, shipped_names
from proxy.core.routes import contract_effect


@pytest.mark.parametrize("name", shipped_names())
def test_each_names_its_source_and_answers_for_its_hosts(name):
    contract = contract_named(name, {})
    assert contract.source
    inherited = contract_named(contract.extends, {}).hosts if contract.extends else []
    for host in set(contract.hosts) - set(inherited):
        assert contract_for(None, f"https://{host.replace('*', 'x')}", {}).name == name


def composite(*statuses):
    codes = {400: "STRING_TOO_LONG", 412: "PROCESSING_HALTED"}
    items = [
        {"referenceId": f"r{s}", "httpStatusCode": s, "body": [{"errorCode": codes.get(s)}]}
        for s in statuses
    ]
    return {"compositeResponse": items}


USER_ERROR = {"userErrors": [{"field": ["input", "title"], "message": "Blank."}]}
QUOTA = {"reason": "RATE_LIMIT_EXCEEDED", "metadata": {"quota_limit": "QueriesPerDay"}}
PARTS = "--b\r\n\r\nHTTP/1.1 200 OK\r\n\r\n--b\r\n\r\nHTTP/1.1 403 Forbidden\r\n\r\n--b--"
SSE = {"content-type": "text/event-stream"}
BULK = "POST /services/data/v61.0/composite"

# fmt: off
CASES = [
    ("openai", "POST /v1/responses", 401, {"error": {"type": "invalid_request_error"}}, "decide"),
    ("openai", "POST /v1/responses", 200, {"error": None, "status": "completed"}, "ok"),
    ("openai", "POST /v1/responses", 200, {"error": {"code": "bio_policy"}}, "decide"),
    ("openai", "GET /v1/responses/r1", 200, {"error": {"code": "bio_policy"}}, "ok"),
    ("anthropic", "POST /v1/messages", 200, {"stop_reason": "refusal"}, "decide"),
    ("gemini", "POST /v1/models/m:generateContent", 200, {"candidates": [{"finishReason": "SPII"}]}, "decide"),
    ("gemini", "POST /v1/models/m:generateContent", 200, {"candidates": [{"finishReason": "STOP"}]}, "ok"),
    ("gemini", "GET /v1/models", 400, {"error": {"status": "INVALID_ARGUMENT", "details": [{"reason": "API_KEY_INVALID"}]}}, "decide"),
    ("google", "GET /v1/a", 429, {"error": {"details": [QUOTA]}}, "decide"),
    ("google", "POST /v1/a", 503, {"error": {"status": "UNAVAILABLE"}}, "inspect"),
    ("google", "POST /v1/a", 200, {"name": "projects/p/operations/7"}, "inspect"),
    ("google", "POST /v1/a", 200, {"name": "projects/p/operations/7", "done": True}, "ok"),
    ("google", "POST /v1/d:batchWrite", 200, {"status": [{}, {"code": 6}]}, "inspect"),
    ("bedrock", "POST /model/m/converse", 200, {"stopReason": "guardrail_intervened"}, "decide"),
    ("bedrock", "POST /model/m/converse", 200, {"stopReason": "malformed_tool_use"}, "repair"),
    ("bedrock", "POST /model/m/converse", 429, {"__type": "ModelNotReadyException"}, "wait"),
    ("aws", "POST /", 400, {"__type": "a.b#ConditionalCheckFailedException"}, "inspect"),
    ("aws", "POST /", 400, "<ErrorResponse><Error><Code>Throttling</Code></Error></ErrorResponse>", "wait"),
    ("aws", "POST /", 503, "<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>", "wait"),
    ("aws", "GET /b/error.xml", 200, "<Error><Code>SlowDown</Code></Error>", "ok"),
    ("aws", "POST /b", 200, "<DeleteResult><Deleted><Key>a</Key></Deleted><Error><Key>b</Key></Error></DeleteResult>", "inspect"),
    ("aws", "POST /b", 200, "<DeleteResult><Deleted><Key>a</Key></Deleted></DeleteResult>", "ok"),
    ("aws", "POST /", 200, {"Records": [{"SequenceNumber": "1"}, {"ErrorCode": "Throttling"}]}, "inspect"),
    ("aws", "POST /", 200, {"Entries": [{"EventId": "1", "ErrorCode": None}]}, "ok"),
    ("aws", "POST /2015-03-31/functions/f/invocations", 200, {"errors": ["data"]}, "ok"),
    ("aws", "POST /", 200, {"Successful": [{"Node": "a"}], "Failed": [{"Code": "Throttling"}]}, "inspect"),
    ("aws", "POST /", 200, {"Successful": [], "Failed": [{"Id": "a", "Code": "Throttling"}]}, "wait"),
    ("aws", "POST /b?uploadId=1", 200, "<Error><Code>AccessDenied</Code></Error>", "decide"),
    ("elasticsearch", "POST /i/_update_by_query", 200, {"version_conflicts": 2, "failures": []}, "inspect"),
    ("elasticsearch", "POST /i/_update_by_query", 200, {"version_conflicts": 0, "failures": []}, "ok"),
    ("shopify", "POST /graphql.json", 200, {"data": {"a": {"userErrors": [{"field": None}, {"code": "TAKEN"}]}}}, "inspect"),
    ("github", "POST /repos/a/b/labels", 422, {"errors": [{"code": "already_exists"}]}, "inspect"),
    ("github", "GET /repos/a/b/pulls/1/merge", 404, {}, "ok"),
    ("github", "GET /repos/a/b/pulls/1", 404, {}, "repair"),
    ("github", "POST /graphql", 200, {"data": {"a": None}, "errors": [{"type": "FORBIDDEN"}]}, "decide"),
    ("stripe", "POST /v1/refunds", 400, {"error": {"code": "charge_already_refunded"}}, "inspect"),
    ("stripe", "POST /v1/charges", 402, {"error": {"type": "card_error", "code": "new"}}, "decide"),
    ("slack", "POST /api/reactions.add", 200, {"ok": False, "error": "already_reacted"}, "inspect"),
    ("slack", "POST /api/chat.update", 200, {"ok": False, "error": "message_not_found"}, "repair"),
    ("salesforce", "GET /q", 403, [{"errorCode": "REQUEST_LIMIT_EXCEEDED"}], "decide"),
    ("salesforce", "PATCH /a", 400, [{"errorCode": "UNABLE_TO_LOCK_ROW"}], "wait"),
    ("salesforce", BULK, 200, composite(201, 400), "inspect"),
    ("salesforce", BULK, 200, composite(412, 400), "repair"),
    ("salesforce", BULK, 200, composite(201, 204), "ok"),
    ("salesforce", "GET /v/jobs/ingest/7", 200, {"numberRecordsFailed": 2}, "inspect"),
    ("salesforce", "GET /v/jobs/ingest/7", 200, {"numberRecordsFailed": 0}, "ok"),
    ("hubspot", "GET /a", 429, {"errorType": "RATE_LIMIT", "policyName": "DAILY"}, "decide"),
    ("hubspot", "POST /a", 423, {}, "wait"),
    ("hubspot", "POST /crm/v3/objects/deals/batch/create", 200, {"status": "CANCELED", "results": []}, "inspect"),
    ("hubspot", "POST /crm/v3/objects/deals/batch/create", 201, {"status": "COMPLETE", "results": [{"id": "1"}]}, "ok"),
    ("zendesk", "POST /a", 200, {"job_status": {"status": "queued"}}, "inspect"),
    ("zendesk", "GET /j", 200, {"job_status": {"results": [{"id": 1}, {"error": "X"}]}}, "inspect"),
    ("zendesk", "GET /j", 200, {"job_status": {"results": [{"id": 1, "success": True}]}}, "ok"),
    ("jira", "POST /rest/api/3/issue/bulk", 201, {"issues": [{"key": "A-1"}], "errors": []}, "ok"),
    ("notion", "POST /v1/pages", 503, {"code": "service_unavailable"}, "inspect"),
    ("shopify", "POST /graphql.json", 200, {"data": {"a": USER_ERROR}}, "repair"),
    ("shopify", "POST /graphql.json", 200, {"data": {"a": USER_ERROR, "b": {"userErrors": []}}}, "inspect"),
    ("shopify", "POST /graphql.json", 200, {"data": {"a": {"userErrors": []}}}, "ok"),
    ("shopify", "POST /graphql.json", 200, {"errors": [{"extensions": {"code": "THROTTLED"}}]}, "wait"),
    ("twilio", "POST /m", 400, "<TwilioResponse><RestException><Code>21408</Code></RestException></TwilioResponse>", "decide"),
    ("twilio", "POST /m", 201, {"status": "queued", "error_code": None}, "ok"),
    ("msgraph", "POST /v1.0/$batch", 200, {"responses": [{"id": "1", "status": 429}]}, "wait"),
    ("msgraph", "PUT /f", 400, {"error": {"code": "invalidRequest", "innerError": {"code": "virusSuspicious"}}}, "decide"),
    ("kubernetes", "POST /pods", 504, {"reason": "Timeout", "details": {"retryAfterSeconds": 1}}, "inspect"),
    ("elasticsearch", "GET /i/_search", 200, {"_shards": {"total": 2, "failed": 1}}, "inspect"),
    ("elasticsearch", "GET /i/_search", 200, {"_shards": {"total": 2, "failed": 0}}, "ok"),
    ("elasticsearch", "POST /i/_doc", 429, {"error": {"type": "cluster_block_exception"}}, "decide"),
    ("elasticsearch", "POST /_bulk", 200, {"errors": True, "items": [{"index": {"status": 429, "error": {"type": "x"}}}]}, "wait"),
    ("elasticsearch", "POST /i/_rollover", 503, {"error": {"type": "master_not_discovered_exception"}}, "inspect"),
    ("elasticsearch", "GET /_cluster/health", 503, {"error": {"type": "master_not_discovered_exception"}}, "wait"),
    ("elasticsearch", "POST /i/_rollover", 429, {"error": {"type": "failed_to_commit_cluster_state_exception"}}, "inspect"),
    ("elasticsearch", "POST /i/_update_by_query", 429, {"error": {"type": "es_rejected_execution_exception"}}, "inspect"),
    ("elasticsearch", "POST /_reindex", 404, {"error": {"root_cause": [{"type": "search_context_missing_exception"}]}}, "inspect"),
    ("elasticsearch", "POST /_reindex", 429, {"error": {"type": "circuit_breaking_exception", "durability": "PERMANENT"}}, "decide"),
    ("elasticsearch", "POST /i/_doc", 429, {"error": {"type": "es_rejected_execution_exception"}}, "wait"),
    ("cloudflare", "POST /a", 524, "<html>", "inspect"),
    ("cloudflare", "GET /a", 526, "<html>", "decide"),
    ("oauth", "POST /token", 400, {"error": "slow_down"}, "wait"),
    ("oauth", "POST /access_token", 200, {"error": "access_denied"}, "decide"),
    ("acme", "POST /finalize", 403, {"type": "urn:ietf:params:acme:error:orderNotReady"}, "inspect"),
]
WITH_HEADERS = [
    ("anthropic", "POST /v1/messages", 200, SSE, 'data: {"type":"ping"}\n\ndata: {"type":"error","error":{"type":"overloaded_error"}}\n\n', "wait"),
    ("aws", "POST /a", 400, {"x-amzn-errortype": "ExpiredTokenException:http://a.example/"}, "", "decide"),
    ("google", "POST /batch/gmail/v1", 200, {"content-type": "multipart/mixed; boundary=b"}, PARTS, "inspect"),
    ("jira", "GET /search", 200, {"x-seraph-loginreason": "AUTHENTICATED_FAILED"}, "{}", "decide"),
    ("stripe", "POST /v1/a", 503, {"stripe-should-retry": "true"}, "", "inspect"),
]
TWILIO_CODES = [
    (400, "inspect", [20162, 21204, 21450, 21710]),
    (400, "decide", [20006, 20010, 21203, 21264, 21268, 21404, 21472, 21622, 30033, 30037, 60220, 60223, 60238, 60412]),
    (429, "decide", [14107, 30023, 30027, 35125, 60203, 60245, 60603, 60728, 63018]),
    (400, "wait", [63017]),
]
SLACK_CODES = [
    ("repair", ["not_found", "missing_query", "user_not_in_channel", "cannot_reply_to_message", "markdown_text_conflict", "msg_blocks_too_long"]),
    ("decide", ["invalid_token", "not_admin", "user_must_be_admin", "permission_denied", "messages_tab_disabled"]),
    ("decide", ["not_paid", "plan_upgrade_required", "free_team_not_allowed", "free_teams_cannot_edit_standalone_canvases", "team_quota_exceeded"]),
    ("decide", ["posting_to_channel_denied", "slack_connect_file_link_sharing_blocked", "slack_connect_blocked_file_type", "malware_detected"]),
]
# fmt: on


@pytest.mark.parametrize(("name", "line", "status", "body", "route"), CASES)
def test_bodies(judge, name, line, status, body, route):
    assert judge(line, status, body, contract=name).route == route


@pytest.mark.parametrize(("name", "line", "status", "headers", "body", "route"), WITH_HEADERS)
def test_headers(judge, name, line, status, headers, body, route):
    assert judge(line, status, body, headers, name).route == route


@pytest.mark.parametrize(("status", "route", "codes"), TWILIO_CODES)
def test_twilio_codes_outrank_the_status(judge, status, route, codes):
    for code in codes:
        assert judge("POST /m", status, {"code": code}, contract="twilio").route == route, code


@pytest.mark.parametrize(("route", "codes"), SLACK_CODES)
def test_slack_refusals_are_not_unknown_outcomes(judge, route, codes):
    for code in codes:
        body = {"ok": False, "error": code}
        assert judge("POST /api/chat.update", 200, body, contract="slack").route == route, code


@pytest.mark.parametrize(
    ("status", "headers", "ticket", "route"),
    [
        (503, {}, {"comment": {"body": "Done."}}, "inspect"),
        (524, {}, {"comment": {"body": "Done."}}, "inspect"),
        (500, {"retry-after": "5"}, {"comment": {"body": "Done."}}, "inspect"),
        (503, {"retry-after": "5"}, {"comment": {"body": "Done."}}, "wait"),
        (503, {}, {"status": "solved"}, "wait"),
    ],
)
def test_a_zendesk_comment_is_not_added_twice(judge, status, headers, ticket, route):
    verdict = judge("PUT /v2/tickets/1", status, "", headers, "zendesk", sent={"ticket": ticket})
    assert verdict.route == route


def test_details(judge):
    shopify = judge("POST /graphql.json", 200, {"data": {"a": USER_ERROR}}, contract="shopify")
    assert (shopify.fields, shopify.message) == (["input.title"], "Blank.")
    body = {"error": {"status": "RESOURCE_EXHAUSTED", "details": [{"retryDelay": "2.5s"}]}}
    assert judge("GET /a", 429, body, contract="google").retry_after == 2.5


@pytest.mark.parametrize(
    ("name", "line", "more", "effect"),
    [
        ("slack", "POST /api/conversations.history", {}, "read"),
        ("slack", "GET /api/chat.postMessage", {}, "write"),
        ("aws", "POST /", {"sent_headers": {"x-amz-target": "DynamoDB_20120810.Query"}}, "read"),
        ("aws", "POST /", {"sent_headers": {"x-amz-target": "DynamoDB_20120810.PutItem"}}, "write"),
        ("aws", "POST /", {"sent": {"Action": "DescribeInstances"}}, "read"),
        ("aws", "GET /", {"query": {"Action": "TerminateInstances"}}, "write"),
        ("elasticsearch", "POST /logs/_search", {}, "read"),
        ("elasticsearch", "POST /logs/_doc/_search", {}, None),
        ("jira", "POST /rest/api/3/search/id", {}, "read"),
        ("jira", "POST /rest/api/3/changelog/bulkfetch", {}, "read"),
        ("jira", "POST /rest/api/3/permissions/check", {}, "read"),
        ("jira", "POST /rest/api/3/permissions/project", {}, "read"),
        ("kubernetes", "GET /api/v1/namespaces/a/pods/b/exec", {}, "write"),
    ],
)
def test_effects(contract, sent, name, line, more, effect):
    assert contract_effect(contract(name), sent(line, **more)) == effect
