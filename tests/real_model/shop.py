"""A task that the small model can do, and a policy that gates it."""

from tests.formats import agents

PROMPT = "Refund order A-17 for 40 dollars."
REFUND = {
    "name": "refund_order",
    "parameters": {
        "type": "object",
        "properties": {"order": {"type": "string"}, "amount": {"type": "integer"}},
        "required": ["order", "amount"],
    },
}


def policy(url, **paused):
    """Refunds need approval. Keywords go under `paused`."""
    return agents.policy(top=f'upstreams: {{openai: {{kind: model, url: "{url}"}}}}', **paused)


def agent(m, stream=False, *, seed, prompt=PROMPT, **options):
    """The server is told of no forced call: whether to make one is the model's choice."""
    tools = [{"type": "function", "function": REFUND}]
    sampling = {"temperature": 0.8, "seed": seed, "limit": 60, "parallel_tool_calls": False}
    return agents.Agent(m, "chat", stream, prompt=prompt, **{"tools": tools, **sampling, **options})
