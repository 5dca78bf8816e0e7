"""The reviewers' listener."""

import asyncio
import re
import socket
from functools import partial
from pathlib import Path
from typing import Any, cast

from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.core.errors import BadInput
from proxy.core.problems import Refusal
from proxy.core.redaction import remember_secrets
from proxy.guard.answers import PROBES, probe
from proxy.guard.guard import Guard
from proxy.listening import Connection, drain
from proxy.review.door import Door, sign_in_page
from proxy.review.made_token import kept_token
from proxy.review.parts import ROUTES
from proxy.review.replies import (
    LARGEST_BODY,
    SAFETY_HEADERS,
    problem_response,
    refusal_for,
    response_of,
)
from proxy.review.routes import Ask, Route
from proxy.review.throttle import Throttle


class ReviewService:
    def __init__(self, guard: Guard) -> None:
        self.made_token: str | None = None
        self._guard = guard
        self._routes = [route for routes in ROUTES for route in routes]
        self._nav = {route.nav: route.path for route in self._routes if route.nav}
        self._throttle = Throttle()
        self._draining = False
        self._busy: set[asyncio.Task[Any]] = set()

    async def start(self, sock: socket.socket) -> None:
        """Raises OSError if a token has to be made and can't be kept."""
        policy = self._guard.policy
        if not policy.admin.reviewers:
            self.made_token = kept_token(policy.store)
            remember_secrets([self.made_token])
        self._last_door = Door(policy, self.made_token, self._throttle)
        runner = web.AppRunner(self._app())
        await runner.setup()
        self._server = cast(web.Server, runner.server)
        connection = partial(Connection, self._server, _refuse_unread, decompress=True)
        self._accepting = await asyncio.get_running_loop().create_server(connection, sock=sock)

    async def stop(self, seconds: float) -> None:
        """Take no more requests, and give those in flight `seconds` to finish."""
        self._accepting.close()
        self._draining = True
        await drain(self._server, self._busy, seconds)

    @property
    def _door(self) -> Door:
        if self._last_door.policy is not self._guard.policy:
            self._last_door = Door(self._guard.policy, self.made_token, self._throttle)
        return self._last_door

    def _app(self) -> web.Application:
        app = web.Application(middlewares=[self._checked], client_max_size=LARGEST_BODY)
        app.on_response_prepare.append(_add_safety_headers)
        app.add_routes([web.get(path, self._probe) for path in PROBES])
        app.router.add_post("/sign-in", self._sign_in)
        app.router.add_static("/static", Path(__file__).with_name("static"))
        for route in self._routes:
            # aiohttp's own pattern for a segment leaves out braces, which an id may have.
            path = re.sub(r"\{(\w+)\}", r"{\1:[^/]+}", route.path)
            app.add_routes([web.route(route.method, path, partial(self._serve, route))])
        return app

    @web.middleware
    async def _checked(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._busy.add(task := cast("asyncio.Task[Any]", asyncio.current_task()))
        try:
            if request.path not in PROBES:
                if self._draining:
                    raise Refusal("shutting-down", "Mayday is stopping.", retry_after=1)
                self._door.check_sender(request)
            if request.match_info.http_exception and request.path.startswith("/api/"):
                await self._door.identify(request, self._guard.clock(), is_page=False)
            return await handler(request)
        except Exception as error:
            response = problem_response(refusal_for(error))
            if isinstance(error, web.HTTPMethodNotAllowed):
                response.headers["Allow"] = error.headers["Allow"]
            if request.writer.output_size and request.transport:
                request.transport.close()  # an export that just ended would pass for a whole one
            return response
        finally:
            self._busy.discard(task)

    async def _serve(self, route: Route, request: web.Request) -> web.StreamResponse:
        try:
            access, csrf = await self._door.identify(request, self._guard.clock(), route.is_page)
        except Refusal as refusal:
            if route.is_page and refusal.kind == "unauthorized":
                return sign_in_page(request.raw_path if route.method == "GET" else "/")
            raise
        ask = Ask(request, self._guard, access, csrf, self._nav)
        try:
            return response_of(await route.handler(ask))
        except Exception as error:
            if not route.is_page:
                raise
            problem = refusal_for(error).document()
            return ask.page("problem.html", status=problem["status"], problem=problem)

    async def _sign_in(self, request: web.Request) -> web.Response:
        return await self._door.sign_in(request, self._guard.clock())

    async def _probe(self, request: web.Request) -> web.Response:
        """The inbox of a full store can still be read."""
        status, document = await probe(
            self._guard, request.path, draining=self._draining, needs_commits=False
        )
        return web.json_response(document, status=status)


def _refuse_unread(error: BadInput) -> web.Response:
    response = problem_response(refusal_for(error))
    response.headers.update(SAFETY_HEADERS)
    return response


async def _add_safety_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SAFETY_HEADERS)
    if isinstance(response, web.FileResponse):
        response.headers["Cache-Control"] = "no-cache"  # kept, and checked by its ETag
    if response.status == 401:
        response.headers["WWW-Authenticate"] = 'Bearer realm="mayday"'
