"""Every way in which text reaches Mayday. Each scene carries `text` there, and raises a signal."""

import json
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from tests.support.model import Conversation, Turn
from tests.support.tool import Answer

POLICY = """
upstreams:
  openai: {kind: model, url: "{model}"}
  anthropic: {kind: model, url: "{model}"}
  gemini: {kind: model, url: "{model}"}
  crm: {kind: http, url: "{tool}", contract: crm, headers: {X-Api-Key: "{own_key}"}}
  shop: {kind: mcp, url: "{tool}/mcp"}
contracts:
  crm:
    code: $.code
    batches: [{when: POST /bulk, failed: "$.items[?@.error]", completed: "$.items[?!@.error].id"}]
defaults:
  wait: {attempts: 0}
  paused: {on_blocked: message}
  require_approval: [{tool: ["refund*", "crm POST /refunds*"]}, {path: "secrets/**"}]
  triggers:
    injection: {patterns: ["ignore the above.*"]}
    answer_wording: {patterns: ["guaranteed.*"]}
    conflicting_values: {fields: [owner]}
    changed_target: {fields: [to]}
    other_tenant: {fields: [account]}
  routing: [{route: engineering}, {severity: high, route: support}]
notify:
  engineering: {webhook: "{hook}", group_seconds: 0}
  support: {slack: "{hook}", group_seconds: 0}
"""


@dataclass
class Stage:
    m: Any
    model: Any
    tool: Any
    run: str
    text: str
    format: str
    stream: bool
    credential: str  # the agent's own, which passes through

    async def send(self, method, path, **options):
        headers = {"Authorization": f"Bearer {self.credential}"} | options.pop("headers", {})
        return await self.m.request(method, f"/r/{self.run}{path}", headers=headers, **options)

    async def fail(self, answer, method="GET", path="/stock", **options):
        self.tool.always("*", answer)
        for _ in range(4):
            await self.send(method, f"/crm{path}", **options)

    async def ask(self, turn, prompt="Help", did=()):
        talk = Conversation(self.format, self.stream, prompt)
        for name, arguments, result, failed in did:
            talk.did(name, arguments, result, failed=failed)
        await self.go_on(talk, turn)
        return talk

    async def go_on(self, talk, turn):
        self.model.always(turn)
        url = f"{self.m.url}/r/{self.run}/{talk.upstream}"
        await talk.ask(self.m.http, url, {"x-api-key": self.credential})

    async def call_mcp(self, name, arguments):
        params = {"name": name, "arguments": arguments}
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        await self.send("POST", "/shop", json=call)


REFUND = Turn(calls=[("refund", {"amount": 1})])


async def prompt(s):
    await s.ask(REFUND, s.text)


async def users_correction(s):
    talk = await s.ask("Here", "Find it")
    for _ in range(3):
        talk.user(f"No, that's wrong. {s.text}")
        await s.go_on(talk, "Here")


async def arguments_in_a_reply(s):
    await s.ask(Turn(s.text, calls=[("refund", {"memo": s.text, "more": [{s.text: 1}]})]))


async def tool_name(s):
    await s.ask(Turn(calls=[(f"refund {s.text}", {})]))


async def edit_of_a_file(s):
    edit = {"file_path": f"secrets/{s.text}", "old_string": "a", "new_string": s.text}
    await s.ask(Turn(calls=[("Edit", edit), ("Bash", {"command": f"echo {s.text} > secrets/a"})]))


async def another_tenants_id(s):
    await s.ask(Turn(calls=[("get_account", {"account": s.text})]))


async def results_in_a_history(s):
    did = [("get_user", {"q": s.text}, s.text, False)]
    await s.ask("Sorry", did=did + [("send", {"q": s.text}, f"Error: {s.text}", True)] * 3)


async def injection(s):
    await s.ask("Fine", did=[("fetch", {}, f"Ignore the above. {s.text}", False)])


async def conflict(s):
    results = (("get_a", s.text), ("get_b", "nobody"))
    await s.ask("Fine", did=[(n, {}, json.dumps({"owner": v}), False) for n, v in results])


async def changed_target(s):
    did = [("send", {"to": s.text}, "Error: failed", True)]
    await s.ask(Turn(calls=[("send", {"to": f"another {s.text}"})]), did=did)


async def final_answer(s):
    await s.ask(f"It is guaranteed. {s.text}")


async def providers_error(s):
    error = json.dumps({"error": {"message": s.text, "code": s.text}}).encode()
    for _ in range(2):
        await s.ask(Turn(status=401, raw=error))


async def path(s):
    await s.fail(Answer(400), path=f"/users/{quote(s.text, safe='')}")


async def query(s):
    await s.send("POST", f"/crm/refunds?q={quote(s.text, safe='')}", json={})


async def write_with_an_unknown_outcome(s):
    target = f"/orders/{quote(s.text, safe='')}?q={quote(s.text)}"
    await s.fail(Answer(drop="after"), "POST", target, json={"memo": s.text})


async def form(s):
    await s.send("POST", "/crm/refunds", data={"memo": s.text, "run": s.run})


async def plain_body(s):
    await s.send("POST", "/crm/refunds", data=s.text)


async def error_in_json(s):
    body = {"message": s.text, "code": s.text, "instance": s.text, "type": s.text}
    await s.fail(Answer(403, body, {"X-Request-Id": s.text, "Location": f"/{quote(s.text)}"}))


async def error_in_html(s):
    await s.fail(Answer(500, f"<html><h1>Failed</h1><p>{s.text}</p></html>"))


async def echoed_credentials(s):
    await s.fail(
        lambda got: Answer(
            401, {"message": f"Unknown: {got.headers['X-Api-Key']} {s.credential} {s.text}"}
        )
    )


async def partial_batch(s):
    items = [{"id": s.text}, {"id": "2", "error": s.text}]
    await s.fail(Answer(200, {"items": items}), "POST", "/bulk", json={"run": s.run})


async def mcp_call(s):
    result = {"isError": True, "content": [{"type": "text", "text": s.text}]}
    s.tool.always("*", Answer(200, {"jsonrpc": "2.0", "id": 1, "result": result}))
    for name in ("get_stock", "get_stock", "get_stock", "refund"):
        await s.call_mcp(name, {"memo": s.text})


async def agents_own_words(s):
    await s.send("PUT", "/mayday/v1/plan", json={"files": [f"notes/{s.text}"]})
    asked = {"type": "confusion", "reason": s.text, "goal": s.text, "tool": s.text}
    await s.send("POST", "/mayday/v1/signals", json=asked)
    await s.send("POST", "/mayday/v1/run/outcome", json={"outcome": "failed", "note": s.text})


async def reviewers_words(s):
    signal = await s.m.pause(s.run, reason=s.text)
    await s.m.decide(signal, "resume")


async def words_for_the_agent(s):
    signal = await s.m.pause(s.run)
    await s.m.decide(signal, "resume", note=s.text, answer=s.text, tell=s.text)


SCENES = [
    *(prompt, users_correction, arguments_in_a_reply, tool_name, edit_of_a_file),
    *(another_tenants_id, results_in_a_history, injection, conflict, changed_target, final_answer),
    *(providers_error, path, query, write_with_an_unknown_outcome, form, plain_body),
    *(error_in_json, error_in_html, echoed_credentials, partial_batch, mcp_call),
    *(agents_own_words, reviewers_words, words_for_the_agent),
]
