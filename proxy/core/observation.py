"""Feeding the triggers: with a tool's result at an endpoint, and with a request's history."""

from msgspec.structs import replace

from proxy.config.vendors import contract_named
from proxy.core.call import Call, call_key, parse_call
from proxy.core.context import RunContext
from proxy.core.conversation import Item, ModelRequest, RawCall
from proxy.core.effects import effect_of
from proxy.core.findings import Finding
from proxy.core.gates import record_measures
from proxy.core.globs import first_match
from proxy.core.hashing import short_hash
from proxy.core.history import (
    MAX_NEW_STEPS,
    agent_key,
    find_released,
    goal_of,
    goes_on,
    is_side_request,
    is_title_request,
    item_before,
    take_new_steps,
)
from proxy.core.nudging import nudge_first
from proxy.core.problems import URN
from proxy.core.restrictions import decide_finding, restriction_for
from proxy.core.routes import Outcome, classify_result, limit_wait
from proxy.core.run import ReleasedCall
from proxy.core.signals.lifecycle import SignalDetails, raise_signal
from proxy.core.triggers import (
    ToolResult,
    TriggerState,
    looks_failed,
    observe_result,
    observe_turn,
    observe_user,
)
from proxy.core.triggers.agents import switch_agent
from proxy.core.triggers.nudges import mark_heard
from proxy.core.triggers.wrappers import was_cancelled

_STUCK = ("tool_failure", "unknown_blocker")
_RECENT_STEPS = 8  # of a history that is first seen half-way; what came before them is over
_BLANK = Item("user")  # two in a row had an empty turn between them
_QUOTED_REFUSAL = "Mayday: "  # as SDKs quote it; tool endpoints give the URN


def observe(
    ctx: RunContext, result: ToolResult, details: SignalDetails, outcome: Outcome | None
) -> None:
    """A result at a tool endpoint. The other calls of the model's reply may still be under way."""
    run, state = ctx.run, ctx.run.triggers
    batch = short_hash(run.released[-1].id, sum(run.seen_steps[-1:]) >> 16) if run.released else 0
    # Past as many results as the reply had calls, the agent's own code is retrying.
    result.is_sibling = batch == state.batch and 0 < state.batch_results < len(run.released)
    state.batch, state.batch_results = batch, state.batch_results + 1 if batch == state.batch else 1
    _observe(ctx, result, details, outcome, max(0, len(run.released) - 1), is_past=False)


def _observe(
    ctx: RunContext,
    result: ToolResult,
    details: SignalDetails,
    outcome: Outcome | None,
    unheard: int,
    *,
    is_past: bool,
) -> None:
    run = ctx.run
    findings = observe_result(run.triggers, result, ctx.rules, ctx.now)
    if not result.failed and result.route in (None, "ok"):
        step = run.triggers.steps[-1]
        run.note_success(f"{step.tool} succeeded" + (step.summary and f": {step.summary}"))
    record_measures(run.gates, result.call, result.text, ctx.rules)
    for finding in findings:
        if run.closed or _is_redundant(ctx, finding, is_past):
            continue
        if raised := nudge_first(ctx, finding, details.tool, outcome, unheard):
            key, is_outage = call_key(result.call), details.outage and finding.type in _STUCK
            raise_signal(ctx, raised, replace(details, call_key=key, outage=is_outage))


def observe_history(ctx: RunContext, request: ModelRequest) -> None:
    observe_steps(ctx, request)
    mark_heard(ctx.run.triggers)


def observe_steps(ctx: RunContext, request: ModelRequest) -> None:
    """What is new in a history, which may be only the first part of what the model is sent."""
    run = ctx.run
    if not run.goal:
        run.set_goal(goal_of(request))
    first_sight, history = not run.seen_steps, request.history
    steps = take_new_steps(run, history, request.continues or "")
    results = {
        index: _result_of(ctx, history[index], call, request)
        for index in steps
        if (call := history[index].call)
    }
    if steps and not (first_sight or results or run.released):
        run.stop_clock(run.updated_at)  # the last turn broke off, and it has been the user's since
    duplicates = _duplicates(ctx, results)
    if not results and (is_side_request(run, request) or is_title_request(request)):
        return
    if run.triggers.agent or len(results) > len(duplicates):
        _find_agent(ctx, request, steps)
    for index in steps:
        is_past = first_sight and len(steps) > _RECENT_STEPS and index < steps[-_RECENT_STEPS]
        if index not in results:
            _observe_message(ctx, request, index, is_past)
            continue
        before = item_before(history, index, skip=("system", "user"))
        if not (before and before.role == "result"):
            run.triggers.batch_steps = 0
        result, outcome, _ = results[index]
        result.is_sibling = run.triggers.batch_steps > 0
        details = SignalDetails(tool=result.tool)
        if index in duplicates or was_cancelled(result.text, result.failed):
            _scan_only(ctx, result, details)
            continue
        _observe(ctx, result, details, outcome, MAX_NEW_STEPS, is_past=is_past)
        if outcome and not is_past:
            _follow_route(ctx, result, outcome, details)


