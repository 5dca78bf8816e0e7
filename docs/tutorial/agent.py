"""A tiny agent. It asks the model, and "runs" the tool that the model calls by printing it."""

import json
import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen

BASE_URL = "http://127.0.0.1:8787/openai/v1"  # Mayday, in place of https://api.openai.com/v1

body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": sys.argv[1]}]}
headers = {"Content-Type": "application/json"}
request = Request(f"{BASE_URL}/chat/completions", json.dumps(body).encode(), headers)
print("Asking the model...", flush=True)
try:
    with urlopen(request) as reply:
        message = json.load(reply)["choices"][0]["message"]
except HTTPError as refusal:
    sys.exit(f"Refused: {json.load(refusal)['detail']}")
for call in message["tool_calls"]:
    print("Running", call["function"]["name"], call["function"]["arguments"])
