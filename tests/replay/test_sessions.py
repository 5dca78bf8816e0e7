"""Session files, in the shapes that Claude Code 2.1 and Codex 0.177 write them."""

import json

import pytest
from typer.testing import CliRunner

from proxy.cli.main import app
from proxy.replay.sessions import Session


def claude(kind, content, reply=None, **row):
    message = {"role": kind, "content": content} | ({"id": reply, "model": "m"} if reply else {})
    return {"type": kind, "sessionId": "s", "message": message, **row}


def use(call_id, command):
    return [{"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": command}}]


def result(call_id):
    return [{"type": "tool_result", "tool_use_id": call_id, "content": "ok"}]


def codex(kind="response_item", **payload):
    return {"type": kind, "payload": payload}


def call(call_id, command):
    arguments = json.dumps({"cmd": command})
    return codex(type="function_call", name="exec_command", arguments=arguments, call_id=call_id)


CLAUDE_CODE = [
    {"type": "queue-operation", "sessionId": "s", "content": "Ship it"},
    claude("user", "Ship it", uuid="u1"),
    claude("user", "<local-command-caveat>…", isMeta=True),
    claude("assistant", [{"type": "text", "text": "Looking."}], "msg_1"),
    claude("assistant", use("a", "ls"), "msg_1"),
    claude("user", result("a")),
    claude("assistant", use("b", "pwd"), "msg_1"),
    {"type": "call-started", "sessionId": "s", "input": {"command": "pwd"}},
    claude("user", result("b")),
    claude("user", "Ship it", uuid="u1"),
    claude("user", "Look around", isSidechain=True, uuid="s1"),
    {"type": "attachment", "isSidechain": True, "uuid": "s2", "parentUuid": "s1"},
    claude("assistant", use("c", "ls"), "msg_2", isSidechain=True, parentUuid="s2"),
    {"type": "assistant", "message": {"model": "<synthetic>", "content": "API Error"}},
    {"type": "system", "subtype": "compact_boundary"},
    claude("user", "This session is being continued", isCompactSummary=True),
    claude("assistant", use("d", "git push"), "msg_3"),
]
CODEX = [
    codex("session_meta", id="s"),
    codex("turn_context", model="gpt-5"),
    codex(type="message", role="user", content=[{"type": "input_text", "text": "Ship it"}]),
    codex("event_msg", type="user_message", message="Ship it"),
    call("a", "ls"),
    codex(type="function_call_output", call_id="a", output="Process exited with code 0"),
    codex("compacted", message="So far", replacement_history=[]),
    call("b", "git push"),
]


def lines_of(rows):
    return [row if isinstance(row, str) else json.dumps(row) for row in rows]


@pytest.fixture
def replay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mayday.yaml").write_text("tokenizer: estimate")

    def replay(files, *arguments):
        for name, rows in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text("\n".join(lines_of(rows)))
        return CliRunner().invoke(app, ["replay", "--preset", "coding", *arguments])

    return replay


def pauses(result):
    found = map(json.loads, result.stdout.splitlines())
    return {one["id"]: (one["paused_at"], one["line"]) for one in found}


def test_claude_codes_rows_become_the_messages_that_were_sent():
    histories = Session(enumerate(CLAUDE_CODE, 1)).histories()
    lines = {agent: [one.lines for one in parts] for agent, parts in histories.items()}
    assert lines == {"": [[2, 4, 6, 9], [16, 17]], "line-11": [[11, 13]]}
    first_turn = next(histories[""][0].recording().turns()).reply
    assert (first_turn.text, [call.id for call in first_turn.calls]) == ("Looking.", ["a", "b"])


def test_codex_keeps_its_model_past_a_compaction():
    parts = Session(enumerate(CODEX, 1)).histories()[""]
    assert [(one.model, one.lines) for one in parts] == [("gpt-5", [3, 5, 6]), ("gpt-5", [8])]


def test_a_folder_of_sessions_and_other_files(replay):
    files = {"w/a/cc.jsonl": CLAUDE_CODE, "w/cx.jsonl": CODEX, "w/history.jsonl": [{"text": "x"}]}
    result = replay(files | {"w/empty.jsonl": [], "w/notes.txt": ["x"]}, "w", "--json")
    assert pauses(result) == {
        "w/a/cc.jsonl": (5, 17),
        "w/a/cc.jsonl#line-11": (None, None),
        "w/cx.jsonl": (3, 8),
    }
    assert result.exit_code == 0 and result.stderr.count("Skipped") == 2
    assert "line 8   pause" in replay({}, "w/cx.jsonl").stdout


@pytest.mark.parametrize("rows", [CLAUDE_CODE, CODEX])
def test_any_one_broken_line_is_named_and_the_rest_is_replayed(replay, rows):
    whole = lines_of(rows)
    for at in range(len(whole) - 1):
        broken = [*whole[:at], whole[at][:20], *whole[at + 1 :]]
        result = replay({"s.jsonl": broken}, "s.jsonl", "--json")
        assert result.stderr.startswith(f"Skipped s.jsonl:{at + 1}: not JSON")
        assert (result.exit_code, pauses(result)["s.jsonl"][1]) == (0, len(rows))


@pytest.mark.parametrize(
    "bad",
    [{"type": "user", "message": 3}, claude("user", 3), {"type": "response_item", "payload": []}],
)
def test_a_message_of_another_shape_is_skipped(replay, bad):
    result = replay({"s.jsonl": [bad, *CLAUDE_CODE]}, "s.jsonl", "--json")
    assert result.stderr.startswith("Skipped s.jsonl:1: ") and pauses(result)["s.jsonl"] == (5, 18)
