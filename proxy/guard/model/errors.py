"""A provider's error gets a route and a recovery record, but never counts as a failing tool."""

from msgspec.structs import replace

from proxy.core.hashing import digest
from proxy.core.recoveries import recovery_view
from proxy.core.routes import Verdict, limit_wait, next_step
from proxy.guard.signals.alarms import About, raise_signal
from proxy.guard.tools.attempts import Report
from proxy.guard.tools.recovery import end_recoveries, leave_record
from proxy.guard.tools.repeats import decide_finding, setback_of
from proxy.guard.visit import Visit


async def note_model_error(
    visit: Visit, verdict: Verdict, text: str, credentials: str, request: str
) -> Report:
    run, name = visit.run, _name(visit)
    verdict = limit_wait(verdict, visit.rules.wait.longest)
    identity = digest(name)
    entry = await leave_record(
        visit, verdict, tool=name, identity=identity, target=name, reply=text
    )
    visit.tell("reply", upstream=visit.upstream, route=verdict.route, outage=verdict.outage)
    setback = setback_of(verdict, name, identity, credentials, entry.id, visit.now)
    if setback and setback.kind == "wait":  # another model, key or request may well work
        run.set_back(replace(setback, identity=request))
    elif setback:
        earlier = run.setback(identity, "decide")
        run.set_back(setback)
        finding = decide_finding(visit, name, setback)
        if finding and earlier and earlier.credentials == credentials and not run.closed:
            about = About(tool=name, recovery=entry.recovery, outage=verdict.outage)
            await raise_signal(visit, finding, about)
    recovery = recovery_view(entry.recovery)
    return Report(run.id, verdict.route, next_step(verdict), visit.signal_id, recovery)


async def note_model_success(visit: Visit) -> None:
    run = visit.run
    visit.tell("reply", upstream=visit.upstream, route="ok", outage=False)
    if run.recovering or run.setbacks:
        identity = digest(_name(visit))
        run.setbacks = [
            one for one in run.setbacks if one.identity != identity and not one.is_over(visit.now)
        ]
        await end_recoveries(visit, "verified_complete", lambda one: one.identity == identity)


def _name(visit: Visit) -> str:
    return f"The model call to {visit.upstream}"
