"""What both listeners say alike: to the probes, and of an error that either can meet."""

from aiohttp import web

from proxy.core.errors import BadInput, TooLarge
from proxy.core.problems import Refusal
from proxy.core.redaction import excerpt
from proxy.guard import Guard
from proxy.store.protocol import StoreUnavailable

PROBES = ("/healthz", "/readyz")


async def probe(
    guard: Guard, path: str, *, draining: bool, needs_commits: bool = True
) -> web.Response:
    """A probe needs no key and takes any `Host`, so it names no tenant or reviewer."""
    if path == "/healthz":
        tokenizer = {"tokenizer": guard.tokens.status, "tokenizer_detail": guard.tokens.detail}
        failure = guard.reload_failure
        reload = {"reload_error": failure.public_cause} if failure else {}
        return web.json_response({"status": "ok", **tokenizer, **reload})
    if draining:
        return web.json_response({"status": "stopping"}, status=503)
    try:
        await guard.store.ping()
    except StoreUnavailable:
        return web.json_response({"status": "store unavailable"}, status=503)
    # A full store still answers reads. The heartbeat shows it, at no cost to the store.
    if needs_commits and guard.alive_until < guard.clock():
        return web.json_response({"status": "store takes no commits"}, status=503)
    return web.json_response({"status": "ready"})


def refusal_of(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case TooLarge():
            return Refusal("too-large", excerpt(str(error), 500))
        case BadInput():
            return Refusal("bad-request", excerpt(str(error), 500))
        case StoreUnavailable():
            detail = excerpt(f"Mayday's store is unavailable: {error}", 500)
            return Refusal("store-unavailable", detail, retry_after=1)
    return Refusal("internal-error", "Mayday failed on this request. Its log has the cause.")
