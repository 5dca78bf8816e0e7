"""A pretend model. It answers "Refund 6000" with a call to the tool refund_order."""

import json
import uuid

from aiohttp import web


async def complete(request):
    asked = (await request.json())["messages"][-1]["content"]
    arguments = json.dumps({"amount": int(asked.split()[-1])})
    function = {"name": "refund_order", "arguments": arguments}
    call = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
    message = {"role": "assistant", "tool_calls": [call]}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
    return web.json_response({"choices": [choice]})


app = web.Application()
app.router.add_post("/v1/chat/completions", complete)
web.run_app(app, host="127.0.0.1", port=9000, print=lambda _: print("Model ready.", flush=True))
