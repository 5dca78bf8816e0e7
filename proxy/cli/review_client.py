"""How commands reach the reviewers' API. A failure ends the command with its cause."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote, urlencode, urlsplit

import typer

from proxy.cli.common import fail, load

if TYPE_CHECKING:
    from proxy.config.policy import Policy

_TIMEOUT_SECONDS = 60
_MAX_PAGE_SIZE = 1000
_CHUNK_BYTES = 64 * 1024

UrlOption = Annotated[
    str | None,
    typer.Option(
        "--url",
        envvar="MAYDAY_REVIEW_URL",
        metavar="URL",
        help="The reviewers' listener. Without it: the policy's admin.listen.",
    ),
]
TokenOption = Annotated[
    str | None,
    typer.Option(
        "--token",
        envvar="MAYDAY_TOKEN",
        metavar="TOKEN",
        help="A reviewer's token. Without it: the policy's, or the one that serve made.",
    ),
]


class NoToken(Exception):
    pass


class ReviewClient:
    """With `local`, a request that no server is there for goes to that policy's SQLite file."""

    def __init__(self, url: str, token: str, local: Policy | None = None) -> None:
        self.url = url.rstrip("/")
        self._token = token
        self._local = local

    def get(self, path: str, **query: Any) -> Any:
        return self.request("GET", path, **query)

    def get_all(self, path: str, most: int, **query: Any) -> tuple[list[Any], bool]:
        """The items of as many pages as it takes, and whether there are more."""
        found: list[Any] = []
        while len(found) < most and query.get("cursor", "first"):
            page = self.get(path, **query, limit=min(most - len(found), _MAX_PAGE_SIZE))
            found += page["items"]
            query["cursor"] = page["next"]
        return found, bool(query["cursor"])

    def request(
        self, method: str, path: str, body: dict[str, Any] | None = None, /, **query: Any
    ) -> Any:
        """Fields and parameters that are None are left out."""
        reply = b"".join(self.stream(method, path, body, query))
        try:
            return json.loads(reply or b"null")
        except ValueError:
            fail(f"{self.url} did not answer in JSON. Is it Mayday's listener for reviewers?")

    def stream(
        self, method: str, path: str, body: dict[str, Any] | None, query: dict[str, Any]
    ) -> Iterator[bytes]:
        from http.client import HTTPException
        from urllib import request as web

        from proxy.config.addresses import is_loopback

        # Without urllib's redirect handler, which would take the token along.
        opener = web.OpenerDirector()
        opener.add_handler(web.HTTPHandler())
        opener.add_handler(web.HTTPSHandler())
        if not is_loopback(urlsplit(self.url).hostname or ""):
            opener.add_handler(web.ProxyHandler())
        parameters = urlencode(_without_none(query), errors="replace")
        http_request = web.Request(
            f"{self.url}{path}{'?' if parameters else ''}{parameters}",
            None if body is None else json.dumps(_without_none(body)).encode(),
            {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"},
            method=method,
        )
        try:
            with opener.open(http_request, timeout=_TIMEOUT_SECONDS) as reply:
                if reply.status >= 300:
                    fail(self._error_message(reply.status, reply.read(_CHUNK_BYTES)))
                yield from iter(lambda: reply.read(_CHUNK_BYTES), b"")
        except (OSError, HTTPException, UnicodeError) as error:
            cause = getattr(error, "reason", error)
            if self._local and isinstance(cause, ConnectionRefusedError):  # so nothing was sent
                from proxy.cli.local_store import has_store_file, local_review_url

                if has_store_file(self._local.store):
                    with local_review_url(self._local, path) as url:
                        yield from ReviewClient(url, self._token).stream(method, path, body, query)
                    return
            fail(
                f"Can't reach Mayday at {self.url}: {getattr(cause, 'strerror', None) or cause}. "
                "Start it with `mayday serve`, or give its reviewers' address with --url."
            )

    def _error_message(self, status: int, body: bytes) -> str:
        try:
            problem = json.loads(body)
            detail, is_for_agents = str(problem["detail"]), "next_step" in problem
        except (ValueError, LookupError, TypeError):
            return f"{self.url} answered {status}. Is it Mayday's listener for reviewers?"
        if is_for_agents:
            return f"{self.url} is Mayday's listener for agents. Give the one for reviewers."
        if status == 401:
            return f"{self.url} doesn't know this token. Give one with --token or MAYDAY_TOKEN."
        return detail


def connect(url: str | None, token: str | None, policy_path: Path | None = None) -> ReviewClient:
    from proxy.config.addresses import checked_upstream_url
    from proxy.config.urls import local_url

    local = None
    if not (url and token):
        policy = load(policy_path, "With both --url and --token, this command needs no policy.")
        local = None if url else policy
        try:
            url, token = url or local_url(policy.admin.listen), token or default_token(policy)
        except NoToken as error:
            fail(str(error))
    url, token = url if "://" in url else f"http://{url}", token.strip()
    try:
        checked_upstream_url(url)
    except ValueError:
        fail("--url must be like http://127.0.0.1:8788, with no user name or password.")
    if not token.isprintable():
        fail("A token can't hold a line break or another control character.")
    as_sent = token.encode().decode("latin-1")  # which http.client sends as it is
    return ReviewClient(url, as_sent, local)


def quote_segment(name: str) -> str:
    """A name as one part of a path."""
    return quote(name, safe="", errors="replace")


def default_token(policy: Policy) -> str:
    from proxy.config.access_keys import HASHED
    from proxy.review.generated_token import token_path

    if reviewers := list(policy.admin.reviewers.values()):
        unlimited = [one for one in reviewers if one.tenants is None and one.routes is None]
        # The audit log names whoever the token belongs to, so it must not be a guess.
        if len(candidates := unlimited or reviewers) > 1:
            raise NoToken(
                "The policy has several reviewers. Give your token with --token or MAYDAY_TOKEN."
            )
        if candidates[0].token.startswith(HASHED):
            raise NoToken(
                "The policy has only the token's hash. Give yours with --token or MAYDAY_TOKEN."
            )
        return candidates[0].token
    path = token_path(policy.store)
    try:
        return path.read_text(errors="replace")
    except OSError as error:
        raise NoToken(
            f"Can't read the token in {path}: {error.strerror}. Run this where `mayday serve` "
            "runs, or give the token that it printed with --token or MAYDAY_TOKEN."
        ) from None


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
