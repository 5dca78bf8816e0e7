"""How a route of the reviewers' listener is declared, and what its handler is given."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from aiohttp import web
from pydantic import BaseModel, ConfigDict, ValidationError

from proxy.core.decisions import trimmed
from proxy.core.errors import BadInput
from proxy.core.redaction import excerpt
from proxy.guard.guard import Guard
from proxy.review.access import Access

Model = TypeVar("Model", bound=BaseModel)
Handler = Callable[["Ask"], Awaitable[Any]]  # gives a response, or a value to send as JSON


class Input(BaseModel):
    """A query, form or JSON body."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True)
class Ask:
    """A request of a known reviewer. A handler raises Refusal or BadInput to refuse it."""

    request: web.Request
    guard: Guard
    access: Access
    csrf: str  # for a page's forms
    nav: Mapping[str, str]  # paths by label

    def __getitem__(self, name: str) -> str:
        """A part of the path."""
        return self.request.match_info[name]

    def query(self, model: type[Model]) -> Model:
        return parsed(model, {name: value for name, value in self.request.query.items() if value})

    async def body(self, model: type[Model]) -> Model:
        return parsed(model, (await self.request.read()).strip() or b"{}")

    async def form(self) -> dict[str, str]:
        """The fields that were filled in."""
        return await form_of(self.request)

    def page(self, template: str, *, status: int = 200, **values: Any) -> web.Response:
        from proxy.review.rendering import render_page

        return render_page(template, status, ask=self, now=self.guard.clock(), **values)


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Handler  # its docstring describes the operation
    is_page: bool = False
    nav: str | None = None
    query: type[BaseModel] | None = None
    body: type[BaseModel] | None = None
    reply: Any = None  # a pydantic model, a msgspec Struct, or the name of a view in `openapi`
    media_type: str = "application/json"
    name: str | None = None  # the operation's id, where it isn't the handler's name


class Routes:
    def __init__(self) -> None:
        self._routes: list[Route] = []

    def __iter__(self) -> Iterator[Route]:
        return iter(self._routes)

    def api(self, method: str, path: str, **described: Any) -> Callable[[Handler], Handler]:
        """Refusals are problem documents, and the OpenAPI description lists it."""

        def add(handler: Handler) -> Handler:
            self._routes.append(Route(method, path, handler, **described))
            return handler

        return add

    def page(
        self, path: str, *, method: str = "GET", nav: str | None = None
    ) -> Callable[[Handler], Handler]:
        """Refusals are pages, and a POST must carry the session's `csrf` field."""
        return self.api(method, path, is_page=True, nav=nav)


async def form_of(request: web.Request) -> dict[str, str]:
    if request.content_type != "application/x-www-form-urlencoded":
        raise BadInput("A form must be sent as application/x-www-form-urlencoded.")
    try:
        fields = await request.post()
    except (ValueError, LookupError):
        raise BadInput("The form is not UTF-8 text.") from None
    typed = {name: trimmed(str(value).replace("\r\n", "\n")) for name, value in fields.items()}
    return {name: text for name, text in typed.items() if text}


def parsed(model: type[Model], given: bytes | Mapping[str, Any]) -> Model:
    """JSON must have the right types. A query or form has only text, which is converted."""
    try:
        if isinstance(given, bytes):
            return model.model_validate_json(given.removeprefix(b"\xef\xbb\xbf"), strict=True)
        return model.model_validate(given)
    except ValidationError as error:
        faults = [_fault(model, fault) for fault in error.errors()[:5]]
        raise BadInput(excerpt(" ".join(faults), 500)) from None


def _fault(model: type[BaseModel], fault: Mapping[str, Any]) -> str:
    place = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
        known = ", ".join(field.alias or name for name, field in model.model_fields.items())
        return f"`{excerpt(place, 60)}` is not known here. These are: {known}."
    return f"{f'`{place}`' if place else 'The body'}: {fault['msg']}."
