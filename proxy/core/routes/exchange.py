"""A request and its reply, and the finding and matching of values in them."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from proxy.config.contracts import Conditions, Contract, Scalar
from proxy.config.selectors import code_pattern, parse_selector, request_pattern
from proxy.core.redaction import excerpt
from proxy.core.routes.bodies import read_body
from proxy.core.routes.types import HttpReply, HttpRequest

MAX_TEXT = 200
MAX_ITEMS = 100
NO_REPLY = HttpReply(0)


class HttpExchange:
    def __init__(
        self, request: HttpRequest, reply: HttpReply = NO_REPLY, contract: Contract | None = None
    ) -> None:
        self.request = request
        self.reply = reply
        self.contract = contract
        self.succeeded = 200 <= reply.status < 300
        self.media_type = reply.headers.get("content-type", "").partition(";")[0].strip().lower()

    @classmethod
    def of_tool(
        cls, name: str, writes: bool, contract: Contract | None, text: str = ""
    ) -> "HttpExchange":
        """A tool's result reads like the body of a 200, and its name like a request line."""
        reply = HttpReply(200, body=text.encode(errors="replace"))
        exchange = cls(HttpRequest("", writes=writes), reply, contract)
        exchange.names = [name]
        return exchange

    def use_tool_result(self, text: str, structured: Any) -> None:
        """From here on, selectors refer to the tool result that the reply carried."""
        self.reply = HttpReply(self.reply.status, self.reply.headers, text.encode(errors="replace"))
        self.media_type = ""
        self.document = read_body(self.reply.body, "", True) if structured is None else structured
        vars(self).pop("codes", None)

    @cached_property
    def document(self) -> Any:
        return read_body(self.reply.body, self.media_type, self.reply.whole)

    @cached_property
    def names(self) -> list[str]:
        paths = dict.fromkeys((self.request.rest, self.request.path))
        return [f"{self.request.method} /{path.removeprefix('/')}" for path in paths]

    @cached_property
    def codes(self) -> list[list[str]]:
        """The codes at each of the contract's selectors that has any, most specific first."""
        selectors = self.contract.code if self.contract else []
        found = (self.codes_among(self.find(selector)) for selector in selectors)
        return [codes for codes in found if codes]

    def codes_among(self, values: Iterable[Any]) -> list[str]:
        texts = list(dict.fromkeys(filter(None, map(as_text, values))))[:MAX_ITEMS]
        if self.contract and self.contract.code_pattern:
            pattern = code_pattern(self.contract.code_pattern)
            matches = (pattern.search(text.encode(errors="replace").decode()) for text in texts)
            texts = [match[1] for match in matches if match and match[1]]
        return list(dict.fromkeys(one_line(text) for text in texts))

    def find(self, selector: str) -> list[Any]:
        part, name, query = parse_selector(selector)
        if query:
            return query(self.document if part == "body" else self.request.document)
        if part == "text":
            return [self.reply.body.decode(errors="replace")]
        if part == "header":
            values = self.reply.headers
        else:
            values = self.request.query if part == "request.query" else self.request.headers
        return [values[name]] if name in values else []

    def find_all(self, selectors: Iterable[str]) -> list[Any]:
        return [value for one in selectors for value in self.find(one) if is_present(value)]

    def first_text(self, selectors: Iterable[str]) -> str | None:
        texts = (as_text(value) for selector in selectors for value in self.find(selector))
        return next(filter(None, texts), None)

    def matches(self, conditions: Conditions) -> bool:
        return all(self._holds(key, wanted) for key, wanted in conditions.items())

    def _holds(self, key: str, wanted: list[Scalar]) -> bool:
        if key == "request":
            patterns = (request_pattern(str(pattern)) for pattern in wanted)
            return any(pattern.fullmatch(name) for pattern in patterns for name in self.names)
        if key == "status":
            status = self.reply.status
            return status in wanted or str(status) in wanted or f"{status // 100}xx" in wanted
        if key == "effect":
            return ("write" if self.request.writes else "read") in wanted
        found = [c for codes in self.codes for c in codes] if key == "code" else self.find(key)
        if not wanted:
            return [] in found
        found = [value for value in found if is_present(value)]
        if not found:
            return None in wanted
        return any(_matches(value, one) for value in found for one in wanted if one is not None)


def is_present(value: Any) -> bool:
    return value not in (None, "", [], {})


def as_text(value: Any) -> str:
    """A scalar as JSON spells it. Anything else has no text."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value) if isinstance(value, str | int | float) else ""


def one_line(text: str, limit: int = MAX_TEXT) -> str:
    """One line of bounded length that any encoder takes."""
    if len(text) > limit:
        return excerpt(text, limit)  # a secret that was cut in two could not be recognised later
    return " ".join(text.split()).encode(errors="replace").decode()


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _matches(value: Any, wanted: Scalar) -> bool:
    glob = as_text(wanted).lower().replace("[", "[[]").replace("?", "[?]")  # only * is special
    return fnmatchcase(as_text(value).lower(), glob)
