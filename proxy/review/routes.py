"""How a route of the reviewers' listener is declared, and what its handler is given."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from pydantic import BaseModel, ConfigDict

from proxy.core.decisions import trimmed
from proxy.core.errors import BadInput
from proxy.core.reload_failure import ReloadFailure
from proxy.core.validation import Model, validate
from proxy.guard import Guard
from proxy.review.access import Access
from proxy.review.edit_fields import EDIT_PREFIX

# It gives a response, or a value to send as JSON.
Handler = Callable[["ReviewerRequest"], Awaitable[Any]]
Decorator = Callable[[Handler], Handler]


class Input(BaseModel):
    """A query, form or JSON body."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True)
class ReviewerRequest:
    """An authenticated request. A handler raises Refusal or BadInput to refuse it."""

    http: web.Request
    guard: Guard
    access: Access
    csrf: str  # for a page's forms
    nav: Mapping[str, str]  # paths by label
    is_page: bool = False
    undelivered: int = 0  # notifications, for the menu
    reload_failures: Sequence[ReloadFailure] = ()  # for a page

    def __getitem__(self, name: str) -> str:
        """A path parameter."""
        return self.http.match_info[name]

    def query(self, model: type[Model]) -> Model:
        """Links from chat and mail gain parameters, so a page ignores those it doesn't know."""
        given = {name: value for name, value in self.http.query.items() if value}
        known = given.keys() & model.model_fields.keys() if self.is_page else given
        return validate(model, {name: given[name] for name in known})

    async def body(self, model: type[Model]) -> Model:
        return validate(model, (await self.http.read()).strip() or b"{}")

    def page(self, template: str, *, status: int = 200, **values: Any) -> web.Response:
        from proxy.review.rendering import render_page

        return render_page(template, status, request=self, now=self.guard.clock(), **values)


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Handler  # its docstring describes the operation
    is_page: bool = False
    nav: str | None = None
    all_routes: bool = False  # the menu has it only for reviewers who have no limit of routes
    # Shows its form again, as it was sent, with a problem. It decides nothing.
    refill: Callable[[ReviewerRequest, str], Awaitable[web.Response]] | None = None
    query: type[BaseModel] | None = None
    body: type[BaseModel] | None = None
    reply: Any = None  # a pydantic model, a msgspec Struct, or the name of a view in `openapi`
    media_type: str = "application/json"
    name: str | None = None  # the operation's id, where it isn't the handler's name


class Routes(list[Route]):
    def api(self, method: str, path: str, **options: Any) -> Decorator:
        """Refusals are problem documents, and the OpenAPI description lists it."""

        def add(handler: Handler) -> Handler:
            self.append(Route(method, path, handler, **options))
            return handler

        return add

    def page(self, path: str, *, method: str = "GET", **options: Any) -> Decorator:
        """Refusals are pages, and a POST must carry the session's `csrf` field."""
        return self.api(method, path, is_page=True, **options)


async def read_form(request: web.Request) -> dict[str, str]:
    """The fields that were filled in. A call's arguments are as typed, even if empty."""
    if request.content_type != "application/x-www-form-urlencoded":
        raise BadInput("A form must be sent as application/x-www-form-urlencoded.")
    try:
        fields = await request.post()
    except (ValueError, LookupError):
        raise BadInput("The form is not UTF-8 text.") from None
    typed = {name: str(value).replace("\r\n", "\n") for name, value in fields.items()}
    edits = {name: text for name, text in typed.items() if name.startswith(EDIT_PREFIX)}
    return {name: trimmed(text) for name, text in typed.items() if text.strip()} | edits
