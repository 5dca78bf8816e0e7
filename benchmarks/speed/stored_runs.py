"""Fills a store with runs through the guard, which is much quicker than through a socket."""

from pathlib import Path

from benchmarks.speed import texts
from proxy.config.loader import load_policy
from proxy.core.caller import Caller
from proxy.core.context import RunContext
from proxy.core.observation import observe_history
from proxy.guard import Guard
from proxy.store.open import open_store
from proxy.wire.formats.chat import FORMAT as CHAT


async def fill(policy_file: Path, count: int) -> None:
    """Each run has a goal, and has made a call and got its result."""
    policy = load_policy(policy_file)
    call = texts.reply(0)
    messages = [{"role": "user", "content": texts.sentence(25)}, call, *texts.answers(call, 400)]
    request = CHAT.read_request("/v1/chat/completions", {}, {"messages": messages})

    def begin(ctx: RunContext) -> None:
        observe_history(ctx, request)
        ctx.run.mark_active(ctx.now)

    store = await open_store(policy.store)
    try:
        guard = Guard(policy, store)
        for _ in range(count):
            await guard.on_run(Caller("default", texts.identifier("job-")), "openai", begin)
    finally:
        await store.close()
