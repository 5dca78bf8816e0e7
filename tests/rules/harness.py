"""Runs the rules of `proxy.core` with no socket, store or event loop.

    world = World("defaults: {require_approval: [{tool: crm POST /refunds}]}")
    agent = world.agent()
    assert agent.send(post("/refunds")) == "approval-required"
    world.decide("approve")
    assert agent.send(post("/refunds")) == "ok"

`World` stands in for `RuleRunner` and its store, and the two exchanges for the reservations. A step
gives a verdict: the kind of Mayday's refusal, or else the route of the upstream's answer.
"""

import json
from collections import defaultdict
from datetime import UTC, datetime
from functools import cache, partial
from itertools import count
from textwrap import dedent

from proxy.config.loader import parse_policy
from proxy.config.vendors import contract_for
from proxy.core import keys
from proxy.core.agent.requests import HelpRequest
from proxy.core.agent.signals import ask_for_help
from proxy.core.audit import write_audit_log
from proxy.core.budgets import Amount
from proxy.core.caller import Caller
from proxy.core.context import RunContext
from proxy.core.conversation import (
    HistoryPlace,
    Item,
    ModelReply,
    ModelRequest,
    RawCall,
    RecordedReply,
    Usage,
)
from proxy.core.decisions import DecisionRequest, decide
from proxy.core.hashing import digest
from proxy.core.model.admission import admit_model_call
from proxy.core.model.call import ModelCall
from proxy.core.model.holds import with_hold
from proxy.core.model.outcomes import record_model_error, settle_model_call
from proxy.core.model.replies import judge_reply
from proxy.core.problems import Refusal
from proxy.core.routes import HttpReply, HttpRequest, classify_http, classify_transport, limit_wait
from proxy.core.signal import Signal
from proxy.core.signals.lifecycle import load_signal
from proxy.core.signals.notifications import queue_notices
from proxy.core.signals.pauses import pause_run, pause_tenant
from proxy.core.signals.timeouts import end_if_overdue
from proxy.core.spending import signal_window
from proxy.core.tools.admission import Known, NeedLookup, admit_tool_call
from proxy.core.tools.late_answers import StoredResponse, keep_late_answer, late_answer_key
from proxy.core.tools.outcomes import ToolReply, record_tool_reply
from proxy.core.tools.writes import finish_write, intent_of, mark_unknown
from proxy.core.transaction import NeedRecord, Transaction, decode
from proxy.wire.http import read_request
from proxy.wire.http_bodies import Body, body_of

NOON = datetime(2030, 1, 15, 12, tzinfo=UTC).timestamp()
LOST = "connection_terminated"  # the request left, and no answer came
UNSENT = "connection_refused"
NANOS_PER_TOKEN = 1000  # a dollar buys a million

_policy = cache(lambda text: parse_policy(dedent(text), environ={}))
_ids = count(1)


