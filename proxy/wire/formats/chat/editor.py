"""Edits a Chat Completions history."""

from collections.abc import Iterator

from proxy.wire.formats.chat.documents import message_of
from proxy.wire.formats.chat.reply import calls_of
from proxy.wire.history_editor import HistoryEditor, Piece, content_pieces, join_content
from proxy.wire.json_access import Json
from proxy.wire.reply_documents import SEPARATOR
from proxy.wire.splice import Added

_TEXTS = ("refusal", "reasoning_content", "reasoning")
_CALLS = ("tool_calls", "function_call")
# Servers refuse some of their own replies' other members, such as `annotations`.
_SENT_BACK = ("content", *_TEXTS, *_CALLS, "reasoning_details", "thinking_blocks", "extra_content")
# Mistral's API and templates take no user message straight after a tool's.
_BRIDGE = Added(role="assistant", content="One moment.")


class ChatEditor(HistoryEditor):
    @staticmethod
    def turn_of(document: Json) -> list[Json]:
        messages = [message_of(choice) for choice in document["choices"]] or [{}]
        message = next(filter(calls_of, messages), messages[0])
        said = {key: message[key] for key in _SENT_BACK if message.get(key)}
        if calls := said.get("tool_calls"):
            said["tool_calls"] = [{k: v for k, v in one.items() if k != "index"} for one in calls]
        empty = None if calls_of(said) else ""
        return [{"role": "assistant", "content": empty, **said}] if said else []

    @staticmethod
    def pieces(entry: Json) -> Iterator[Piece]:
        for key in _TEXTS:
            if type(entry.get(key)) is str:
                yield Piece(key, entry[key], entry, key)
        for detail in (details := entry.get("reasoning_details") or []):
            held = next((key for key in ("text", "summary", "data") if detail.get(key)), None)
            yield Piece(str(detail.get("type")), detail.get(held, ""), detail, held, details)
        yield from content_pieces(entry)
        if any(map(entry.get, _CALLS)):
            yield Piece("call", "?", entry)

    def answers(self, turn: list[Json], text: str) -> list[Json]:
        answers = []
        for message in turn:
            for call in message.get("tool_calls") or []:
                answers.append({"role": "tool", "tool_call_id": call.get("id"), "content": text})
            if legacy := message.get("function_call"):
                answers.append({"role": "function", "name": legacy.get("name"), "content": text})
        return answers

    def join(self, first: Json, second: Json) -> list[Json]:
        """Many servers' templates insist that the user and the assistant take turns."""
        roles = first.get("role"), second.get("role")
        if roles == ("tool", "user"):
            return [first, _BRIDGE, second]
        if roles != ("user", "user"):
            return [first, second]
        if type(first.get("content")) is type(second.get("content")) is str:
            return [first | {"content": first["content"] + SEPARATOR + second["content"]}]
        return [join_content(first, second)]
