"""Claude Code's and Codex's session files, which hold one row for each thing that happened."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from proxy.core.errors import BadInput
from proxy.replay.recording import Recording
from proxy.wire.registry import FORMATS

Row = dict[str, Any]

_NO_MODEL = "<synthetic>"  # what Claude Code wrote itself, such as an API error


@dataclass
class History:
    """What one agent said and was told, from its start or a compaction to the next compaction."""

    format: str
    model: str = ""
    messages: list[Row] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)  # where each message begins in the file

    def recording(self) -> Recording:
        format = FORMATS[self.format]
        document = dict.fromkeys(format.own_keys, "") | {"model": self.model}
        return Recording(document | {format.history_key: self.messages})


def is_session_row(row: Row) -> bool:
    return isinstance(row.get("type"), str) and not is_conversation(row)


def is_conversation(row: Row) -> bool:
    is_claude_codes = "sessionId" in row and "type" in row  # some of its rows have an `input`
    return not is_claude_codes and any(one.history_key in row for one in FORMATS.values())


class Session:
    """The histories in a file, by agent: "" for the main one, and a name for each side chain."""

    def __init__(self, rows: Iterable[tuple[int, Row]]) -> None:
        self.skipped: list[tuple[int, str]] = []  # messages that can't be read: line and cause
        self._histories: dict[str, list[History]] = {}
        self._agents: dict[str, str] = {}  # by a row's id
        self._replies: dict[str, Row] = {}  # by the provider's id
        for line, row in rows:
            try:
                if "payload" in row:
                    self._add_codex_row(line, row)
                else:
                    self._add_claude_code_row(line, row)
            except BadInput as error:
                self.skipped.append((line, str(error)))

    def histories(self) -> dict[str, list[History]]:
        found = {name: [h for h in all_ if h.messages] for name, all_ in self._histories.items()}
        return {name: histories for name, histories in found.items() if histories}

    def _add_claude_code_row(self, line: int, row: Row) -> None:
        if _text(row, "uuid") in self._agents:  # a resumed session may write its rows again
            return
        agent = ""
        if row.get("isSidechain"):
            parents = self._agents.get(_text(row, "parentUuid"))
            agent = _text(row, "agentId") or parents or f"line-{line}"
        if uuid := _text(row, "uuid"):
            self._agents[uuid] = agent
        history = self._current(agent, "messages")
        if row.get("subtype") == "compact_boundary":
            self._histories[agent].append(History("messages", history.model))
        if row.get("type") not in ("user", "assistant") or row.get("isMeta"):
            return
        if not isinstance(written := row.get("message"), dict):
            raise BadInput("`message` must be an object")
        if written.get("model") == _NO_MODEL:
            return
        content = written.get("content")
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        message = _checked("messages", {"role": row["type"], "content": blocks or []})
        history.model = _text(written, "model") or history.model
        # Each block of a reply has a row, and a result may stand between two of them.
        if reply_id := _text(written, "id"):
            reply = self._replies.setdefault(reply_id, message)
            if reply is not message:
                reply["content"] += message["content"]
                return
        history.messages.append(message)
        history.lines.append(line)

    def _add_codex_row(self, line: int, row: Row) -> None:
        kind, payload = row.get("type"), row["payload"]
        if kind not in ("turn_context", "response_item", "compacted"):
            return
        if not isinstance(payload, dict):
            raise BadInput("`payload` must be an object")
        history = self._current("", "responses")
        if kind == "turn_context":
            history.model = _text(payload, "model") or history.model
        elif kind == "compacted":
            self._histories[""].append(History("responses", history.model))
        else:
            history.messages.append(_checked("responses", payload))
            history.lines.append(line)

    def _current(self, agent: str, format: str) -> History:
        histories = self._histories.setdefault(agent, [])
        if not histories or histories[-1].format != format:
            histories.append(History(format))
        return histories[-1]


def _checked(format: str, message: Row) -> Row:
    FORMATS[format].read_request("", {}, {FORMATS[format].history_key: [message]})
    return message


def _text(row: Row, key: str) -> str:
    return value if isinstance(value := row.get(key), str) else ""