class World:
    """Records, lists and counters in dicts, and a clock that only the test moves."""

    def __init__(self, policy=""):
        self.set_policy(policy)
        self.now = NOON
        self.replica = "rep_one"
        self.records = {}  # by key: version and bytes
        self.lists = {}  # by a record's key: its score in each of its lists
        self.counters = defaultdict(lambda: (0, 0))  # by key: used and held
        self.events = []
        self.committed = None  # the latest transaction

    def set_policy(self, text):
        self.policy = _policy(text)

    def agent(self, run="job", tenant="default", **caller):
        return Agent(self, Caller(tenant, run, **caller))

    def wait(self, seconds):
        """Let time pass, and end what is overdue by then."""
        self.now += seconds
        for signal in self.listed(keys.TIMEOUTS, Signal, until=self.now):
            self.on_signal(signal.id, end_if_overdue)

    # Running a rule

    def transact(self, rule, *args, **kwargs):
        read, exceeded = {}, {}
        while True:
            txn = Transaction(read.get, self.policy, self.now, self.replica, 0, exceeded)
            value = refusal = None
            try:
                value = rule(txn, *args, **kwargs)
            except NeedRecord as need:
                read[need.key] = self._record(need.key)
                continue
            except Refusal as raised:
                refusal = raised
            if any(self._record(key)[0] != version for key, version in txn.versions.items()):
                read |= {key: self._record(key) for key in txn.versions}
            elif over := self._counter_past_limit(txn):
                assert over not in exceeded, f"the rule passed the limit of {over} again"
                exceeded[over] = self.counters[over][0]
            else:
                self._commit(txn)
                if refusal:
                    raise refusal
                return value

    def on_run(self, caller, upstream, rule):
        tries = []

        def apply(txn):
            tries.append(RunContext(txn, caller, upstream))
            return tries[-1].apply(rule)

        try:
            return self.transact(apply)
        finally:
            if tries and tries[-1].txn is self.committed:
                self._warn_of_windows(tries[-1])

    def on_signal(self, signal_id, rule):
        def apply(txn, ctx=None):
            signal = load_signal(txn, signal_id)
            rule(txn, signal, ctx)
            return signal

        found = self.get(keys.signal(signal_id), Signal)
        if found.run_id is None:
            return self.transact(apply)
        caller = Caller(found.tenant_id, found.run_id, found.user_id, found.workflow_name)
        return self.on_run(caller, None, lambda ctx: apply(ctx.txn, ctx))

    # Reviewers

    def decide(self, decision, signal=None, by="ada", **more):
        """On the only unresolved signal, unless one is given. Raises a Refusal."""
        request = DecisionRequest(decision=decision, by=by, **more)
        return self.on_signal((signal or self.signal()).id, partial(decide, request=request))

    def pause(self, run="job", tenant="default", reason=None):
        """With no run, the whole tenant."""
        if run is None:
            return self.transact(pause_tenant, tenant, "ada", reason)
        return self.on_run(Caller(tenant, run), None, lambda ctx: pause_run(ctx, "ada", reason))

    # Reading

    def get(self, key, kind):
        data = self._record(key)[1]
        return data and decode(data, kind)

    def keys_in(self, name, until=float("inf")):
        """By score, and then in the order of their first commit."""
        scores = {key: lists[name] for key, lists in self.lists.items() if name in lists}
        return [key for key in sorted(scores, key=scores.get) if scores[key] <= until]

    def listed(self, name, kind, until=float("inf")):
        return [self.get(key, kind) for key in self.keys_in(name, until)]

    def signals(self, trigger=None, *, resolved_too=False):
        found = self.listed(keys.listed("signals" if resolved_too else "unresolved"), Signal)
        return [signal for signal in found if trigger in (None, signal.trigger)]

    def signal(self, trigger=None, *, resolved_too=False):
        (only,) = self.signals(trigger, resolved_too=resolved_too)
        return only

    def _record(self, key):
        return self.records.get(key, (0, None))

    def _counter_past_limit(self, txn):
        for key, used, held, limit, _ in txn.adds.values():
            if limit is not None and sum(self.counters[key]) + used + held > limit:
                return key
        return None

    def _commit(self, txn):
        write_audit_log(txn)
        queue_notices(txn)
        for key, data, _, lists in [*txn.changes(), *txn.appended]:
            if data is None:
                self.records.pop(key, None)
                self.lists.pop(key, None)
            else:
                self.records[key] = (next(_ids), data)
                self.lists[key] = self.lists.get(key, {}) if lists is None else lists
        for key, used, held, *_ in txn.adds.values():
            self.counters[key] = (self.counters[key][0] + used, self.counters[key][1] + held)
        self.events += txn.events
        self.committed = txn

    def _warn_of_windows(self, ctx):
        for counter, window in ctx.charged:
            used = self.counters[counter][0]
            if used >= window.limit * ctx.rules.budgets.warn_at:
                rule = partial(signal_window, window=window, used=used, spent=used >= window.limit)
                self.on_run(ctx.caller, ctx.upstream, rule)