def _find_agent(ctx: RunContext, request: ModelRequest, steps: list[int]) -> None:
    state, agent = ctx.run.triggers, agent_key(request)
    if agent in (0, state.agent):
        return
    first_new = steps[0] if steps else len(request.history)
    if agent not in state.other_agents and goes_on(ctx.run, request.history, first_new):
        state.agent = agent  # its history was trimmed or compacted
    switch_agent(state, agent)


def _observe_message(ctx: RunContext, request: ModelRequest, index: int, is_past: bool) -> None:
    state, item = ctx.run.triggers, request.history[index]
    findings = observe_user(state, item.text, ctx.rules, item.media)
    before = item_before(request.history, index, skip=("system",))
    if before is None and request.continues:
        findings += observe_turn(state, None, item.text, ctx.rules)
    elif before and not item.media and (before.role == "assistant" or before == item == _BLANK):
        findings += observe_turn(state, before.text, item.text, ctx.rules)
    for finding in findings:
        if is_past or _is_redundant(ctx, finding, is_past):
            continue
        if raised := nudge_first(ctx, finding, unheard=MAX_NEW_STEPS):
            raise_signal(ctx, raised, SignalDetails(step="The answer to the user"))


def _result_of(
    ctx: RunContext, item: Item, raw: RawCall, request: ModelRequest
) -> tuple[ToolResult, Outcome | None, ReleasedCall | None]:
    run, rules = ctx.run, ctx.rules
    released = find_released(run.released, raw)
    if released:
        run.take_result_of(released)
    if released and not raw.name:  # the provider holds the call itself
        call = Call(released.name, {}, released.fingerprint)
    else:
        call = parse_call(raw, "" if released else request.description_of(raw.name))
    effect = released.effect if released else effect_of(call, rules.tools).effect
    result = ToolResult(
        call, call.name or "a tool", effect, item.text, failed=False, media=item.media
    )
    outcome = None
    if glob := first_match(rules.tools.contracts, call.names):
        contract = contract_named(rules.tools.contracts[glob], ctx.txn.policy.contracts)
        outcome = classify_result(item.text, effect == "write", contract, call.name)
    if outcome is None:
        result.failed = looks_failed(call, item.text, item.failed)
        return result, None, released
    outcome = limit_wait(outcome, rules.wait.longest)
    result.failed, result.route, result.timeout = outcome.failure, outcome.route, outcome.timeout
    result.error_class = outcome.response_class
    return result, outcome, released


def _duplicates(
    ctx: RunContext, results: dict[int, tuple[ToolResult, Outcome | None, ReleasedCall | None]]
) -> set[int]:
    """The results that only repeat a refusal, or what an endpoint has counted already."""
    duplicates = set()
    unclaimed = ctx.run.take_expected_duplicates()
    for index, (result, _, released) in results.items():
        if released and released.counted:
            duplicates.add(index)
        elif URN in (start := result.text[:2000]) or _QUOTED_REFUSAL in start:
            duplicates.add(index)
            unclaimed -= 1
    if unclaimed <= 0:
        return duplicates
    # An agent's own code may report a failed request in any words, or as a success.
    others = sorted(results.keys() - duplicates, key=lambda index: not results[index][0].failed)
    return duplicates | set(others[:unclaimed])


def _scan_only(ctx: RunContext, result: ToolResult, details: SignalDetails) -> None:
    """A duplicate can't make a run stuck, but looking like one must not hide an injection."""
    record_measures(ctx.run.gates, result.call, result.text, ctx.rules)
    if ctx.rules.triggers.injection.patterns:
        for finding in observe_result(TriggerState(), result, ctx.rules, ctx.now):
            is_known = any(entry.key.startswith("injection ") for entry in ctx.run.open_signals)
            if finding.trigger == "injection" and not is_known:
                raise_signal(ctx, finding, details)


def _follow_route(
    ctx: RunContext, result: ToolResult, outcome: Outcome, details: SignalDetails
) -> None:
    """Of a local tool's routes, only `decide` can be acted on from here."""
    identity = call_key(result.call)
    restriction = restriction_for(outcome, result.tool, identity, "", None, ctx.now)
    if restriction is None or restriction.kind != "decide":
        return
    is_repeat = ctx.run.restriction(identity, "decide") is not None
    ctx.run.restrict(restriction)
    finding = decide_finding(ctx, result.tool, restriction)
    if finding and (is_repeat or result.effect == "write"):
        raise_signal(ctx, finding, replace(details, call_key=identity))


def _is_redundant(ctx: RunContext, finding: Finding, is_past: bool) -> bool:
    if finding.type not in _STUCK:
        return False
    if is_past:
        return True
    # A run that is paused for being stuck needs no second signal to say that it goes in circles.
    stuck = [entry for entry in ctx.pauses if entry.type in _STUCK]
    same = any(entry.key.startswith(f"{finding.trigger} ") for entry in stuck)
    return bool(stuck) and finding.type == "unknown_blocker" and not same
