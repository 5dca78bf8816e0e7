# ruff: noqa: E501
import pytest

from proxy.core.routes import classify_transport, limit_wait, next_step

PROBLEM = {"content-type": "application/problem+json; charset=utf-8"}


@pytest.mark.parametrize(
    ("status", "get", "post", "put"),
    [
        (200, "ok", "ok", "ok"),
        (202, "wait", "inspect", "inspect"),
        (300, "repair", "decide", "decide"),
        (302, "repair", "inspect", "inspect"),
        (303, "ok", "ok", "ok"),
        (308, "repair", "repair", "repair"),
        (401, "decide", "decide", "decide"),
        (404, "repair", "repair", "repair"),
        (408, "wait", "wait", "wait"),
        (412, "inspect", "inspect", "inspect"),
        (429, "wait", "wait", "wait"),
        (451, "decide", "decide", "decide"),
        (487, "repair", "repair", "repair"),
        (501, "repair", "repair", "repair"),
        (503, "wait", "inspect", "wait"),
        (504, "wait", "inspect", "wait"),
        (599, "wait", "inspect", "wait"),
        (799, "wait", "inspect", "wait"),
    ],
)
def test_status_and_method(judge, status, get, post, put):
    assert [judge(f"{m} /x", status).route for m in ("GET", "POST", "PUT")] == [get, post, put]


def test_the_effect_counts_and_not_the_method(judge):
    assert judge("POST /search", 500, writes=False).route == "wait"
    assert judge("GET /send", 500, writes=True).route == "inspect"


@pytest.mark.parametrize(
    ("line", "status", "failure"),
    [("POST /x", 202, False), ("PUT /x", 409, False), ("GET /x", 404, False),
     ("POST /x", 404, True), ("GET /x", 500, True), ("POST /x", 422, True)],
)  # fmt: skip
def test_an_answer_is_not_a_failing_tool(judge, line, status, failure):
    assert judge(line, status).failure is failure


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "120"}, 120),
        ({"retry-after": " 1.5 "}, 1.5),
        ({"retry-after": "5, 9"}, 9),
        ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ({"retry-after": "Fri, 15 Jan 2027 08:01:00 GMT"}, 60),
        ({"retry-after": "Friday, 15-Jan-27 08:01:00 GMT"}, 60),
        ({"retry-after": "Fri Jan 15 08:01:00 2027"}, 60),
        ({"retry-after": "Sunday, 15-Jan-78 08:00:00 GMT"}, 0),
        ({"retry-after": "Thursday, 15-Jan-71 08:00:00 GMT"}, 16071 * 86400),
        ({"retry-after": "Fri, 15 Jan 2027 07:00:30 GMT", "date": "Fri, 15 Jan 2027 07:00:00 GMT"}, 30),
        ({"retry-after": "Fri, 15 Jan 2027 08:00:30 GMT", "date": "Fri, 15 Jan 2027 07:59:59 GMT"}, 30),
        ({"retry-after": "-1"}, None),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon", "ratelimit": '"a";r=0;t=7'}, 7),
        ({"retry-after": "3", "ratelimit": '"a";r=0;t=7'}, 3),
        ({"ratelimit": '"day";r=9;t=9000, "min";r=0;t=7'}, 7),
        ({"ratelimit": '"a;r=0;t=7'}, None),
        ({"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1800000045"}, 45),
        ({"x-ratelimit-remaining": "0", "x-ratelimit-reset": "2027-01-15T08:02Z"}, 120),
        ({"x-ratelimit-remaining": "8", "x-ratelimit-reset": "1800000045"}, None),
    ],
)  # fmt: skip
def test_the_stated_delay(judge, headers, seconds):
    assert judge("GET /x", 429, headers=headers).retry_after == seconds


@pytest.mark.parametrize(
    ("status", "headers", "route"),
    [
        (503, {"retry-after": "5"}, "wait"),
        (403, {"retry-after": "5"}, "wait"),
        (403, {"retry-after": "0"}, "decide"),
        (401, {"retry-after": "5"}, "decide"),
        (504, {"retry-after": "5"}, "inspect"),
        (403, {"ratelimit": '"a";r=0;t=5'}, "wait"),
        (200, {"ratelimit": '"a";r=0;t=5'}, "ok"),
        (504, {"proxy-status": "cdn; error=dns_timeout"}, "wait"),
        (502, {"proxy-status": '"cdn"; error="connection_refused"'}, "wait"),
        (502, {"proxy-status": "a; error=connection_refused, b; error=http_response_timeout"}, "inspect"),
        (502, {"proxy-status": "cdn; error=a_token_of_the_future"}, "inspect"),
        (502, {"proxy-status": "cdn; error=tls_certificate_error"}, "decide"),
        (429, {"proxy-status": "cdn; error=http_request_error"}, "wait"),
        (403, {"www-authenticate": 'Bearer error="insufficient_scope"', "retry-after": "5"}, "decide"),
        (401, {"www-authenticate": "DPoP error=use_dpop_nonce"}, "repair"),
        (401, {"www-authenticate": 'Bearer realm="error=invalid_request"'}, "decide"),
    ],
)  # fmt: skip
def test_standard_fields_on_a_write(judge, status, headers, route):
    assert judge("POST /x", status, headers=headers).route == route


