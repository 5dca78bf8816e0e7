"""Links from something that a run was given back to the run, for requests that name none."""

from operator import eq

from msgspec import Struct

from proxy.core import keys
from proxy.core.call import Call
from proxy.core.context import RunContext
from proxy.core.hashing import digest
from proxy.core.run import latest
from proxy.core.transaction import Transaction

RELEASED_SECONDS = 600  # how long after a reply its call is still expected at an MCP endpoint
RETRY_SECONDS = 3600  # how long a refused request's retry is expected
_RIVAL_SECONDS = 300
_MAX_WAITING = 64


class RunLink(Struct, omit_defaults=True):
    run: str
    at: float
    # Several runs can be given the very same thing. Each request that brings it back takes one.
    waiting: list[str] = []
    traits: dict[str, list[int]] = {}  # by run
    seconds: int = 0  # how long it is of use, if not as long as its run

    def expires_at(self, txn: Transaction) -> float:
        return self.at + self.seconds if self.seconds else txn.kept_until

    def likeliest(self, traits: list[int]) -> str:
        """The run with the most traits in common. Among equals, the newest that is awaited."""
        runs = (*reversed(self.waiting), self.run, *reversed(self.traits))
        return max(runs, key=lambda run: sum(map(eq, self.traits.get(run, ()), traits)))


def add_link(
    ctx: RunContext, mark: str, *, unique: bool, traits: list[int] | None = None, seconds: int = 0
) -> None:
    run, txn, key = ctx.run, ctx.txn, keys.link(ctx.run.tenant, mark)
    link = RunLink(run.id, ctx.now, seconds=seconds)
    if unique:
        txn.append(key, link, link.expires_at(txn))
        return
    earlier = txn.load(key, RunLink, usually_absent=True)
    rivals = earlier.waiting if earlier and earlier.at > ctx.now - _RIVAL_SECONDS else []
    link.waiting = latest([*(other for other in rivals if other != run.id), run.id], _MAX_WAITING)
    known = [one for one in earlier.traits.items() if one[0] != run.id] if earlier else []
    known += [(run.id, traits)] if traits else []
    link.traits = dict(latest(known, _MAX_WAITING))
    txn.put(key, link, link.expires_at(txn))


def take_link(txn: Transaction, key: str, seen: RunLink, traits: list[int]) -> str:
    link = txn.load(key, RunLink) or seen
    if (run := link.likeliest(traits)) in link.waiting:
        link.waiting.remove(run)
        link.run = run
        txn.put(key, link, link.expires_at(txn))
    return run


def requeue_link(txn: Transaction, key: str, run: str) -> None:
    """A refused MCP call may come again, and must not pass as another run's that is the same."""
    if (link := txn.load(key, RunLink)) and run not in link.waiting:
        link.waiting.insert(0, run)  # the last to be taken, so it starves no other
        txn.put(key, link, link.expires_at(txn))


def join_parent(txn: Transaction, tenant: str, conversation: str, parent: str) -> str:
    """A sub-agent's conversation belongs to the run of the one that started it."""
    own, parents = (keys.link(tenant, digest("conversation", c)) for c in (conversation, parent))
    if (link := txn.load(own, RunLink)) is None:
        link = txn.load(parents, RunLink) or RunLink(parent, txn.now)
        txn.put(own, link, txn.kept_until)
    return link.run


def released_mark(call: Call, tool: str) -> str:
    return digest("handed", tool, call.fingerprint)
