"""A pretend model. It answers "Refund 90" with a call to the tool refund, then with its result."""

import json
import re
import uuid

from aiohttp import web


async def complete(request):
    asked = await request.json()
    last = asked["messages"][-1]
    message = {"role": "assistant", "content": "I can't do that, I'm afraid."}
    if last["role"] == "tool":
        message["content"] = f"Done: {last['content']}"
    elif amount := re.fullmatch(r"Refund (\d+)", last["content"]):
        function = {"name": "refund", "arguments": json.dumps({"amount": int(amount[1])})}
        call = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
        message |= {"content": None, "tool_calls": [call]}
    reason = "tool_calls" if "tool_calls" in message else "stop"
    choices = [{"index": 0, "message": message, "finish_reason": reason}]
    usage = {"prompt_tokens": 2000, "completion_tokens": 500}
    return web.json_response({"model": asked["model"], "choices": choices, "usage": usage})


app = web.Application()
app.router.add_post("/v1/chat/completions", complete)
web.run_app(app, host="127.0.0.1", port=9000, print=lambda _: print("Model ready.", flush=True))
