"""Which header fields cross the gateway (RFC 9110, section 7.6)."""

from multidict import CIMultiDict, CIMultiDictProxy, istr

from proxy.config.policy import Upstream
from proxy.core.hosts import SESSION_COOKIE
from proxy.core.problems import Refusal

VIA = "1.1 mayday"

_HOP_BY_HOP = frozenset(
    (
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    )
)
# The client sets these anew for the upstream, and the listener has answered `Expect`.
_NOT_SENT_ON = _HOP_BY_HOP | {"host", "content-length", "expect"}
_AUTHORIZATION = istr("Authorization")
_AWS_SIGNATURE = ("Authorization", "X-Amz-Date", "X-Amz-Security-Token", "X-Amz-Content-SHA256")
_CONNECTION, _COOKIE, _VIA = istr("Connection"), istr("Cookie"), istr("Via")


def request_headers(given: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    fields = _end_to_end(given, _NOT_SENT_ON)
    # A browser sends a host's cookies to all its ports, so a reviewer's session can arrive here.
    if _COOKIE in fields and any(SESSION_COOKIE in line for line in fields.getall(_COOKIE)):
        cookies = (one.strip() for line in fields.popall(_COOKIE) for one in line.split(";"))
        if others := [one for one in cookies if not one.startswith(f"{SESSION_COOKIE}=")]:
            fields[_COOKIE] = "; ".join(others)
    return fields


def add_upstream_headers(fields: CIMultiDict[str], name: str, upstream: Upstream) -> None:
    """The policy's credential takes the place of all of a client's AWS signature."""
    if upstream.sign or fields.get(_AUTHORIZATION, "").startswith("AWS4-"):
        if upstream.sign or _AUTHORIZATION in CIMultiDict(upstream.headers):
            for field in _AWS_SIGNATURE:
                fields.popall(field, None)
        elif upstream.kind == "model":
            raise Refusal(
                "forbidden",
                "The request's AWS signature names Mayday's address, so it can't pass through. "
                f"Give `upstreams.{name}` `sign: {{aws: {{region: REGION}}}}` in the policy, or "
                "send a Bedrock API key.",
                next_step="Do not retry. Ask a person to change the policy.",
            )
    fields.update(upstream.headers)


def reply_headers(given: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return _end_to_end(given, _HOP_BY_HOP)


def drop_body_headers(fields: CIMultiDict[str]) -> None:
    """They no longer hold once a body has been changed."""
    for name in ("Content-Encoding", "Content-Digest", "Content-MD5", "Repr-Digest", "ETag"):
        fields.popall(name, None)


def flatten_headers(fields: CIMultiDict[str] | CIMultiDictProxy[str]) -> dict[str, str]:
    """As the classifier takes them: lower-case names, and repeats joined."""
    flat: dict[str, str] = {}
    for name, value in fields.items():
        name = name.lower()
        flat[name] = f"{flat[name]}, {value}" if name in flat else value
    return flat


def _end_to_end(given: CIMultiDictProxy[str], dropped: frozenset[str]) -> CIMultiDict[str]:
    """`Mayday-*` goes neither way: an upstream can't read a key or pass itself off as Mayday."""
    fields = given.copy()
    for name in given:
        if (lower := name.lower()) in dropped or lower.startswith("mayday-"):
            fields.popall(name, None)
    for value in given.getall(_CONNECTION, ()):
        for name in value.split(","):
            fields.popall(name.strip(), None)
    fields.add(_VIA, VIA)
    return fields
