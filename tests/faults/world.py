"""Replicas on one store, upstreams that misbehave on cue, and a record of all that happened."""

import asyncio
import json
import re
import socket
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import count

import aiohttp
from yarl import URL

from tests.support.model import Conversation
from tests.support.tool import Answer

TOKENS, TOOL_CALLS, OUTPUT = 800, 4, 100
NUDGE = "Leave that account alone."
FORMATS = ("chat", "responses", "messages", "gemini", "converse", "interactions")
_SAFE_MESSAGE = "I have paused this task and asked a person to look at it."
_EXCHANGE_SECONDS = 120  # after which no request for it can still be on its way

POLICY = f"""
limits: {{open_signals: 1000000}}  # many episodes leave theirs undecided
upstreams:
  openai: {{kind: model, url: "{{model}}"}}
  anthropic: {{kind: model, url: "{{model}}"}}
  gemini: {{kind: model, url: "{{model}}"}}
  crm: {{kind: http, url: "{{tool}}"}}
  desk: {{kind: mcp, url: "{{tool}}/mcp"}}
  hasty: {{kind: http, url: "{{tool}}", timeout: 0.3}}
  brief-crm: {{kind: http, url: "{{tool}}", timeout: 2}}
  brief-model: {{kind: model, url: "{{model}}", timeout: 2}}
defaults:
  budgets:
    run: {{tokens: 1000000}}
    tenant: {{day: {{tokens: 1000000000, usd: 1000000}}}}
    user: {{month: {{tokens: {TOKENS}}}}}
  triggers: {{budget_warning: {{action: ignore}}}}
  paused: {{on_blocked: error, model_calls: 100}}
  require_approval: [{{tool: "*refund*", reason: Refund}}]
  workflows:
    frugal: {{budgets: {{run: {{tokens: {TOKENS}, tool_calls: {TOOL_CALLS}}}}}}}
    patient: {{paused: {{on_blocked: hold, hold_seconds: 20}}}}
    nudged: {{triggers: {{same_error: {{action: nudge, message: {NUDGE}}}}}}}
"""


@dataclass
class Exchange:
    """One request of an agent, and what became of it."""

    sent: bytes
    turn: object = None  # or an async function that gives it
    arrived: asyncio.Event = field(default_factory=asyncio.Event)
    received: object = None  # as the model saw it
    is_steered: bool = False  # Mayday may change it, and the model may be asked again
    may_be_stopped: bool = False  # its run may pause, and then gets the safe message
    asked_at: float = field(default_factory=time.monotonic)
    arrived_at: float = 0


async def until_done_or(task, condition):
    """True if the condition came to hold while the task was still running."""
    while not (task.done() or condition()):
        await asyncio.wait([task], timeout=0.02)
    return not task.done()


