"""Feeding the triggers: with a tool's result at an endpoint, and with a request's history."""

from msgspec.structs import replace

from proxy.config.vendors import contract_named
from proxy.core.calls import Call, Item, ToolUse
from proxy.core.effects import effect_of
from proxy.core.findings import Finding
from proxy.core.gates import record_measures
from proxy.core.globs import first_match
from proxy.core.history import goal_of, handed_as, take_new_steps
from proxy.core.problems import URN
from proxy.core.routes import Verdict, classify_result, limit_wait
from proxy.core.runs import Handed
from proxy.core.triggers import ToolResult, TriggerState, looks_failed, observe_result, observe_user
from proxy.core.uses import use_of
from proxy.guard.signals.alarms import About, raise_signal
from proxy.guard.signals.rulings import call_key
from proxy.guard.tools.repeats import decide_finding, setback_of
from proxy.guard.visit import Visit
from proxy.wire.types import ModelRequest

_STUCK = ("tool_failure", "unknown_blocker")
_RECENT_STEPS = 8  # of a history that is first seen half-way; what came before them is over
_QUOTED_REFUSAL = "Mayday: "  # as SDKs quote it; tool endpoints give the URN


async def observe(visit: Visit, result: ToolResult, about: About, *, is_past: bool = False) -> None:
    run = visit.run
    findings = observe_result(run.watch, result, visit.rules, visit.now)
    if not result.failed and result.route in (None, "ok"):
        step = run.watch.steps[-1]
        run.last_safe_state = f"{step.tool} succeeded" + (step.summary and f": {step.summary}")
    record_measures(run.gates, result.use, result.text, visit.rules)
    for finding in findings:
        if not (run.closed or _is_old_news(visit, finding, is_past)):
            about.call_key = call_key(result.use)
            is_outage = about.outage and finding.type in _STUCK
            await raise_signal(visit, finding, replace(about, outage=is_outage))


async def read_history(visit: Visit, request: ModelRequest) -> None:
    run = visit.run
    run.goal = run.goal or goal_of(request.history)
    first_sight = not run.seen
    steps = take_new_steps(run, request.history, request.continues or "")
    results = {
        index: _result_of(visit, item, item.call, request)
        for index, item in enumerate(steps)
        if item.call
    }
    if steps and not (first_sight or results or run.handed):
        run.stop_clock(run.updated_at)  # the last turn broke off, and it has been the user's since
    echoes = _echoes(visit, results)
    for index, item in enumerate(steps):
        is_past = first_sight and index < len(steps) - _RECENT_STEPS
        if index not in results:
            for finding in observe_user(run.watch, item.text, visit.rules, item.media):
                if not is_past:
                    await raise_signal(visit, finding, About(step="The answer to the user"))
            continue
        result, verdict, _ = results[index]
        about = About(tool=result.tool)
        if index in echoes:
            await _scan_only(visit, result, about)
            continue
        await observe(visit, result, about, is_past=is_past)
        if verdict and not is_past:
            await _follow_verdict(visit, result, verdict, about)


def _result_of(
    visit: Visit, item: Item, call: Call, request: ModelRequest
) -> tuple[ToolResult, Verdict | None, Handed | None]:
    run, rules = visit.run, visit.rules
    handed = handed_as(run.handed, call)
    if handed:
        run.handed.remove(handed)
    if handed and not call.name:  # the provider holds the call itself
        use = ToolUse(handed.name, {}, handed.fingerprint)
    else:
        use = use_of(call, "" if handed else request.description_of(call.name))
    effect = handed.effect if handed else effect_of(use, rules.tools).effect
    result = ToolResult(
        use, use.name or "a tool", effect, item.text, failed=False, media=item.media
    )
    verdict = None
    if glob := first_match(rules.tools.contracts, use.names):
        contract = contract_named(rules.tools.contracts[glob], visit.guard.policy.contracts)
        verdict = classify_result(item.text, effect == "write", contract, use.name)
    if verdict is None:
        result.failed = looks_failed(use, item.text, item.failed)
        return result, None, handed
    verdict = limit_wait(verdict, rules.wait.longest)
    result.failed, result.route, result.timeout = verdict.failure, verdict.route, verdict.timeout
    result.error_class = verdict.response_class
    return result, verdict, handed


def _echoes(
    visit: Visit, results: dict[int, tuple[ToolResult, Verdict | None, Handed | None]]
) -> set[int]:
    """The results that only repeat a refusal, or what an endpoint has counted already."""
    echoes = set()
    unclaimed, visit.run.echoes = visit.run.echoes, 0
    for index, (result, _, handed) in results.items():
        if handed and handed.counted:
            echoes.add(index)
        elif URN in (start := result.text[:2000]) or _QUOTED_REFUSAL in start:
            echoes.add(index)
            unclaimed -= 1
    if unclaimed <= 0:
        return echoes
    # An agent's own code may report a failed request in any words, or as a success.
    others = sorted(results.keys() - echoes, key=lambda index: not results[index][0].failed)
    return echoes | set(others[:unclaimed])


async def _scan_only(visit: Visit, result: ToolResult, about: About) -> None:
    """An echo can't make a run stuck, but looking like one must not hide an injection."""
    record_measures(visit.run.gates, result.use, result.text, visit.rules)
    if visit.rules.triggers.injection.patterns:
        for finding in observe_result(TriggerState(), result, visit.rules, visit.now):
            is_known = any(entry.key.startswith("injection ") for entry in visit.run.open)
            if finding.trigger == "injection" and not is_known:
                await raise_signal(visit, finding, about)


async def _follow_verdict(visit: Visit, result: ToolResult, verdict: Verdict, about: About) -> None:
    """Of a local tool's routes, only `decide` can be acted on from here."""
    identity = call_key(result.use)
    setback = setback_of(verdict, result.tool, identity, "", None, visit.now)
    if setback is None or setback.kind != "decide":
        return
    is_repeat = visit.run.setback(identity, "decide") is not None
    visit.run.set_back(setback)
    finding = decide_finding(visit, result.tool, setback)
    if finding and (is_repeat or result.effect == "write"):
        await raise_signal(visit, finding, replace(about, call_key=identity))


def _is_old_news(visit: Visit, finding: Finding, is_past: bool) -> bool:
    if finding.type not in _STUCK:
        return False
    if is_past:
        return True
    # A run that is paused for being stuck needs no second signal to say that it goes in circles.
    stuck = [entry for entry in visit.pauses if entry.type in _STUCK]
    same = any(entry.key.startswith(f"{finding.trigger} ") for entry in stuck)
    return bool(stuck) and finding.type == "unknown_blocker" and not same
