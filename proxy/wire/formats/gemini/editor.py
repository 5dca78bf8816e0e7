"""Edits a Gemini history."""

from collections.abc import Iterator

from proxy.wire.formats.gemini.documents import parts_of
from proxy.wire.formats.gemini.reply import written_call
from proxy.wire.history_editor import TEXT, HistoryEditor, Piece
from proxy.wire.json_access import Json


class GeminiEditor(HistoryEditor):
    @staticmethod
    def turn_of(document: Json) -> list[Json]:
        turns = [parts_of(candidate) for candidate in document.get("candidates") or []] or [[]]
        parts = next((parts for parts in turns if any(map(written_call, parts))), turns[0])
        return [{"role": "model", "parts": parts}] if parts else []

    @staticmethod
    def pieces(entry: Json) -> Iterator[Piece]:
        for part in (parts := _parts(entry)):
            if part.get("text"):
                yield Piece(
                    "thought" if part.get("thought") else TEXT, part["text"], part, "text", parts
                )
            elif keys := [key.replace("_", "").lower() for key, value in part.items() if value]:
                # Clients respell keys and re-encode bytes, so such a part is known by its order.
                yield Piece(min(keys), "?", part, None, parts)

    def answers(self, turn: list[Json], text: str) -> list[Json]:
        calls = [call for entry in turn for call in map(written_call, entry["parts"]) if call]
        names = [{key: call[key] for key in ("id", "name") if call.get(key)} for call in calls]
        parts = [{"functionResponse": name | {"response": {"error": text}}} for name in names]
        return [{"role": "user", "parts": parts}] if parts else []

    def user_entry(self, text: str) -> Json:
        return {"role": "user", "parts": [{"text": text}]}

    def join(self, first: Json, second: Json) -> list[Json]:
        if {first.get("role") or "user", second.get("role") or "user"} != {"user"}:
            return [first, second]
        return [first | {"parts": _parts(first) + _parts(second)}]


def _parts(entry: Json) -> list[Json]:
    parts = entry.get("parts") or []
    return [parts] if type(parts) is dict else parts
