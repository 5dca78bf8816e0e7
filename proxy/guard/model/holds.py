"""What stops a paused run's model call before it is sent, and which try of a held one counts."""

from proxy.core.redaction import excerpt
from proxy.core.runs import latest
from proxy.guard.visit import Visit
from proxy.wire.types import ModelRequest

_HOLDS_KEPT = 16
_REMEMBERED_SECONDS = 60


def check_pause(visit: Visit, request: ModelRequest) -> None:
    entry, most = visit.pauses[0], visit.rules.paused.model_calls
    if tools := request.provider_writes:
        cause = f"the provider itself would run {excerpt(', '.join(tools), 200)}, which can write"
    elif visit.run.began_in_pause:
        cause = "this run began during that pause"
    elif visit.allowance().model_calls >= most:
        cause = f"the run has had the {most} model calls of a pause"
    else:
        return
    detail = f"The model call was not sent: {entry.reason}, and {cause}."
    step = "Do not retry. A reviewer can resume this run."
    raise visit.refusal("run-paused", detail, entry.id, next_step=step, liftable=True)


def begin_hold(visit: Visit, request_digest: str, turn_id: str) -> None:
    run = visit.run
    run.stop_clock(visit.now)
    holds = run.holds | {request_digest: (turn_id, visit.now)}
    run.holds = dict(latest([*holds.items()], _HOLDS_KEPT))


def take_turn(
    visit: Visit, request_digest: str, turn_id: str, *, is_held: bool, is_new: bool
) -> None:
    """A held call gives way to a retry of the same request, so only one of them is answered."""
    run = visit.run
    holder = run.holds.get(request_digest)
    if holder and holder[0] != turn_id:
        if is_held:
            detail = "The same request was sent again, and takes the place of this one."
            raise visit.refusal("conflict", detail, next_step="Use the newer request's reply.")
        if is_new:
            run.holds[request_digest] = (turn_id, visit.now)
    if not run.open and not visit.pauses:
        oldest = visit.now - _REMEMBERED_SECONDS
        run.holds = {key: one for key, one in run.holds.items() if one[1] > oldest}
