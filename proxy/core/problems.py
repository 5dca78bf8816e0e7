"""A refusal, and the RFC 9457 problem document that an agent reads."""

from math import ceil
from typing import Any, NamedTuple

from proxy.core.call import Call
from proxy.core.routes import Route

MEDIA_TYPE = "application/problem+json"
URN = "urn:mayday:"

_STOPPED = "I can't go on with this task."
_TROUBLE = "Something went wrong on my side, and I couldn't finish this step."


class Kind(NamedTuple):
    title: str
    status: int
    model_status: int  # clients take a 403 from a model for a bad key, and retry a 409
    route: Route
    next_step: str
    safe_message: str = _TROUBLE


_FIX = "Correct the request. Sent unchanged, it will fail again."
_LATER = "Wait a few seconds, then send the request again unchanged."
# In place of _LATER, where a refusal has another route than its kind's `wait`.
_INSTEAD = {
    "decide": "Do not retry. Ask a person how to go on.",
    "inspect": "Do not send it again yet. Read the target to see what happened.",
    "repair": _FIX,
}

KINDS = {
    "run-paused": Kind(
        "Run paused", 403, 402, "decide",
        "Do not retry. Reads still work. A reviewer can resume this run.",
    ),
    "run-closed": Kind(
        "Run closed", 403, 402, "decide", "Do not retry. This run has ended.", _STOPPED
    ),
    "approval-required": Kind(
        "Approval required", 403, 402, "decide",
        "Do not retry or work around it. Once a reviewer approves it, send the same call again.",
    ),
    "call-rejected": Kind(
        "Call rejected", 403, 402, "decide",
        "Do not send this call again. Follow the reviewer's note, if there is one.",
        "A person looked at this step and decided against it.",
    ),
    "call-edited": Kind(
        "Call approved with other arguments", 403, 402, "repair",
        "Send the call again with `approved_arguments`.",
    ),
    "budget-exhausted": Kind(
        "Budget exhausted", 403, 402, "decide",
        "Do not retry. A reviewer can resume this run with more budget.", _STOPPED,
    ),
    "outcome-unknown": Kind(
        "Outcome unknown", 409, 402, "inspect",
        "Do not send it again yet. Read the target to see whether it was applied. "
        "Only a read that succeeds counts: if the target isn't found, read its parent.",
        "I am checking whether my last step went through.",
    ),
    "too-early": Kind("Too early", 429, 429, "wait", _LATER),
    "upstream-failed": Kind("Upstream failed", 502, 502, "wait", _LATER),
    "store-unavailable": Kind("Store unavailable", 503, 503, "wait", _LATER),
    "shutting-down": Kind("Shutting down", 503, 503, "wait", _LATER),
    "unknown-price": Kind(
        "Unknown price", 403, 402, "decide", "Do not retry. Ask a person to change the policy."
    ),
    "not-allowed": Kind(
        "Not allowed", 403, 402, "decide",
        "Do not retry. Use what the policy allows, or ask a person to change it.",
    ),
    "unjudged": Kind(
        "Generation can't be judged", 403, 402, "decide",
        "Do not retry. Ask a person to change the policy.",
    ),
    "too-many-signals": Kind(
        "Too many open signals", 403, 402, "decide",
        "Do not retry. A reviewer must resolve some signals first.",
    ),
    "bad-request": Kind("Bad request", 400, 400, "repair", _FIX),
    "unauthorized": Kind("Unauthorized", 401, 401, "decide", "Ask a person for a working key."),
    "forbidden": Kind("Forbidden", 403, 403, "decide", "Do not retry. Ask a person for access."),
    "not-found": Kind("Not found", 404, 404, "repair", _FIX),
    "method-not-allowed": Kind("Method not allowed", 405, 405, "repair", _FIX),
    "conflict": Kind("Conflict", 409, 409, "inspect", "Read the current state, and decide again."),
    "too-large": Kind("Too large", 413, 413, "repair", _FIX),
    "upgrade-required": Kind("WebSocket is not served", 426, 426, "repair", "Use plain HTTP."),
    "internal-error": Kind("Internal error", 500, 500, "decide", "Tell whoever runs Mayday."),
}  # fmt: skip

