"""A policy's test cases, each judged by the guard on a store in memory. Nothing is sent."""

import json
from functools import partial
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, model_validator

from proxy.config.base import Block
from proxy.config.policy import Policy
from proxy.config.vendors import contract_for
from proxy.core.allow import check_allowed, check_named
from proxy.core.call import Call, parse_call
from proxy.core.caller import Caller
from proxy.core.conversation import ModelReply, ModelRequest, RawCall
from proxy.core.events import SignalRaised
from proxy.core.model.call import ModelCall
from proxy.core.model.replies import judge_reply
from proxy.core.problems import Refusal
from proxy.core.signal import Signal
from proxy.guard import Guard, queries
from proxy.store.open import open_store
from proxy.wire import mcp
from proxy.wire.http import read_request
from proxy.wire.http_bodies import read_body

_RUN = "test"
_JSON = "application/json"


class Case(Block):
    name: str | None = None
    tenant: str = "default"
    workflow: str | None = None
    tool: str | None = Field(None, min_length=1)
    arguments: Any = None
    model: str | None = Field(None, min_length=1)
    paused: bool = False
    expect: Literal["allowed", "stopped"]
    route: str | None = None

    @model_validator(mode="after")
    def _has_a_subject(self) -> Self:
        if not (self.tool or self.model):
            raise ValueError("give the `tool` that is called, or a `model`")
        return self


class CaseResult(NamedTuple):
    call: Call | None
    refusal: Refusal | None
    signals: list[Signal]  # that the call raised, those that stop it first

    @property
    def routes(self) -> list[str]:
        """Those of its signals, and then the reply's."""
        stopping = [one for one in self.signals if one.stops] or self.signals
        reply = self.refusal.route if self.refusal else "ok"
        return [*dict.fromkeys(one.recommended_route for one in stopping), reply]

    def meets(self, case: Case) -> bool:
        is_as_expected = (self.refusal is not None) == (case.expect == "stopped")
        return is_as_expected and case.route in (None, *self.routes)


async def judge_case(policy: Policy, case: Case) -> CaseResult:
    """The first call of a new run. Raises BadInput for a call that no agent could send."""
    store = await open_store("sqlite:///:memory:")
    try:
        guard, caller = Guard(policy, store), Caller(case.tenant, _RUN, workflow=case.workflow)
        if case.paused:
            await guard.on_run(caller, None, lambda ctx: None)  # so that it has its workflow
            await guard.pause(case.tenant, _RUN, "mayday test", None)
        events: list[object] = []
        guard.listeners.append(events.append)
        call, refusal = _call_of(policy, case) if case.tool else None, None
        try:
            await _admit(guard, caller, case.model, call)
        except Refusal as error:
            refusal = error
        raised = [one.signal_id for one in events if isinstance(one, SignalRaised)]
        signals = filter(None, [await queries.get_signal(guard, one) for one in raised])
        return CaseResult(call, refusal, sorted(signals, key=lambda one: not one.stops))
    finally:
        await store.close()


async def _admit(guard: Guard, caller: Caller, model: str | None, call: Call | None) -> None:
    check_named(guard.policy, caller, None)
    await guard.on_run(caller, None, partial(check_allowed, models=[model] if model else []))
    if call and call.site == "endpoint":
        async with await guard.reserve_tool(caller, call):
            pass
    elif call:
        given = call.arguments
        raw = RawCall("call_1", call.name, given if isinstance(given, str) else json.dumps(given))
        turn = ModelCall(ModelRequest(document={}), "", reply=ModelReply(calls=[raw]))
        await guard.on_run(caller, None, partial(judge_reply, call=turn, text_shown=False))


def _call_of(policy: Policy, case: Case) -> Call:
    """At the upstream that the tool's name has, and else in a model's reply."""
    tool, given = case.tool or "", case.arguments
    text = "" if given is None else given if isinstance(given, str) else json.dumps(given)
    for name, upstream in policy.upstreams.items():
        contract = contract_for(upstream.contract, upstream.url, policy.contracts)
        if upstream.kind == "mcp" and tool.startswith(prefix := f"mcp__{name}__"):
            message = mcp.CallMessage(1, tool.removeprefix(prefix), given, None)
            return mcp.call_of(message, name, "", contract, "")
        if upstream.kind == "http" and tool.startswith(f"{name} ") and tool.count(" ") >= 2:
            _, method, target = tool.split(" ", 2)
            path, _, query = target.partition("?")
            headers = {} if isinstance(given, str | None) else {"content-type": _JSON}
            return read_request(
                name,
                contract,
                method=method.upper(),
                url=upstream.url.rstrip("/") + path,
                prefix=unquote(urlsplit(upstream.url).path).rstrip("/"),
                rest=unquote(path),
                query=query,
                headers=headers,
                body=read_body(text.encode(), headers.get("content-type", ""), ""),
            )[0]
    return parse_call(RawCall("call_1", tool, text))
