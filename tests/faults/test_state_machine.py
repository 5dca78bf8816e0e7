"""Two guards on one store, step by step against a model that fits on a page."""

import asyncio
import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from proxy.config.loader import parse_policy
from proxy.config.rules import Triggers
from proxy.core import keys
from proxy.core.budgets import spending_windows
from proxy.core.caller import Caller
from proxy.core.decisions import DecisionRequest
from proxy.core.leases import Replica, heartbeat
from proxy.core.problems import Refusal
from proxy.core.run import Run
from proxy.core.tools.late_answers import StoredResponse
from proxy.core.tools.writes import WriteState, intent_of
from proxy.guard import Guard
from proxy.guard.liveness import Liveness
from proxy.guard.replicas import wait_or_reap
from proxy.metering.prices import Prices
from proxy.store.open import open_store
from proxy.store.protocol import StoreUnavailable
from tests.faults import guards

RUN_TOKENS, DAY_TOKENS, DAY = 300, 450, 86400
POLICY = parse_policy(f"""
tokenizer: estimate
upstreams: {{}}
defaults:
  budgets: {{run: {{tokens: {RUN_TOKENS}}}, tenant: {{day: {{tokens: {DAY_TOKENS}}}}}}}
  paused: {{reads: 1000, model_calls: 1000, on_blocked: error}}
  require_approval: [{{tool: "crm POST /refund", reason: Refund}}]
  triggers: {{{", ".join(f"{name}: {{action: ignore}}" for name in Triggers.model_fields)}}}
""")

READS_AND_ANSWERS = ("only another run has read", "sent again after a read", "answer unread")

PRICES = Prices(POLICY.prices)

SIDES, RUNS = st.sampled_from([0, 1]), st.sampled_from("ab")
PATHS = st.sampled_from(["/one/1", "/one/1", "/two/2"])
RARELY = st.sampled_from([False, False, True])
STATUSES = st.sampled_from([200, 200, 400, 500, None])
LEAVES = st.sampled_from(["has left", "does not read"])
PICK = st.integers(0, 5)


@dataclass
class Expected:
    """Of one run."""

    stops: dict = field(default_factory=dict)  # signals, by `manual`, `budget` or `gate`
    closed: bool = False
    limit: int = RUN_TOKENS
    used: int = 0
    ruling: str | None = None


@dataclass
class Flying:
    call: object
    side: int
    run: str
    path: str | None = None  # a write's
    most: int = 0  # a model call's
    day: int = 0


