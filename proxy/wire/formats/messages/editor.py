"""Edits an Anthropic Messages history."""

from collections.abc import Iterator

from proxy.core.hashing import digest
from proxy.wire.formats.messages.reply import call_of
from proxy.wire.history_editor import HistoryEditor, Piece, content_pieces, join_content
from proxy.wire.json_access import Json

_IDENTIFYING = ("id", "tool_use_id", "signature", "data", "thinking")


class MessagesEditor(HistoryEditor):
    @staticmethod
    def turn_of(document: Json) -> list[Json]:
        blocks = [block for block in document["content"] if block.get("text") != ""]
        return [{"role": "assistant", "content": blocks}] if blocks else []

    @staticmethod
    def pieces(entry: Json) -> Iterator[Piece]:
        return content_pieces(entry, _identity)

    def answers(self, turn: list[Json], text: str) -> list[Json]:
        calls = [call for entry in turn for call in map(call_of, entry["content"]) if call]
        error = {"type": "tool_result", "is_error": True, "content": text}
        results = [error | {"tool_use_id": call.id} for call in calls]
        return [{"role": "user", "content": results}] if results else []

    def join(self, first: Json, second: Json) -> list[Json]:
        both_users = first.get("role") == second.get("role") == "user"
        return [join_content(first, second)] if both_users else [first, second]

    def appends(self) -> bool:
        return bool(self.request.continues)

    def continue_from(self, document: Json, reply_id: str) -> None:
        document["thread"] = document["thread"] | {"previous_message_id": reply_id}


def _identity(block: Json) -> str:
    return digest(next((str(block[key]) for key in _IDENTIFYING if block.get(key)), ""))
