"""Authentication: the Host and Origin checks, then a bearer token or a session cookie."""

import asyncio
import hmac
import re
import secrets
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web

from proxy.config.policy import Policy
from proxy.core import keys
from proxy.core.hosts import SESSION_COOKIE, HostAllowlist
from proxy.core.problems import Refusal
from proxy.core.transaction import Transaction
from proxy.guard import Guard
from proxy.review import sessions
from proxy.review.access import Access, Reviewers
from proxy.review.routes import read_form
from proxy.review.throttle import Throttle
from proxy.store.protocol import StoreUnavailable

_SAFE_METHODS = ("GET", "HEAD")
_THROTTLED_NOTE = "After several wrong tokens from this address, answers to it are slowed."
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")  # a browser reads //host and /\host as another site


class Authenticator:
    def __init__(self, guard: Guard, generated_token: str | None) -> None:
        self._guard = guard
        self._salt: bytes | None = None
        self._generated_token = generated_token
        self._throttle = Throttle()
        self._codes = sessions.SignInCodes()
        self.set_policy(guard.policy)

    def set_policy(self, policy: Policy) -> None:
        self.policy = policy
        hosts, origins = list(policy.allowed_hosts), list(policy.allowed_origins)
        if policy.admin.url:
            public = urlsplit(policy.admin.url)
            hosts.append(public.netloc)
            origins.append(f"{public.scheme}://{public.netloc}")
        self._hosts = HostAllowlist(policy.admin.listen, hosts, origins)
        self._reviewers = Reviewers(policy, self._generated_token, self._salt)

    async def load_salt(self) -> None:
        """Replicas share it through the store. Until it can be read, each has its own."""
        if self._salt is None and any(one.salt for one in self._reviewers.by_name.values()):
            with suppress(StoreUnavailable):
                self._salt = await self._guard.transact(keys.SESSION_SALT, _shared_salt)
                self.set_policy(self.policy)

    def check_host_and_origin(self, request: web.Request) -> None:
        host, origin = request.headers.get("Host"), request.headers.get("Origin")
        if fault := self._hosts.host_error(host) or self._hosts.origin_error(origin, host):
            raise Refusal("forbidden", fault)

    async def authenticate(
        self, request: web.Request, now: float, is_page: bool
    ) -> tuple[Access, str]:
        """The reviewer, and their session's CSRF token, which a form must carry: `is_stale`."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        delay = 0.0
        if scheme.lower() == "bearer" and token:
            access = self._reviewers.find_by_token(token)
            delay = await self._delay(request, access or token, now)
            if access:
                return access, ""
        session = request.cookies.get(SESSION_COOKIE, "")
        access = sessions.verify_session(session, self._reviewers, now)
        if session:  # it is signed with a token, so a forged one counts as a wrong token
            delay = await self._delay(request, access or session, now)
        # Another site can make a browser send its cookie, but can't read the CSRF token.
        if access is None or not (is_page or request.method in _SAFE_METHODS):
            detail = "Send a reviewer's token as `Authorization: Bearer …`."
            raise Refusal("unauthorized", f"{detail} {_THROTTLED_NOTE}" if delay else detail)
        return access, sessions.csrf_token(access, session)

    async def sign_in(self, request: web.Request, now: float) -> web.Response:
        form = await read_form(request)
        next_path = form["next"] if _LOCAL_PATH.fullmatch(form.get("next", "")) else "/"
        typed = _typed_in(form)
        access = self._reviewers.find_by_token(token := form.get("token", ""))
        delay = await self._delay(request, access or token, now)
        if access is None:
            slowed = _THROTTLED_NOTE if delay else ""
            return sign_in_page(next_path, typed, failed=True, slowed=slowed)
        response = self._enter(request, access, next_path, now)
        if typed:  # it is sent on without `csrf`, so it is shown again and decides nothing
            response.set_status(307)
        return response

    async def sign_in_by_link(self, request: web.Request, now: float) -> web.Response:
        """A spent link still leads to its page, which asks for a token if there is no session."""
        code, path = request.match_info["code"], request.match_info["path"]
        next_path = path if _LOCAL_PATH.fullmatch(path) else "/"
        access = self._codes.redeem(code, self._reviewers, now)
        await self._delay(request, access or code, now)
        return self._enter(request, access, next_path, now) if access else see_other(next_path)

    def _enter(self, request: web.Request, access: Access, path: str, now: float) -> web.Response:
        """A session that is there already stays, since another tab's forms are of it."""
        session = request.cookies.get(SESSION_COOKIE, "")
        if sessions.verify_session(session, self._reviewers, now) == access:
            return see_other(path)
        return _signed_in(request, access, path, now)

    async def _delay(self, request: web.Request, attempt: Access | str, now: float) -> float:
        if delay := self._throttle.delay(request.remote, attempt, now):
            await asyncio.sleep(delay)
        return delay


def _shared_salt(txn: Transaction) -> bytes:
    salt = txn.load(keys.SESSION_SALT, bytes) or secrets.token_bytes(32)
    txn.put(keys.SESSION_SALT, salt)
    return salt


def _signed_in(request: web.Request, access: Access, next_path: str, now: float) -> web.Response:
    response = see_other(next_path)
    response.set_cookie(
        SESSION_COOKIE,
        sessions.new_session(access, now),
        max_age=sessions.LIFETIME_SECONDS,
        httponly=True,
        samesite="Lax",  # a link in a notification must open the signal
        secure=request.headers.get("Origin", "").startswith("https:"),
    )
    return response


async def is_stale(request: web.Request, csrf: str) -> bool:
    """Whether this is a form that is not of the session. A bearer token has no `csrf`."""
    if not csrf or request.method in _SAFE_METHODS:
        return False
    return not hmac.compare_digest(
        (await read_form(request)).get("csrf", "").encode(), csrf.encode()
    )


async def ask_to_sign_in(request: web.Request) -> web.Response:
    """What was typed into a form goes along."""
    if request.method in _SAFE_METHODS:
        return sign_in_page(request.raw_path, {})
    is_form = request.content_type == "application/x-www-form-urlencoded"
    typed = _typed_in(await read_form(request)) if is_form else {}
    return sign_in_page(request.raw_path if typed else "/", typed)


def _typed_in(form: dict[str, str]) -> dict[str, str]:
    return {name: text for name, text in form.items() if name not in ("csrf", "next", "token")}


def sign_in_page(
    next_path: str, typed: dict[str, str], *, failed: bool = False, slowed: str = ""
) -> web.Response:
    from proxy.review.rendering import render_page

    values = {"next_path": next_path, "typed": typed, "failed": failed, "slowed": slowed}
    return render_page("sign_in.html", 401, request=None, **values)


def see_other(path: str) -> web.Response:
    return web.Response(status=303, headers={"Location": path})