class Agent:
    def __init__(self, world, caller):
        self.world, self.caller = world, caller
        self.refusal = None  # the latest
        self.history = [Item("user", "Do the task.")]

    @property
    def context(self):
        return self.world.transact(RunContext, self.caller)

    @property
    def run(self):
        return self.context.run

    @property
    def status(self):
        return self.run.status(self.context.pauses)

    def apply(self, rule, *args, upstream=None, **kwargs):
        """Any rule over a `RunContext`. Raises a Refusal."""
        return self.world.on_run(self.caller, upstream, lambda ctx: rule(ctx, *args, **kwargs))

    def verdict(self, step, *args, **kwargs):
        try:
            return step(*args, **kwargs)
        except Refusal as refusal:
            self.refusal = refusal
            return refusal.kind

    def begin(self, request, **more):
        """Leave a request in flight at a tool. Raises a Refusal."""
        return ToolExchange(self, request, **more)

    def send(self, request, status=200, body=None, headers=None, **more):
        """A whole exchange with a tool. `status` may be LOST or UNSENT."""
        return self.verdict(lambda: self.begin(request, **more).finish(status, body, headers))

    def ask(self, reserves=100, **request):
        """Leave a model call in flight. Raises a Refusal."""
        exchange = ModelExchange(self, reserves, **request)
        exchange.admit()
        return exchange

    def turn(self, *calls, text="", reserves=100, uses=10, **request):
        """A whole model call, whose reply has these calls, or else is the final answer."""
        return self.verdict(
            lambda: self.ask(reserves, **request).reply(*calls, text=text, uses=uses)
        )

    def call_for_help(self, **said):
        said = {"type": "tool_failure", "reason": "The export is stuck."} | said
        return self.apply(ask_for_help, HelpRequest(**said))

    def result(self, call, text, failed=None):
        """The agent ran a call itself. Its next model call carries the result."""
        self.history += [Item("call", call=call), Item("result", text, call, failed)]


class ToolExchange:
    def __init__(self, agent, request, lookup=None, known=None):
        """`request` is from `http`. `lookup` is what the contract's read finds."""
        self.agent, self.lookup, self.began_at = agent, lookup, agent.world.now
        self.call, self.request, self.contract = request(agent.world.policy)
        self.intent, self.lease = intent_of(self.call), keys.new_id("op")
        known = known or Known()
        admit = partial(self._apply, admit_tool_call, self.call, self.intent, self.lease, known)
        try:
            self.admitted = admit()
        except NeedLookup as need:
            known.lookups[need.unknown.lease] = lookup or "unknown"
            self.admitted = admit()

    def finish(self, status=200, body=None, headers=None):
        route = "replayed" if self.admitted.late_answer else self.answer(status, body, headers)
        if self.admitted.effect == "write" and route in ("ok", "replayed"):
            self._apply(finish_write, self.lease, self.intent, None, worked=True)
        return route

    def answer(self, status=200, body=None, headers=None):
        """The upstream has answered, and the agent doesn't have that yet."""
        self.request.writes = self.admitted.effect == "write"
        text = "" if body is None else json.dumps(body)
        outcome = _outcome(self.agent, self.request, self.contract, status, text, headers)
        reply = ToolReply(self.admitted, self.intent, self.lease, outcome, text, False)
        if reply.leaves_unknown and not outcome.partial:
            reply.found = self.lookup
        if outcome.route == "ok" and not self.request.writes:
            reply.read_at = self.began_at
        self._apply(record_tool_reply, reply)
        return outcome.route

    def answer_late(self, body):
        """The write worked, after the agent had left. None is an answer too long to keep."""
        self.answer(201)
        key = late_answer_key(self.call, self.call.request_key, self.agent.caller.user)
        answer = body and StoredResponse(201, [], body)
        self._apply(keep_late_answer, self.lease, self.intent, key, answer)

    def interrupt(self):
        self._apply(mark_unknown, self.lease)

    def _apply(self, rule, *args, **kwargs):
        return self.agent.apply(rule, *args, upstream=self.call.upstream, **kwargs)