def test_a_long_wait_is_for_a_person(judge):
    verdict = judge("GET /x", 429, headers={"retry-after": "3601"})
    assert limit_wait(verdict, 3600).route == "decide"
    assert limit_wait(verdict, 3601).route == "wait"


@pytest.mark.parametrize(
    ("error", "read", "write"),
    [
        ("dns_error", "wait", "wait"),
        ("connection_refused", "wait", "wait"),
        ("connection_timeout", "wait", "wait"),
        ("tls_certificate_error", "decide", "decide"),
        ("connection_terminated", "wait", "inspect"),
        ("http_response_timeout", "wait", "inspect"),
        ("never_heard_of_it", "wait", "inspect"),
    ],
)
def test_transport_failures_by_whether_the_request_left(error, read, write):
    assert [classify_transport(error, writes).route for writes in (False, True)] == [read, write]


def test_wording_never_routes(judge):
    words = {"title": "Rate limited", "detail": "Temporary. Try again in 5 seconds."}
    verdict = judge("POST /x", 403, words, PROBLEM)
    assert (verdict.route, verdict.retry_after) == ("decide", None)
    assert verdict.message == words["detail"]


def test_a_relative_type_names_another_problem_on_another_path(judge):
    own = {"codes": {"wait": ["https://api.example/a/busy"]}}
    assert judge("POST /a/x", 400, {"type": "busy"}, PROBLEM, own).route == "wait"
    other = judge("POST /b/x", 400, {"type": "busy"}, PROBLEM, own)
    assert (other.route, other.code, other.unmapped) == (
        "repair",
        "https://api.example/b/busy",
        True,
    )


def test_members_of_the_wrong_type_are_ignored(judge):
    problem = {"type": 7, "status": "429", "detail": 1, "title": "Odd", "instance": 9}
    verdict = judge("POST /x", 200, problem, PROBLEM)
    assert (verdict.route, verdict.code, verdict.operation_id) == ("inspect", None, None)
    assert verdict.message == "Odd"


def test_a_problem_in_xml(judge):
    body = """<problem xmlns="urn:ietf:rfc:7807"><status>422</status><instance>/log/7</instance>
        <errors><i><pointer>#/age</pointer></i></errors></problem>"""
    verdict = judge("POST /x", 200, body, {"content-type": "application/problem+xml"})
    assert (verdict.route, verdict.fields, verdict.operation_id) == ("repair", ["#/age"], "/log/7")


def test_xml_entities_are_not_expanded(judge):
    body = '<!DOCTYPE p [<!ENTITY s "422">]><problem><status>&s;</status></problem>'
    assert (
        judge("POST /x", 200, body, {"content-type": "application/problem+xml"}).route == "inspect"
    )


@pytest.mark.parametrize(
    "body",
    [
        {"errors": [{"field": "a.b"}]},
        {"errors": {"a.b": ["Too long."]}},
        {"invalid-params": [{"name": "a.b"}]},
        {"detail": [{"loc": ["a", "b"]}]},
    ],
)
def test_advice_names_the_fields_at_fault(judge, body):
    assert next_step(judge("POST /x", 422, body)).endswith(": a.b.")


def test_advice_for_an_accepted_write_points_at_its_monitor(judge):
    assert "Read /jobs/7" in next_step(judge("POST /x", 202, headers={"location": "/jobs/7"}))


def test_a_success_that_cannot_be_taken_at_its_word(judge):
    page, json = {"content-type": "text/html"}, {"content-type": "application/json"}
    wants_json = {"accept": "application/json"}
    assert judge("POST /x", 200, "<p>Log in", page, sent_headers=wants_json).route == "inspect"
    assert judge("POST /x", 200, "<p>Thanks", page).route == "ok"
    assert judge("POST /x", 200, '{"id": "a', json).route == "inspect"
    assert judge("POST /x", 200, '{"id": "a', json, whole=False).route == "ok"
    assert judge("POST /x", 200, {"success": False}).route == "inspect"
    assert judge("POST /x", 200, {"success": False}, sent={"success": False}).route == "ok"
    assert judge("POST /x", 200, {"error": {"code": 7}}).route == "inspect"
    assert judge("POST /x", 200, {"id": 1, "error": "A stored one."}).route == "ok"
    assert judge("POST /x", 200, {"last": {"success": False}}).route == "ok"
    assert judge("GET /x", 200, {"success": False, "errors": [{"code": 500}]}).route == "ok"
