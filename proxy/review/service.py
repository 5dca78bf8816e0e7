"""The reviewers' listener."""

import asyncio
import re
import socket
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.core.errors import BadInput
from proxy.core.problems import Refusal
from proxy.core.redaction import remember_secrets
from proxy.guard import Guard
from proxy.listening.connection import Connection, cut_off_stalled, drain, follow_response
from proxy.listening.responses import PROBES, probe
from proxy.listening.stalls import CHECK_SECONDS
from proxy.review.access import Access
from proxy.review.auth import Authenticator, ask_to_sign_in, is_stale, see_other, sign_in_page
from proxy.review.generated_token import load_or_generate_token
from proxy.review.notify.dead_letters import count_undelivered
from proxy.review.replies import (
    MAX_BODY_BYTES,
    SECURITY_HEADERS,
    problem_response,
    to_refusal,
    to_response,
)
from proxy.review.routes import ReviewerRequest, Route, read_form
from proxy.review.urls import ROUTES

_STALE_FORM = "The form is of an earlier sign-in. Check it, and send it again."
_PAGE_PATH = re.compile(r"/(?!api/|static/)\w[!-~]*")


class ReviewService:
    def __init__(self, guard: Guard) -> None:
        self.generated_token: str | None = None
        self._guard = guard
        self._draining = False
        self._in_flight: set[asyncio.Task[Any]] = set()

    async def start(self, sock: socket.socket) -> None:
        """Raises OSError if a token has to be generated and can't be saved."""
        policy = self._guard.policy
        if not policy.admin.reviewers:
            self.generated_token = load_or_generate_token(policy.store)
            remember_secrets([self.generated_token])
        self._auth = Authenticator(self._guard, self.generated_token)
        runner = web.AppRunner(self._app())
        await runner.setup()
        self._server = cast(web.Server, runner.server)
        connection = partial(Connection, self._server, _malformed_request_response, decompress=True)
        self._listener = await asyncio.get_running_loop().create_server(connection, sock=sock)
        self._guard.tasks.every(CHECK_SECONDS, partial(cut_off_stalled, self._server))

    async def stop(self, seconds: float) -> None:
        """Take no more requests, and give those in flight `seconds` to finish."""
        self._listener.close()
        self._draining = True
        await drain(self._server, self._in_flight, seconds)

    def _app(self) -> web.Application:
        app = web.Application(middlewares=[self._middleware], client_max_size=MAX_BODY_BYTES)
        app.on_response_prepare.append(_add_security_headers)
        app.add_routes([web.get(path, self._probe) for path in PROBES])
        app.router.add_post("/sign-in", self._sign_in)
        app.router.add_get("/sign-in/{code}{path:/.*}", self._sign_in_by_link, allow_head=False)
        app.router.add_get("/sign-in", _sign_in_form)
        app.router.add_static("/static", Path(__file__).with_name("static"))
        for route in ROUTES:
            # aiohttp's own pattern for a segment leaves out braces, which an id may have.
            path = re.sub(r"\{(\w+)\}", r"{\1:[^/]+}", route.path)
            app.add_routes([web.route(route.method, path, partial(self._serve, route))])
        return app

    @web.middleware
    async def _middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._in_flight.add(task := cast("asyncio.Task[Any]", asyncio.current_task()))
        follow_response(request)
        try:
            if self._auth.policy is not self._guard.policy:
                self._auth.set_policy(self._guard.policy)
            if request.path not in PROBES:
                if self._draining:
                    raise Refusal("shutting-down", "Mayday is stopping.", retry_after=1)
                self._auth.check_host_and_origin(request)
                await self._auth.load_salt()
            if request.match_info.http_exception and request.path.startswith("/api/"):
                await self._auth.authenticate(request, self._guard.clock(), is_page=False)
            return await handler(request)
        except Exception as error:
            if path := _page_meant(request, error):
                return see_other(path)
            refusal = to_refusal(error)
            response = _problem_page(refusal) if _is_browser(request) else problem_response(refusal)
            if isinstance(error, web.HTTPMethodNotAllowed):
                response.headers["Allow"] = error.headers["Allow"]
            if request.writer.output_size and request.transport:
                request.transport.close()  # or a truncated export would look complete
            return response
        finally:
            self._in_flight.discard(task)

    async def _serve(self, route: Route, request: web.Request) -> web.StreamResponse:
        try:
            access, csrf = await self._auth.authenticate(
                request, self._guard.clock(), route.is_page
            )
        except Refusal as refusal:
            if route.is_page and refusal.kind == "unauthorized":
                return await ask_to_sign_in(request)
            raise
        req = ReviewerRequest(request, self._guard, access, csrf, _menu(access), route.is_page)
        if not route.is_page:  # a session may only read the API
            return to_response(await route.handler(req))
        try:
            failures = await self._guard.reload_failures()
            req = replace(req, reload_failures=failures, undelivered=await count_undelivered(req))
            if not await is_stale(request, csrf):
                return to_response(await route.handler(req))
            if route.refill is None:
                raise Refusal("forbidden", f"Nothing was done. {_STALE_FORM}")
            return await route.refill(req, _STALE_FORM)
        except Exception as error:
            problem, typed = to_refusal(error).document(), {}
            if request.method == "POST":
                with suppress(Exception):  # the form itself may be what is wrong
                    typed = await read_form(request)
            return req.page("problem.html", status=problem["status"], problem=problem, typed=typed)

    async def _sign_in(self, request: web.Request) -> web.Response:
        return await self._auth.sign_in(request, self._guard.clock())

    async def _sign_in_by_link(self, request: web.Request) -> web.Response:
        return await self._auth.sign_in_by_link(request, self._guard.clock())

    async def _probe(self, request: web.Request) -> web.Response:
        """A store that refuses writes counts as ready, since the inbox can still be read."""
        return await probe(self._guard, request.path, draining=self._draining, needs_commits=False)


def _menu(access: Access) -> dict[str, str]:
    pages = (route for route in ROUTES if access.routes is None or not route.all_routes)
    return {route.nav: route.path for route in pages if route.nav}


async def _sign_in_form(request: web.Request) -> web.Response:
    page = sign_in_page("/", {})
    page.set_status(200)
    return page


def _is_browser(request: web.Request) -> bool:
    return "text/html" in request.headers.get("Accept", "")


def _page_meant(request: web.Request, error: Exception) -> str | None:
    """For a trailing slash, and for a form's address that is loaded again from the address bar."""
    path, question, query = request.raw_path.partition("?")
    if request.method != "GET" or not _PAGE_PATH.fullmatch(path):
        return None
    if isinstance(error, web.HTTPNotFound) and path.endswith("/"):
        return f"{path.rstrip('/')}{question}{query}"
    if isinstance(error, web.HTTPMethodNotAllowed):
        return path.rpartition("/")[0] or "/"
    return None


def _problem_page(refusal: Refusal) -> web.Response:
    from proxy.review.rendering import render_page

    problem = refusal.document()
    return render_page("problem.html", problem["status"], request=None, problem=problem, typed={})


def _malformed_request_response(error: BadInput) -> web.Response:
    response = problem_response(to_refusal(error))
    response.headers.update(SECURITY_HEADERS)
    return response


async def _add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SECURITY_HEADERS)
    if isinstance(response, web.FileResponse):
        response.headers["Cache-Control"] = "no-cache"  # kept, and checked by its ETag
    if response.status == 401:
        response.headers["WWW-Authenticate"] = 'Bearer realm="mayday"'
