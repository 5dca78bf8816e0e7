"""An HTTP tool request as the rules see it."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.config.rules import Tools
from proxy.core.effects import effect_of
from proxy.core.gates.values import UNREADABLE, values_at
from proxy.wire.http import read_request
from proxy.wire.http_bodies import BodyDigest, read_body

JSON, FORM = "application/json", "application/x-www-form-urlencoded"


def read(line="POST /a", body=b"", kind=JSON, coding="", **headers):
    method, target = line.split()
    rest, _, query = target.partition("?")
    return read_request(
        "crm",
        None,
        method=method,
        url="",
        prefix="/api",
        rest=rest,
        query=query,
        headers={name.replace("_", "-"): value for name, value in headers.items()},
        body=read_body(body, kind, coding),
    )[0]


def multipart(boundary, amount=b"5", file=b"\x89PNG"):
    body = (
        b'--B\r\nContent-Disposition: form-data; name="amount"\r\n\r\n%b\r\n'
        b'--B\r\nContent-Disposition: form-data; name="f"; filename="a.png"\r\n\r\n%b\r\n--B--\r\n'
    ) % (amount, file)
    kind = f'multipart/form-data; boundary="{boundary}"'
    return {"body": body.replace(b"--B", b"--" + boundary.encode()), "kind": kind}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (read(body=b'{"a":1,"b":"\\u00e9"}'), read(body='{ "b": "é", "a": 1.0 }'.encode())),
        (read(body=b'{"a":1}'), read(body=gzip.compress(b'{"a":1}'), coding="gzip")),
        (read(body=b'{"a":1}'), read(body=b'{"a": 1}', kind="text/plain")),
        (read("POST /a?x=1&y=a+b"), read("POST //a/?y=a%20b&x=1")),
        (read(body=b"a=1&b=2", kind=FORM), read(body=b"b=2&a=%31", kind=FORM)),
        (read(**multipart("first")), read(**multipart("second"))),
        (read(idempotency_key="1"), read(idempotency_key="2")),
    ],
)
def test_the_same_write(one, other):
    assert one.request_key == other.request_key


def test_different_writes():
    requests = [
        *map(read, ("POST /a", "PUT /a", "POST /b", "POST /a?x=1&x=2", "POST /a?x=2&x=1")),
        *map(read, ("POST /a?x=%ff", "POST /a?x=%fe")),
        *(read(body=b'{"id":%d}' % number) for number in (2**64, 2**64 + 1)),
        *(read(body=body, kind="image/png") for body in (b"\xff1", b"\xff2")),
        *(read(body=body) for body in (b"{broken", b"{broken too")),
        read(**multipart("b")),
        read(**multipart("b", file=b"\x89PNH")),
    ]
    assert len({request.request_key for request in requests}) == len(requests)


@given(st.integers(1, 40))
def test_a_large_multipart_body_is_known_without_its_boundary(size):
    def digest(boundary, size, **parts):
        given = multipart(boundary, **parts)
        hashed = BodyDigest(given["kind"])
        for at in range(0, len(given["body"]), size):
            hashed.update(given["body"][at : at + size])
        return hashed.value

    assert digest("first", size) == digest("the-second", 1000) != digest("first", size, amount=b"6")


@pytest.mark.parametrize(
    "request_",
    [
        read("POST /a?amount=9000"),
        read("POST /a?amount=9000", b'{"amount": 1}'),
        read("POST /a?amount=9000", b"[1]"),
        read("POST /a?amount=1&amount=9000"),
        read(body=b"amount=9000&amount=1", kind=FORM),
        read(body=b'{"amount": 9000}', kind=FORM),
        read(body=b'{"amount": 1, "note": "&amount=9000&"}', kind=FORM),
        read(body=b'\xef\xbb\xbf{"amount": 9000}', kind="text/plain"),
        read(body='{"amount": 9000}'.encode("utf-16")),
        read(**multipart("b", b"9000")),
    ],
)
def test_a_rule_sees_every_value_that_a_server_might_take(request_):
    assert "9000" in map(str, values_at(request_.arguments, "amount"))


def test_what_can_not_be_read_is_not_taken_for_harmless():
    assert read(body=b'{"amount": 1, "amount": 9000}').opaque
    assert read(body=b'{"amount": 9000').opaque
    assert read(body=b"x", coding="compress").opaque
    assert read(body=b"--b\r\nno end", kind="multipart/form-data; boundary=b").opaque
    xml = read(body=b"<amount>9000</amount>", kind="text/xml")
    assert values_at(xml.arguments, "amount") == [UNREADABLE]


@pytest.mark.parametrize(
    ("request_", "effect"),
    [
        (read("GET /a"), "read"),
        (read("PROPFIND /a", b"<propfind/>", "text/xml"), "read"),
        (read("GET /a", x_http_method_override="delete"), "write"),
        (read("GET /a?_method=PUT", b"text", "text/plain"), "write"),
        (read("POST /a", x_http_method_override="GET"), "write"),
        (read("POST /graphql", b"{ me }", "application/graphql"), "read"),
        (read("POST /graphql?query=mutation{pay}", b'{"query": "{ me }"}'), "write"),
        (read("GET /graphql?query=mutation{pay}", b"text", "text/plain"), "write"),
    ],
)
def test_effects(request_, effect):
    assert effect_of(request_, Tools()).effect == effect


def test_names_that_globs_match():
    assert "crm POST /refunds" in read("POST //refunds/").names
    assert read(x_http_method="DELETE").names == ("crm DELETE /a", "crm POST /a")


@pytest.mark.parametrize(
    ("path", "group"),
    [
        ("/v1/accounts/42/notes", "/v1/accounts/{id}/notes"),
        ("/v1beta/customers/cus_9aB3", "/v1beta/customers/{id}"),
        ("/oauth2/users/a@b.example", "/oauth2/users/{id}"),
        ("/v60.0/x/123e4567-e89b-12d3-a456-426614174000", "/v60.0/x/{id}"),
    ],
)
def test_ids_are_left_out_of_a_tools_name(path, group):
    assert read(f"POST {path}").tool == f"crm POST {group}"


def test_credentials_are_told_apart_from_other_fields():
    first = read(authorization="Bearer 1", idempotency_key="1").credentials
    assert first == read("POST /a?page_token=2", authorization="Bearer 1").credentials
    assert first != read(authorization="Bearer 2").credentials
    assert read("POST /a?api_key=1").credentials != read("POST /a?api_key=2").credentials


PIECES = b"--b|--|\r\n|name|filename|*|=|\"|''|{|[|]|&|%ff|\xff|1e999|0|;".split(b"|")


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(PIECES)).map(b"".join),
    st.sampled_from([JSON, FORM, "", "multipart/form-data; boundary=b", "multipart/x; boundary*="]),
)
def test_any_body_has_an_identity(noise, kind):
    for body in (noise, b"--b\r\nContent-Disposition: form-data; " + noise + b"\r\n\r\n\r\n--b--"):
        assert read(body=body, kind=kind).request_key == read(body=body, kind=kind).request_key
