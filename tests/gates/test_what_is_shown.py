"""A reviewer sees the part of a long call that met the gate."""

import json

import pytest

from tests.support.model import Conversation, Turn

POLICY = """
defaults:
  paused: {on_blocked: error}
  require_approval: [{path: "migrations/**"}, {adds: eval}, {command: git push}]
"""
CODE = "".join(f"def helper_{n}(value): return value + {n}\n" for n in range(600))
ADDED = CODE.replace("def ", "+def ")
FILES = {"a.py": ADDED, "migrations/2.sql": "+DROP TABLE orders;\n", "z.py": ADDED}
PATCH = "".join(f"*** Add File: {path}\n{lines}" for path, lines in FILES.items())


def write(content):
    return "Write", {"file_path": "a.py", "content": content}


@pytest.mark.parametrize(
    ("call", "needed"),
    [
        (
            ("apply_patch", {"input": f"*** Begin Patch\n{PATCH}*** End Patch"}),
            "+DROP TABLE orders",
        ),
        (write(f"{CODE}eval(request.body)\n{CODE}"), "eval(request.body)"),
        (write("token = eval(request.body)"), "+token = eval(request.body)"),
        (write('H = "-----BEGIN PRIVATE KEY-----"\nx = eval(y)'), "+x = eval(y)"),
        (("Bash", {"command": f"git commit -m '{CODE[:3000]}' && git push -f o m"}), "push -f o m"),
    ],
    ids=["between long files", "deep in a file", "assigned to a secret", "after a header", "last"],
)
async def test_what_met_the_gate_is_in_the_signal(mayday, model, call, needed):
    m = await mayday(POLICY)
    model.says(Turn(calls=[call]))
    assert (await Conversation("chat").ask(m.http, f"{m.url}/r/job/openai")).status == 402
    signal = await m.signal()
    assert needed in json.dumps(signal)
    (listed,) = await m.signals()
    assert len(listed["blocked_calls"][0]["diff"] or "") < 20_100