class World:
    def __init__(self, model, tool, replicas):
        self.model, self.tool = model, tool
        self.replicas, self.up = replicas, list(replicas)
        self.operations = Counter()  # the requests of agents and reviewers, by replica
        self.last_moments = []  # (from, to) in which a primary took commits that may be lost
        self.outages = []  # for each failover, the seconds until a write passed
        self.seen = Counter()  # the kinds of event that have happened
        self.broken = defaultdict(list)  # by promise
        self.signals = set()  # that an agent or a reviewer was told of
        self.decisions = []  # (signal, decision) that a reviewer was told were made
        self.runs = set()
        self.plans = {}  # by path: how the tool treats the next request
        self.visits = defaultdict(str)  # by path: a G or P for each GET or POST that the tool got
        self._applied = Counter()
        self._exchanges = {}
        self._numbers = count()
        model.always(self._model_says)
        tool.always("*", self._tool_says)

    def name(self, kind):
        return f"{kind}-{next(self._numbers)}"

    def run(self, kind):
        self.runs.add(run := self.name(kind))
        return run

    def check(self, promise, holds, what):
        if not holds:
            self.broken[promise].append(what)

    @property
    def applied(self):
        """The tool's ledger, as the times that each path was written."""
        self._applied.update(one.path for one in self.tool.ledger)
        self.tool.ledger.clear()
        return self._applied

    def drop_old_requests(self):
        """The scripted upstreams keep each request whole, which a long run has no room for."""
        self.check("told", not self.model.refusals, self.model.refusals)
        self.seen["model call"] += len(self.model.requests)
        self.model.forget()
        self.tool.requests.clear()
        oldest = time.monotonic() - _EXCHANGE_SECONDS
        self._exchanges = {k: one for k, one in self._exchanges.items() if one.asked_at > oldest}

    def failover_may_forget(self, exchange):
        """Whether the call may have been admitted in a primary's last moment."""
        asked, arrived = exchange.asked_at, exchange.arrived_at
        return any(asked <= end and start <= arrived for start, end in self.last_moments)

    async def request(self, rng, method, path, *, on=None, review=False, **options):
        """None if the replica died first."""
        replica = on or rng.choice(self.up)
        self.operations[replica] += 1
        try:
            got = await (replica.review if review else replica.request)(method, path, **options)
        except aiohttp.ClientError:
            self.seen["request cut off"] += 1
            return None
        await self._note(got.status, got.headers, got.problem, got.body)
        return got

    async def write(self, rng, run, path, *, upstream="crm", key=None, **options):
        options["data"] = _body_of(path, key)
        options["headers"] = _JSON | options.get("headers", {})
        got = await self.request(rng, "POST", f"/r/{run}/{upstream}{path}", **options)
        if got and got.status == 200:
            self.check("bytes", got.body == _answer_of(path), f"the answer to {path}: {got.body}")
            self.seen["late answer"] += "Mayday-Replayed" in got.headers
        return got

    def write_and_do_not_read(self, replica, run, path, upstream="crm"):
        return self.post_and_do_not_read(replica, f"/r/{run}/{upstream}{path}", _body_of(path))

    @asynccontextmanager
    async def post_and_do_not_read(self, replica, path, body):
        """Gives the open socket once a good answer has begun to arrive, or else None."""
        self.operations[replica] += 1
        url = URL(replica.url)
        head = f"POST {path} HTTP/1.1\r\nHost: {url.host}\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"

        def send():
            with suppress(OSError):
                sock.connect((url.host, url.port))
                sock.sendall(head.encode() + body)
                return sock.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"

        with socket.socket() as sock:
            sock.settimeout(60)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 * 1024)  # or it would grow
            yield sock if await asyncio.to_thread(send) else None

    async def call_mcp(self, rng, run, path, key=None):
        """A write, which the tool sees at /mcp{path}. True if the agent got its result."""
        data = _body_of(f"/mcp{path}", key)
        got = await self.request(rng, "POST", f"/r/{run}/desk{path}", data=data, headers=_JSON)
        return bool(got) and b"done: " in got.body

    def plan_turn(self, rng, turn, stream=None, formats=FORMATS):
        format = rng.choice(formats)
        stream = rng.random() < 0.5 if stream is None else stream
        # Otherwise Mayday asks for the usage itself, which is one of the documented changes.
        extra = {"stream_options": {"include_usage": True}} if stream and format == "chat" else {}
        prompt = self.name("prompt")
        talk = Conversation(format, stream, f"{prompt} é", limit=OUTPUT, **extra)
        sent = json.dumps(talk.body, indent=rng.choice((None, 1))).encode()
        self._exchanges[prompt] = exchange = Exchange(sent, turn)
        return talk, exchange

    async def ask(self, rng, run, talk, exchange, *, headers=None, on=None):
        """What the agent heard, or None."""
        path, headers = f"/r/{run}/{talk.upstream}{talk.path}", _JSON | (headers or {})
        exchange.asked_at = time.monotonic()
        got = await self.request(rng, "POST", path, data=exchange.sent, headers=headers, on=on)
        if got is None:
            return None
        heard = talk.read(got.body)
        if got.status >= 400 and not heard.error:  # Bedrock's errors have no such field
            heard.error = got.json
        was_held = headers.get("Mayday-Workflow") == "patient"  # so it may have keep-alives
        was_stopped = exchange.may_be_stopped and heard.text.endswith(_SAFE_MESSAGE)
        if heard.finished and not (heard.error or was_held or was_stopped or exchange.is_steered):
            self.seen["reply compared"] += 1
            is_same = got.body == exchange.received.sent
            self.check("bytes", is_same, f"a reply to {run}: {got.body[-300:]}")
        return heard

    async def decide(self, rng, signal, decision, *, on=None, **body):
        path = f"/signals/{signal}/{decision}"
        got = await self.request(rng, "POST", path, json=body, review=True, on=on)
        if got and got.status == 200:
            self.decisions.append((signal, decision))
        return got and got.status

    async def _note(self, status, headers, problem, body):
        self.seen[problem or "answered"] += 1
        self.check("no internal error", problem != "internal-error", body)
        if signal := headers.get("Mayday-Signal"):
            self.signals.add(signal)
        if status == 503:
            await asyncio.sleep(0.1)

    def _model_says(self, received):
        exchange = self._exchanges[re.search(rb"prompt-\d+", received.body)[0].decode()]
        if not exchange.is_steered:
            self.check("bytes", received.body == exchange.sent, received.body)
            self.check("no duplicate", exchange.received is None, "a model call was sent twice")
        exchange.received, exchange.arrived_at = received, time.monotonic()
        exchange.arrived.set()
        return exchange.turn() if callable(exchange.turn) else exchange.turn

    def _tool_says(self, received):
        path = received.path
        self.visits[path] += received.method[0]
        planned = self.plans.pop(path, Answer())
        if received.method == "GET":
            return replace(planned, body=planned.body or {"exists": path in self.applied})
        key = re.search(rb"key-\d+", received.body)
        self.check("bytes", received.body == _body_of(path, key and key[0].decode()), received.body)
        if path.startswith("/mcp/") and planned.status == 200:
            result = {"content": [{"type": "text", "text": f"done: {path}"}]}
            return replace(planned, body={"jsonrpc": "2.0", "id": 1, "result": result})
        answer = planned.body or _answer_of(path)
        return replace(planned, body={} if path.startswith("/mcp/") else answer)


_JSON = {"Content-Type": "application/json"}


def _body_of(path, key=None):
    keyed = {"idempotency_key": key} if key else {}
    if path.startswith("/mcp/"):
        params = {"name": "create_order", "arguments": {"for": path} | keyed}
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        return json.dumps(call, indent=3).encode()
    if key:
        return json.dumps({"for": path} | keyed).encode()
    return f'{{ "z":1.50,\n"for" : "{path} \\u00e9é"}} '.encode()


def _answer_of(path):
    return b"\xff\x00 done: " + path.encode()
