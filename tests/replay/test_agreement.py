"""A conversation that has crossed the proxy gets the same verdict when it is replayed."""

import pytest

from proxy.replay.recording import Recording
from proxy.replay.replayer import Replayer
from tests.support.model import FORMATS
from tests.triggers.scripts import CASES, Played, policy


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
async def test_live_and_replay_agree_in_every_format(mayday, model, case):
    """It is recorded in shadow mode, and the replay of that same policy is held against enforce."""
    shadow = await mayday(policy(case.rules, "shadow"), store="sqlite:///:memory:")
    enforce = await mayday(policy(case.rules))
    replayer = Replayer(shadow.guard.policy)
    for format in FORMATS:
        near = Played(shadow, model, format, f"near-{format}")
        await near.play(case.near_miss)
        assert (await replayer.replay(Recording(near.body))).paused_at is None

        recorded, live = (Played(m, model, format, format) for m in (shadow, enforce))
        await recorded.play(case.fires)
        await live.play(case.fires)
        outcome = await replayer.replay(Recording(recorded.body))
        (signal,) = await enforce.signals(run_id=format)
        assert (outcome.trigger, outcome.reason) == (signal["trigger"], signal["reason"])
        in_reply = signal["blocked_calls"] or case.trigger == "answer_wording"
        assert outcome.paused_at == live.signalled_at - (not in_reply)