class Machine(RuleBasedStateMachine):
    def __init__(self, url, seen):
        super().__init__()
        self.seen, self.numbers, self.retries, self.spawned = seen, count(), [], []
        self.now = 20_000 * DAY + 60.0
        self.runs = defaultdict(Expected)
        self.tenant_pause = None
        self.unknown = {}  # by path: `doubt`, or `late` where an answer is kept
        self.senders = defaultdict(set)  # by path: the runs whose attempts are unaccounted for
        self.readers = defaultdict(set)  # by path: the runs that have read it since
        self.writes, self.turns = [], []
        self.days = Counter()
        self.runner = asyncio.Runner()
        self.do = self.runner.get_loop().run_until_complete
        self.store = self.do(open_store(url))
        self.do(self.store.purge(""))
        self.guards = [self.new_guard(), self.new_guard()]
        self.pulse = self.runner.get_loop().create_task(self.keep_beating())

    def teardown(self):
        self.pulse.cancel()
        self.do(self.store.close())
        self.runner.close()

    def clock(self):
        self.now += 1e-5
        return self.now

    def new_guard(self):
        guard = Guard(POLICY, guards.Deaf(self.store), self.clock)
        guard.prices, guard.liveness = PRICES, Liveness(self.clock)
        guard.tasks.retry_until_stored = (
            self.retries.append
        )  # made at once, and not half a second later
        guard.tasks.spawn = self.spawned.append
        return guard

    async def beat(self):
        for guard in self.guards:
            await guard.transact(guard.replica, heartbeat)

    async def keep_beating(self):
        while True:
            await asyncio.sleep(0.02)
            await self.beat()

    def tried(self, work, side=0, deaf=False):
        """What came of it: its result, and a Refusal's kind or `ok`."""
        self.guards[side].store.deaf = deaf
        try:
            result, kind = self.do(work), "ok"
        except Refusal as refusal:
            result, kind = refusal, refusal.kind
        except StoreUnavailable:
            result, kind = None, "unheard"
        self.guards[side].store.deaf = False
        while self.retries:
            self.do(self.retries.pop()())
        self.seen[kind] += 1
        return result, kind

    def stopped(self, run, *but):
        return self.tenant_pause or self.runs[run].stops.keys() - set(but)

    def begin(self, side, run, method, path, deaf=False):
        begun = self.guards[side].reserve_tool(Caller("default", run), guards.call(method, path))
        return self.tried(begun, side, deaf)

    def end(self, call, status, method="POST", agent="reads"):
        async def work():
            async with call:
                if not call.late_answer:
                    await call.finish(guards.outcome(status, method))
                call.keep_answer(StoredResponse(200, [], b"done"))
                take_back = None if agent == "has left" else call.delivered()
            if take_back and agent == "does not read":
                take_back()
                self.seen["answer unread"] += 1
                await self.spawned.pop()

        self.tried(work())

    def doubt(self, path, run, how="doubt"):
        # A kept answer can stand for one attempt only.
        self.unknown[path] = "doubt" if path in self.unknown else how
        self.senders[path].add(run)
        self.readers[path].clear()

    def settle(self, path):
        del self.unknown[path]
        self.senders[path].clear()

    @rule(side=SIDES, run=RUNS, path=PATHS, status=STATUSES, again=SIDES, deaf=RARELY, agent=LEAVES)
    def write_leave_and_repeat(self, side, run, path, status, again, deaf, agent):
        flying = len(self.writes)
        self.write(side, run, path, False)
        if len(self.writes) > flying:
            self.write_ends(flying, status, agent)
            self.write(again, run, path, deaf)

    @precondition(lambda self: self.unknown)
    @rule(side=SIDES, reader=RUNS, repeater=RUNS, pick=PICK)
    def read_and_repeat(self, side, reader, repeater, pick):
        path = sorted(self.unknown)[pick % len(self.unknown)]
        self.read(side, reader, path, 200)
        self.write(1 - side, repeater, path, False)

    @rule(side=SIDES, run=RUNS, path=PATHS, deaf=RARELY)
    def write(self, side, run, path, deaf):
        flying = [one for one in self.writes if one.path == path]
        is_blind = path in self.unknown and run not in self.readers[path]
        if self.runs[run].closed:
            expected = "run-closed"
        elif self.unknown.get(path) == "late":
            expected = "late"
        elif self.stopped(run, "gate"):
            expected = "run-paused"
        elif is_blind or any(one.run == run for one in flying):
            expected = "outcome-unknown"
            self.seen["only another run has read"] += is_blind and bool(self.readers[path])
        else:
            expected = "run-paused" if self.stopped(run) else "ok"
        deaf = deaf and expected in ("ok", "late") and not flying
        call, kind = self.begin(side, run, "POST", path, deaf)
        if expected == "ok" and path in self.unknown:
            self.seen["sent again after a read"] += 1
            self.senders[path].discard(run)
            if not self.senders[path]:
                self.settle(path)
        if deaf:
            assert kind == "unheard"
            if expected == "late":  # the answer is lost, and the doubt must not be
                self.settle(path)
                self.doubt(path, run)
            return
        assert ("late" if kind == "ok" and call.late_answer else kind) == expected
        if expected == "late":
            self.seen["late"] += 1
            self.end(call, 200)
            self.settle(path)
        elif expected == "ok":
            self.writes.append(Flying(call, side, run, path))

    @precondition(lambda self: self.writes)
    @rule(pick=PICK, status=STATUSES, agent=st.just("reads") | LEAVES)
    def write_ends(self, pick, status, agent):
        one = self.writes.pop(pick % len(self.writes))
        self.end(one.call, status, agent=agent)
        if status in (500, None):
            self.doubt(one.path, one.run)
        elif status == 200 and agent != "reads":
            self.doubt(one.path, one.run, "late")

    @rule(side=SIDES, run=RUNS, path=PATHS, status=st.sampled_from([200, 400]))
    def read(self, side, run, path, status):
        call, kind = self.begin(side, run, "GET", path)
        assert kind == ("run-closed" if self.runs[run].closed else "ok")
        if kind == "ok":
            self.end(call, status, "GET")
            if status == 200 and self.unknown.get(path) == "doubt":
                self.readers[path].add(run)

    @rule(side=SIDES, run=RUNS)
    def refund(self, side, run):
        state = self.runs[run]
        result, kind = self.begin(side, run, "POST", "/refund")
        if state.closed or state.ruling == "reject":
            assert kind == ("run-closed" if state.closed else "call-rejected")
        elif self.stopped(run, "gate"):
            assert kind == "run-paused"
        elif state.ruling == "approve":
            assert kind == "ok"
            self.end(result, 200)
            state.ruling = None
        else:
            assert kind == "approval-required"
            assert state.stops.setdefault("gate", result.signal_id) == result.signal_id

    @rule(side=SIDES, run=RUNS, most=st.sampled_from([50, 100, 150, 250]), deaf=RARELY)
    def model_call(self, side, run, most, deaf):
        state, day = self.runs[run], int(self.now // DAY)
        if state.closed:
            expected = "run-closed"
        elif state.used + most > state.limit:
            expected = "budget-exhausted"
        elif state.used + self.held(run=run) + most > state.limit:
            expected = "too-early"
        elif self.days[day] + most > DAY_TOKENS:
            expected = "budget-exhausted"
        else:
            crowded = self.days[day] + self.held(day=day) + most > DAY_TOKENS
            expected = "too-early" if crowded else "ok"
        deaf = deaf and expected == "ok"
        turn = self.do(guards.turn(self.guards[side], run, most).__aenter__())
        refusal, kind = self.tried(turn.admit(), side, deaf)
        assert kind == ("unheard" if deaf else expected)
        if kind == "ok":
            self.turns.append(Flying(turn, side, run, most=most, day=day))
        elif not state.closed and state.used + most > state.limit:
            assert state.stops.setdefault("budget", refusal.signal_id) == refusal.signal_id

    @precondition(lambda self: self.turns)
    @rule(pick=PICK, share=st.sampled_from([0.2, 1]), deaf=RARELY)
    def model_asks_for_a_write(self, pick, share, deaf):
        one = self.turns.pop(pick % len(self.turns))
        tokens = int(one.most * share)
        self.do(one.call.record_reply(guards.reply(tokens, next(self.numbers))))
        _, kind = self.tried(one.call.judge(text_shown=False), one.side, deaf)
        self.tried(one.call.__aexit__())
        self.charge(one, tokens)
        closed, paused = self.runs[one.run].closed, self.stopped(one.run)
        assert kind == (
            "unheard" if deaf else "run-closed" if closed else "run-paused" if paused else "ok"
        )

    @rule(side=SIDES, run=st.sampled_from(["a", "b", None]))
    def pause(self, side, run):
        if run is None:
            self.tenant_pause = self.do(self.guards[side].pause("default", None, "me", "")).id
        elif not self.runs[run].closed:
            signal = self.do(self.guards[side].pause("default", run, "me", ""))
            assert self.runs[run].stops.setdefault("manual", signal.id) == signal.id

    @precondition(lambda self: self.tenant_pause)
    @rule(side=SIDES)
    def resume_tenant(self, side):
        self.decide(side, self.tenant_pause, "resume")
        self.tenant_pause = None

    @precondition(lambda self: any(state.stops for state in self.runs.values()))
    @rule(side=SIDES, pick=PICK, choice=st.integers(0, 7))
    def decide_on_a_run(self, side, pick, choice):
        stops = [(state, why) for _, state in sorted(self.runs.items()) for why in state.stops]
        state, why = stops[pick % len(stops)]
        signal = state.stops.pop(why)
        if choice == 7:
            self.decide(side, signal, "close")
            state.closed, state.stops = True, {}
        elif why == "gate":
            state.ruling = "reject" if choice == 6 else "approve"
            self.decide(side, signal, state.ruling)
        else:
            self.decide(side, signal, "resume", budget={"tokens": 20 * choice})
            state.limit += 20 * choice

    def decide(self, side, signal, decision, **more):
        """The same decision, made again on the other guard, changes nothing."""
        order = DecisionRequest(decision=decision, by="me", **more)
        assert self.tried(self.guards[side].decide(signal, order))[1] == "ok"
        assert self.tried(self.guards[1 - side].decide(signal, order))[1] == "conflict"

    @precondition(lambda self: self.writes or self.turns)
    @rule(side=SIDES)
    def crash(self, side):
        dead, self.guards[side] = self.guards[side], self.new_guard()
        other = self.guards[1 - side]
        last_heard = self.do(other.records.get(keys.replica(dead.replica), Replica))
        self.do(self.beat())
        while last_heard and not other.liveness.is_dead(last_heard):
            self.now += 1
            self.do(self.beat())
        self.do(wait_or_reap(other, dead.replica))
        for one in [one for one in self.writes if one.side == side]:
            self.writes.remove(one)
            self.doubt(one.path, one.run)
            self.seen["write abandoned"] += 1
        for one in [one for one in self.turns if one.side == side]:
            self.turns.remove(one)
            self.charge(one, one.most)

    @precondition(lambda self: self.days[int(self.now // DAY)])
    @rule()
    def a_day_passes(self):
        self.now += DAY + 1
        self.do(self.beat())
        self.do(self.store.sweep(self.now, 1000))
        self.unknown.clear()
        self.senders.clear()

    def charge(self, one, tokens):
        self.runs[one.run].used += tokens
        self.days[one.day] += tokens

    def held(self, run=None, day=None):
        return sum(one.most for one in self.turns if one.run == run or one.day == day)

    @invariant()
    def the_store_agrees(self):
        for name, state in self.runs.items():
            run = self.do(self.guards[0].records.get(keys.run("default", name), Run))
            stored = (run.tokens, run.held_tokens, bool(run.closed)) if run else (0, 0, False)
            assert stored == (state.used, self.held(run=name), state.closed)
            assert state.used + self.held(run=name) <= state.limit
        for day in {*self.days, *(one.day for one in self.turns)}:
            window = spending_windows(POLICY.rules_for("default").budgets, None, day * DAY)[0]
            [spent] = self.do(self.store.counts([keys.window("default", window.name)]))
            assert (spent.used, spent.held) == (self.days[day], self.held(day=day))
            assert spent.used + spent.held <= DAY_TOKENS
        for path in ("/one/1", "/two/2"):
            key = keys.write("default", intent_of(guards.call("POST", path)).identity)
            write = self.do(self.guards[0].records.get(key, WriteState)) or WriteState()
            assert write.unknown or path not in self.unknown
        [stopping] = self.do(self.store.counts([keys.stopping_signals("default")]))
        stops = sum(len(state.stops) for state in self.runs.values())
        assert stopping.used == stops + bool(self.tenant_pause)
        lists = (keys.listed("leases", guard.replica) for guard in self.guards)
        assert sum(self.do(self.store.size(name)) for name in lists) == len(
            self.writes + self.turns
        )


def test_the_guard_follows_the_model(store_url):
    seen, is_long = Counter(), "MAYDAY_FAULT_SECONDS" in os.environ
    chosen = settings(
        max_examples=300 if is_long else 40,
        stateful_step_count=50,
        deadline=None,
        database=None,
        derandomize=not is_long,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Machine(store_url, seen), settings=chosen)
    print(dict(seen))
    refusals = {"run-paused", "run-closed", "outcome-unknown", "too-early", "budget-exhausted"}
    assert seen.keys() >= refusals | {"approval-required", "unheard", "late", "write abandoned"}
    assert all(seen[kind] for kind in READS_AND_ANSWERS)
