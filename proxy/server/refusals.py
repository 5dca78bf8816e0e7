"""Whatever stops a request, as a problem document."""

import json
import logging
import re

from aiohttp import web

from proxy.core.problems import Refusal
from proxy.core.recoveries import OutcomeReport
from proxy.listening.responses import refusal_of
from proxy.server.upstream import UpstreamFailed
from proxy.store.protocol import StoreUnavailable
from proxy.wire.aws import aws_error

# The store's own words name its address or path, so an agent gets only one of these.
_STORE_TROUBLE = {
    "StoreLost.*found empty": "it was found empty, and an operator must restore it",
    "StoreLost.*another store": "it is another store, and an operator must restore it",
    "StoreLost.*older than": "it is older than what was committed, and an operator must restore it",
    "StoreLost": "it is being restored",
    "wait_for_replicas|NOREPLICAS": "too few of its replicas answer",
    "disk is full|disk I/O|MISCONF": "its disk is full, or has failed",
    "maxmemory": "its memory is full",
    "read.?only": "it is read-only",
    "is locked|keep changing": "it is busy",
    "TimeoutError": "it doesn't answer",
    "ConnectionError": "it can't be reached",
}

log = logging.getLogger(__name__)


def refusal_for(error: Exception) -> Refusal:
    if isinstance(error, UpstreamFailed):
        return Refusal("upstream-failed", str(error), status=error.status, proxy_error=error.error)
    if isinstance(error, StoreUnavailable):
        log.warning("The store is unavailable. %s", str(error))  # its traceback holds the request
        said = f"{type(cause := error.__cause__ or error).__name__}: {cause}"
        known = (words for sign, words in _STORE_TROUBLE.items() if re.search(sign, said))
        error = StoreUnavailable(f"{next(known, 'the log has the cause')}.")
    return refusal_of(error)


def unanswered(failure: UpstreamFailed, report: OutcomeReport, what: str) -> Refusal:
    """For a tool's request or call, whose outcome the guard has noted."""
    fate = f"The {what} may have arrived." if failure.may_have_left else "Nothing was sent."
    return Refusal(
        "upstream-failed",
        f"{failure} {fate}",
        run_id=report.run_id,
        signal_id=report.signal_id,
        route=report.route,
        next_step=report.next_step,
        recovery=report.recovery,
        status=failure.status,
        proxy_error=failure.error,
    )


def render(refusal: Refusal, *, model: bool = False, aws: bool = False) -> web.Response:
    status, headers = refusal.status(model=model), refusal.headers()
    if status == 401:
        headers["WWW-Authenticate"] = 'Bearer realm="mayday"'
    document = refusal.document(model=model)
    body = json.dumps(aws_error(document) if aws else document).encode()
    return web.Response(status=status, headers=headers, body=body)
