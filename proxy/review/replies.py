"""Turning a handler's value or failure into a response."""

import json
import logging
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from pydantic import BaseModel

from proxy.core.problems import MEDIA_TYPE, Refusal
from proxy.listening.responses import refusal_of

MAX_BODY_BYTES = 1024 * 1024

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "mayday",
}

log = logging.getLogger(__name__)


def to_response(value: Any) -> web.StreamResponse:
    if isinstance(value, web.StreamResponse):
        return value
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json", by_alias=True)
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


def to_refusal(error: Exception) -> Refusal:
    match error:
        case web.HTTPRequestEntityTooLarge():
            return Refusal("too-large", f"The body is over the limit of {MAX_BODY_BYTES:,} bytes.")
        case web.HTTPMethodNotAllowed():
            allowed = ", ".join(sorted(error.allowed_methods))
            return Refusal("method-not-allowed", f"This path takes {allowed}.")
        case web.HTTPNotFound() | web.HTTPForbidden():
            return Refusal("not-found", "There is no such path. /api/v1/openapi.json lists them.")
        case HttpProcessingError() | web.RequestPayloadError() | ConnectionError():
            return Refusal("bad-request", "The body is cut short, or not in its stated encoding.")
    refusal = refusal_of(error)
    if refusal.kind == "internal-error":
        log.error("A reviewer's request failed", exc_info=error)
    return refusal


def problem_response(refusal: Refusal) -> web.Response:
    """Without the fields that are meant for an agent."""
    whole = refusal.document()
    document = {name: whole[name] for name in ("type", "title", "status", "detail")}
    document |= {name: whole[name] for name in ("run_id", "signal_id") if whole[name]}
    response = web.Response(
        status=refusal.status(), body=json.dumps(document).encode(), content_type=MEDIA_TYPE
    )
    if refusal.retry_after:
        response.headers["Retry-After"] = refusal.headers()["Retry-After"]
    return response
