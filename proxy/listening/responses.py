"""What both listeners say alike: to the probes, and of an error that either can meet."""

from proxy.core.errors import BadInput, TooLarge
from proxy.core.problems import Refusal
from proxy.core.redaction import excerpt
from proxy.guard import Guard
from proxy.store.protocol import StoreUnavailable

PROBES = ("/healthz", "/readyz")


async def probe(
    guard: Guard, path: str, *, draining: bool, needs_commits: bool = True
) -> tuple[int, dict[str, object]]:
    """A probe needs no key and takes any `Host`, so it tells nothing of the policy."""
    if path == "/healthz":
        tokens = guard.tokens
        return 200, {"status": "ok", "tokenizer": tokens.status, "tokenizer_detail": tokens.detail}
    if draining:
        return 503, {"status": "stopping"}
    try:
        await guard.store.ping()
    except StoreUnavailable:
        return 503, {"status": "store unavailable"}
    # A full store still answers reads. The heartbeat shows it, at no cost to the store.
    if needs_commits and guard.alive_until < guard.clock():
        return 503, {"status": "store takes no commits"}
    return 200, {"status": "ready"}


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
