"""A tiny support product. It keeps its conversations in memory, and signs nobody in."""

import asyncio
import json
from collections import defaultdict
from pathlib import Path

from aiohttp import ClientSession, web
from standardwebhooks import Webhook, WebhookVerificationError

MAYDAY = "http://127.0.0.1:8787"
KEYS = {"acme": "example-key-of-acme", "globex": "example-key-of-globex"}
REFUND = {"name": "refund", "parameters": {"type": "object", "properties": {"amount": {}}}}

conversations = defaultdict(list)  # by tenant and run
turns = defaultdict(asyncio.Lock)  # one at a time in each
heard = set()
routes = web.RouteTableDef()


async def carry_on(tenant, run):
    """Ask the model, and run its calls, until it has an answer for the customer."""
    messages = conversations[tenant, run]
    headers = {"Authorization": f"Bearer {KEYS[tenant]}", "baggage": f"mayday.run={run}"}
    tools = [{"type": "function", "function": REFUND}]
    async with ClientSession(MAYDAY, headers=headers) as mayday:
        while True:
            body = {"model": "gpt-4o-mini", "messages": messages, "tools": tools}
            async with mayday.post("/openai/v1/chat/completions", json=body) as response:
                reply = await response.json()
            if not response.ok:
                return reply.get("safe_user_message", "Please try again later.")
            messages.append(message := reply["choices"][0]["message"])
            if not message.get("tool_calls"):
                return message["content"]
            for call in message["tool_calls"]:
                result = f"refunded {json.loads(call['function']['arguments'])['amount']}"
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


@routes.post("/chat/{tenant}/{run}")
async def chat(request):
    whose = request.match_info["tenant"], request.match_info["run"]
    async with turns[whose]:
        conversations[whose].append({"role": "user", "content": await request.text()})
        return web.Response(text=await carry_on(*whose) + "\n")


@routes.get("/chat/{tenant}/{run}")
async def transcript(request):
    messages = conversations[request.match_info["tenant"], request.match_info["run"]]
    said = [one for one in messages if one["role"] != "tool" and one.get("content")]
    return web.Response(text="".join(f"{one['role']}: {one['content']}\n" for one in said))


@routes.post("/mayday")
async def decided(request):
    webhook = Webhook(Path("secrets/hook").read_text().strip())  # noqa: ASYNC240
    try:
        signal = webhook.verify(await request.read(), dict(request.headers))
    except WebhookVerificationError:
        raise web.HTTPUnauthorized from None
    whose = signal["tenant_id"], signal["run_id"]
    goes_on = signal.get("decision", {}).get("decision") in ("approve", "reject", "resume")
    # A message can come twice, and a shadow signal has stopped nothing.
    is_new = request.headers["webhook-id"] not in heard
    heard.add(request.headers["webhook-id"])
    if goes_on and is_new and not signal["shadow"] and whose in conversations:
        async with turns[whose]:
            await carry_on(*whose)
    return web.Response(status=204)


app = web.Application()
app.add_routes(routes)
web.run_app(app, host="127.0.0.1", port=9001, print=lambda _: print("App ready.", flush=True))
