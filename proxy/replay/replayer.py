"""Recorded conversations through the guard, each on a store of its own that is then dropped."""

import time
from collections.abc import Iterable
from functools import partial
from itertools import filterfalse

from msgspec import Struct
from msgspec.structs import replace

from proxy.config.policy import Defaults, Policy
from proxy.config.rules import Budgets
from proxy.core.budgets import PERIODS
from proxy.core.caller import Caller
from proxy.core.conversation import ModelRequest
from proxy.core.events import Event, Nudged, SignalRaised
from proxy.core.model.call import ModelCall
from proxy.core.observation import observe_steps
from proxy.core.problems import Refusal
from proxy.guard import Guard
from proxy.metering.prices import Prices
from proxy.metering.tokens import TokenCounter
from proxy.replay.recording import RecordedTurn, Recording
from proxy.store.open import open_store


class ReplayNotice(Struct, frozen=True):
    """A nudge, a signal that would not have paused the run, or a refusal that has no signal."""

    at: int
    trigger: str
    action: str  # `nudge`, `notify`, `block` or `refuse`
    reason: str


class ReplayResult(Struct):
    paused_at: int | None = None  # the index of the message that raised the first pausing signal
    trigger: str | None = None
    type: str | None = None
    reason: str | None = None
    notices: list[ReplayNotice] = []


class Replayer:
    def __init__(self, policy: Policy, tenant: str = "default", workflow: str | None = None):
        self._policy = _enforcing(policy, tenant, workflow)
        self._caller = Caller(tenant, "replay", workflow=workflow)
        needed = _counts_tokens(self._policy.defaults.budgets)
        self._tokens = TokenCounter(policy.tokenizer if needed else "estimate")
        self._prices = Prices(policy.prices)
        self._now = time.time()  # a recording has no times, so the clock stands still

    async def replay(self, recording: Recording) -> ReplayResult:
        """Up to the first pause: what the agent did after that, it would not have done."""
        await self._tokens.loaded()
        store = await open_store("sqlite:///:memory:")
        try:
            guard = Guard(self._policy, store, lambda: self._now)
            guard.tokens, guard.prices = _CachingTokenCounter(self._tokens), self._prices
            return await _Playback(guard, self._caller, recording).play()
        finally:
            await store.close()


class _CachingTokenCounter(TokenCounter):
    """Every turn carries the same texts again. A recording is in memory anyway, so keep them."""

    def __init__(self, counter: TokenCounter) -> None:
        super().__init__("estimate")
        self._counter = counter
        self._counts: dict[str, int] = {}

    async def count(self, texts: Iterable[str]) -> int:
        texts = list(texts)
        for text in filterfalse(self._counts.__contains__, texts):
            self._counts[text] = await self._counter.count([text])
        return sum(map(self._counts.__getitem__, texts))


class _Playback:
    def __init__(self, guard: Guard, caller: Caller, recording: Recording) -> None:
        self._guard = guard
        self._caller = caller
        self._recording = recording
        self._upstream = recording.format.vendor
        self._result = ReplayResult()
        self._items = range(0)  # of the history, which the guard is looking at
        guard.listeners.append(self._note_signal)

    async def play(self) -> ReplayResult:
        for recorded in self._recording.turns():
            await self._read_ahead(recorded)
            try:
                await self._call_model(recorded)
            except Refusal as refusal:
                self._note_refusal(refusal)
            if self._result.trigger:
                break
        return self._result

    async def _read_ahead(self, recorded: RecordedTurn) -> None:
        """Results that came together are read one by one, to see which of them raises a signal."""
        history = self._recording.request.history
        for index in [index for index in recorded.new if history[index].role != "system"][:-1]:
            self._items = range(index, index + 1)
            read = partial(observe_steps, request=self._request(index + 1))
            await self._guard.on_run(self._caller, self._upstream, read)

    async def _call_model(self, recorded: RecordedTurn) -> None:
        asked, reply = recorded.asked, recorded.reply
        self._items = range(max(0, asked - 1), max(1, asked))
        call = ModelCall(self._request(asked), self._upstream)
        async with self._guard.reserve_model(
            self._caller, call, self._recording.format
        ) as reservation:
            await reservation.admit()
            if reply and not self._result.trigger:
                self._items = range(asked, asked + bool(reply.text) + len(reply.calls))
                reservation.sending()
                await reservation.record_reply(reply)
                await reservation.judge(text_shown=False)

    def _request(self, items: int) -> ModelRequest:
        whole = self._recording.request
        whole.description_of("")  # so that the tools are read once, and not by every copy
        return replace(whole, history=whole.history[:items])

    def _note_signal(self, event: Event) -> None:
        result = self._result
        if not isinstance(event, SignalRaised | Nudged) or result.trigger:
            return
        at = self._message_index(event.tool)
        if isinstance(event, Nudged):
            result.notices.append(ReplayNotice(at, event.trigger, "nudge", event.reason))
        elif event.action == "pause":
            result.paused_at, result.trigger = at, event.trigger
            result.type, result.reason = event.type, event.reason
        else:
            result.notices.append(ReplayNotice(at, event.trigger, event.action, event.reason))

    def _note_refusal(self, refusal: Refusal) -> None:
        notices = self._result.notices
        is_known = refusal.signal_id or any(one.trigger == refusal.kind for one in notices)
        if not is_known and not self._result.trigger:
            notices.append(
                ReplayNotice(self._message_index(None), refusal.kind, "refuse", refusal.detail)
            )

    def _message_index(self, tool: str | None) -> int:
        """A reply can span messages. Then it is the first that calls the tool."""
        history = self._recording.request.history
        calling = (at for at in self._items if (call := history[at].call) and call.name == tool)
        return self._recording.message_indexes[next(calling, self._items[0])]


def _enforcing(policy: Policy, tenant: str, workflow: str | None) -> Policy:
    """The same rules for everyone, out of shadow mode, which would hide what pauses.

    So would `allow`, and a recording doesn't say which upstream it came from.
    """
    rules = policy.rules_for(tenant, workflow).model_dump(exclude_unset=True, by_alias=True)
    defaults = Defaults.model_validate(rules | {"mode": "enforce", "allow": {}})
    fields = {name: getattr(policy, name) for name in Policy.model_fields}
    fields.update(defaults=defaults, tenants={})
    return Policy.model_construct(**fields)


def _counts_tokens(budgets: Budgets) -> bool:
    spends = [budgets.run, *(getattr(budgets.tenant, period) for period in PERIODS)]
    return any(spend and (spend.tokens, spend.usd) != (None, None) for spend in spends)
