"""The classifier's inputs and its result."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

Route = Literal["ok", "repair", "inspect", "decide", "wait"]
Cause = Literal["credentials", "permission", "money", "policy"]


class HttpRequest(Struct):
    method: str
    url: str = ""  # the upstream's full URL, the base of a relative problem type
    path: str = ""  # decoded, as the vendor sees it
    rest: str = ""  # decoded, below the upstream's url
    query: Mapping[str, str] = {}
    headers: Mapping[str, str] = {}  # lower-case names
    document: Any = None  # the parsed JSON or form body
    writes: bool = True  # False for reads and for model generation


class HttpReply(Struct):
    status: int
    headers: Mapping[str, str] = {}  # lower-case names; repeats joined by ", "
    body: bytes = b""  # decoded
    whole: bool = True  # False if the body was cut


class Outcome(Struct):
    route: Route
    why: str
    response_class: str  # short and stable: `http_429`, `stripe:card_declined`
    code: str | None = None
    unmapped: bool = False  # the contract doesn't know the code
    failure: bool = False  # counts toward the triggers for a failing tool
    timeout: bool = False
    outage: bool = False  # the upstream itself is down or overloaded
    cause: Cause | None = None
    retry_after: float | None = None  # seconds from now
    operation_id: str | None = None
    location: str | None = None
    unsent: bool = False  # the request never left
    pending: bool = False  # accepted, so not being there yet shows nothing
    partial: bool = False  # some of a batch was or may have been done, named or not
    completed_items: list[str] = []
    fields: list[str] = []  # those at fault
    message: str = ""  # the API's own words: evidence, never a ground for the route
    # A `wait` for a write that may have been applied. Only its Idempotency-Key makes a repeat
    # safe, so the same write under another key must still be refused.
    same_key_only: bool = False