_RETRIED = ("too-early", "shutting-down")


class Refusal(Exception):
    """Mayday's own answer in place of an upstream's. `detail` must be redacted already."""

    is_noted = False  # on its run's timeline
    is_unlisted_write = False  # its signal stops it, and has it in no `blocked_calls`

    def __init__(
        self,
        kind: str,
        detail: str,
        *,
        run_id: str | None = None,
        signal_id: str | None = None,
        route: Route | None = None,
        next_step: str | None = None,
        safe_message: str | None = None,
        recovery: dict[str, Any] | None = None,
        retry_after: float | None = None,
        status: int | None = None,
        proxy_error: str | None = None,  # an RFC 9209 token
        resumable: bool = False,  # a decision on `signal_id` may let the call go on
        call: Call | None = None,  # that a reviewer rejected or edited
        tell: str | None = None,  # the reviewer's words for the model
        approved_arguments: Any = None,
        rule: str | None = None,  # its place in the policy
    ) -> None:
        super().__init__(detail)
        usual = KINDS[kind]
        self.kind = kind
        self.detail = detail
        self.run_id = run_id
        self.signal_id = signal_id
        self.route = route or usual.route
        self.next_step = next_step or usual.next_step
        if self.next_step == _LATER:
            self.next_step = _INSTEAD.get(self.route, _LATER)
        self.safe_message = safe_message or usual.safe_message
        self.recovery = recovery
        self.retry_after = retry_after
        self.proxy_error = proxy_error
        self.resumable = resumable
        self.call = call
        self.tell = tell
        self.approved_arguments = approved_arguments
        self.rule = rule
        self._status = status

    @property
    def retryable(self) -> bool:
        return self.kind in _RETRIED

    def status(self, *, model: bool = False) -> int:
        usual = KINDS[self.kind]
        return self._status or (usual.model_status if model else usual.status)

    def document(self, *, model: bool = False) -> dict[str, Any]:
        code = self.kind.replace("-", "_")
        document: dict[str, Any] = {
            "type": URN + self.kind,
            "title": KINDS[self.kind].title,
            "status": self.status(model=model),
            "detail": self.detail,
            "route": self.route,
            "run_id": self.run_id,
            "signal_id": self.signal_id,
            "next_step": self.next_step,
            "safe_user_message": self.safe_message,
            "error": {"message": self._message(), "type": code, "code": code},
        }
        if self.approved_arguments is not None:
            document["approved_arguments"] = self.approved_arguments
        if self.rule is not None:
            document["rule"] = self.rule
        if self.recovery is not None:
            document["recovery"] = self.recovery
        if self.retry_after is not None:
            document["retry_after"] = self._seconds()
        return document

    def headers(self) -> dict[str, str]:
        denied = "http_request_denied" if self.status() < 500 else "proxy_internal_response"
        headers = {
            "Content-Type": MEDIA_TYPE,
            "Proxy-Status": f"mayday; error={self.proxy_error or denied}",
            "x-should-retry": "true" if self.retryable else "false",
            **mayday_headers(self.run_id, self.route, self.signal_id),
        }
        if self.retry_after is not None:
            headers["Retry-After"] = str(self._seconds())
        return headers

    def _seconds(self) -> int:
        return max(1, ceil(self.retry_after or 0))

    def _message(self) -> str:
        """All that most SDKs show, so it says which run it is and how to go on."""
        message = f"Mayday: {self.detail} {self.next_step}"
        if self.signal_id and self.kind not in ("call-rejected", "call-edited"):
            return f"{message} (Run {self.run_id}. To decide: `mayday show {self.signal_id}`.)"
        return f"{message} (Run {self.run_id}.)" if self.run_id else message


def mayday_headers(
    run_id: str | None, route: str | None = None, signal_id: str | None = None
) -> dict[str, str]:
    headers = {"Mayday-Run": run_id} if run_id else {}
    if route:
        headers["Mayday-Route"] = route
    if signal_id:
        headers["Mayday-Signal"] = signal_id
    return headers