class Places:
    """A place after each item of a history."""

    is_mid_turn = False

    def __init__(self, history):
        ids = [digest(repr(history[:index])) for index in range(len(history) + 1)]
        self._places = {id_: HistoryPlace(id_, id_[::-1], index) for index, id_ in enumerate(ids)}
        self.find = self._places.get

    def end(self):
        return next(reversed(self._places.values()))


class ModelExchange:
    def __init__(self, agent, reserves=100, model="large", **request):
        self.agent = agent
        request = ModelRequest(document={}, model=model, history=list(agent.history), **request)
        self.call = ModelCall(request, "openai", body=repr((model, agent.history)).encode())
        self.call.max_usage = Usage(reserves)
        self.call.recording, self.call.history = RecordedReply(b"", False), Places(request.history)
        self.call.max_amounts = {model: Amount(reserves, 0, reserves, model)} | {
            name: Amount(reserves, reserves * rate, 0, name)
            for name, rate in (("large", NANOS_PER_TOKEN), ("small", NANOS_PER_TOKEN), ("free", 0))
        }

    def admit(self):
        admitted = self._apply_or_hold(admit_model_call)
        self.keeps_text, self.told = admitted.keeps_text, [one.text for one in admitted.insertions]
        self.call.is_reserved = True

    def reply(self, *calls, text="", uses=10, text_shown=False):
        self.call.reply = ModelReply(text=text, calls=list(calls), usage=Usage(uses))
        most = self.call.max_amounts[self.call.model or self.call.request.model]
        nanos = uses * NANOS_PER_TOKEN if most.nanos else 0
        self.call.spent = Amount(uses, nanos, uses if most.unpriced_tokens else 0, most.model)
        return self.judge(text_shown)

    def judge(self, text_shown=False):
        """A held reply is judged again after each decision."""
        try:
            self._apply_or_hold(partial(judge_reply, text_shown=text_shown))
        finally:
            self.call.is_reserved = False
        return "ok"

    def fail(self, status, headers=None, credentials="key"):
        request = HttpRequest("POST", writes=False)
        outcome = _outcome(self.agent, request, None, status, "", headers)
        self.agent.apply(record_model_error, self.call, outcome, "", credentials, upstream="openai")
        return outcome.route

    def interrupt(self):
        """Nobody knows what it cost."""
        self.call.spent = None
        self.agent.apply(settle_model_call, self.call, upstream="openai")

    def _apply_or_hold(self, rule):
        try:
            return self.agent.apply(with_hold, self.call, rule, upstream="openai")
        except Refusal as refusal:
            self.call.is_held |= self.call.can_hold(self.agent.context.rules, refusal)
            raise


def http(method, path, document=None, headers=None, upstream="crm"):
    """A request to a tool. It is read when it is sent, by the policy's contract for `upstream`."""

    def read(policy):
        target = policy.upstreams.get(upstream)
        contract = target and contract_for(target.contract, target.url, policy.contracts)
        body = Body(None, "") if document is None else body_of("json", document)
        place = {"url": f"http://tool.test{path}", "prefix": "", "rest": path, "query": ""}
        fields = {"method": method, "headers": headers or {}, "body": body}
        return *read_request(upstream, contract, **place, **fields), contract

    return read


get, post = partial(http, "GET"), partial(http, "POST")


def call(tool, /, **arguments):
    """A tool call in a model's reply."""
    return RawCall(f"call_{next(_ids)}", tool, json.dumps(arguments))


def _outcome(agent, request, contract, status, text, headers):
    if isinstance(status, str):
        return classify_transport(status, request.writes)
    reply = HttpReply(status, {"content-type": "application/json"} | (headers or {}), text.encode())
    outcome = classify_http(request, reply, contract, agent.world.now)
    return limit_wait(outcome, agent.context.rules.wait.longest)
