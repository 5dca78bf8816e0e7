"""Edits an Interactions history."""

from collections.abc import Iterator

from proxy.core.conversation import RawCall
from proxy.core.hashing import digest
from proxy.wire.formats.interactions.reply import call_of
from proxy.wire.history_editor import HistoryEditor, Piece, content_pieces
from proxy.wire.json_access import Json


class InteractionsEditor(HistoryEditor):
    @property
    def is_mid_turn(self) -> bool:
        return bool(self.request.document.get("continuation_token")) or super().is_mid_turn

    @staticmethod
    def turn_of(document: Json) -> list[Json]:
        steps = document.get("steps") or []
        return [step for step in steps if step.get("type") != "model_output" or step.get("content")]

    @staticmethod
    def pieces(entry: Json) -> Iterator[Piece]:
        if entry.get("type") in ("model_output", None):
            yield from content_pieces(entry)
        else:
            mark = entry.get("id") or entry.get("call_id") or entry.get("signature")
            yield Piece(str(entry["type"]), digest(str(mark)), entry)

    def answers(self, turn: list[Json], text: str) -> list[Json]:
        return [refusal_of(call, text) for call in map(call_of, turn) if call]

    def user_entry(self, text: str) -> Json:
        return said_by("user_input", text)


def said_by(kind: str, text: str) -> Json:
    return {"type": kind, "content": [{"type": "text", "text": text}]}


def refusal_of(call: RawCall, text: str) -> Json:
    answered = {"type": "function_result", "call_id": call.id, "name": call.name}
    return answered | {"result": text, "is_error": True}
