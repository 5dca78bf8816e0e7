"""A bare agent in front of a running Mayday, and the policies that these tests share."""

import asyncio
import json

from tests.support.conversation import readable
from tests.support.mayday import until
from tests.support.model import Conversation, Turn

REFUND = ("refund_order", {"order": "A-17", "amount": 10})
LOOKUP = ("get_order", {"order": "A-17"})
WRITE = ("update_order", {"order": "A-17"})
REFUNDS = Turn("One moment.", [REFUND])
SAFE_MESSAGE = "I have paused this task and asked a person to look at it."


def policy(budgets=None, top="", **paused):
    """Refunds need approval. Keywords go under `paused`."""
    rules = {
        "require_approval": [{"tool": "refund_*", "reason": "Refunds are checked"}],
        "paused": {"keep_alive_seconds": 0.05, **paused},
        "budgets": {"run": budgets or {}},
    }
    return f"defaults: {json.dumps(rules)}\n{top}"


class Agent(Conversation):
    def __init__(self, m, format, stream=False, *, run="job", headers=None, **extra):
        super().__init__(format, stream, **extra)
        self.m, self.run, self.headers = m, run, headers

    @property
    def url(self):
        return f"{self.m.url}{f'/r/{self.run}' if self.run else ''}/{self.upstream}"

    async def turn(self):
        return await self.ask(self.m.http, self.url, self.headers)

    def open(self):
        """The response itself, for a test that reads it bit by bit."""
        return self.m.http.post(self.url + self.path, json=self.body, headers=self.headers)

    async def held(self):
        """Begin a turn, and return its task once Mayday holds it."""
        task = asyncio.create_task(self.turn())
        await until(lambda: self.m.guard.changes.holds or task.done())
        assert not task.done(), task.result()
        return task

    async def usage(self):
        return (await self.m.run(self.run))["usage"]


def withheld(heard, *calls):
    """Whether the reply has no trace of these calls' arguments, and nothing to run."""
    values = [value for _, arguments in calls for value in arguments.values()]
    traces = [value.encode() for value in values if isinstance(value, str)]
    return not heard.calls and not any(trace in readable(heard.raw) for trace in traces)
