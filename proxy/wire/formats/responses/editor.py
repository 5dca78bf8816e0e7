"""Edits an OpenAI Responses history."""

from collections.abc import Iterator

from proxy.core.errors import BadInput
from proxy.core.hashing import digest
from proxy.wire.formats.responses.items import call_of, is_output, kind_of, refusal_of
from proxy.wire.history import plain_text
from proxy.wire.history_editor import HistoryEditor, Piece, content_pieces
from proxy.wire.json_access import Json


class ResponsesEditor(HistoryEditor):
    @property
    def is_mid_turn(self) -> bool:
        """Not after a message, with which Codex ends its history when a stream has broken off."""
        return super().is_mid_turn and self._entries[-1].get("role") != "assistant"

    @staticmethod
    def turn_of(document: Json) -> list[Json]:
        return list(document.get("output") or [])

    @classmethod
    def echoes(cls, document: Json) -> list[Json]:
        items = cls.turn_of(document)
        references = [{"id": item["id"]} for item in items if item.get("id")]
        return references + [item | {"id": None} for item in items]

    @staticmethod
    def pieces(entry: Json) -> Iterator[Piece]:
        is_message = entry.get("role") == "assistant" and entry.get("type") != "reasoning"
        if is_message and (said := [piece for piece in content_pieces(entry) if piece.text]):
            yield from said
        elif entry.get("id"):
            yield Piece(f"id {entry['id']}", "?", entry)
        else:
            summary = plain_text(entry.get("summary"), "`summary`")
            yield Piece(str(entry.get("type")), digest(summary), entry)

    def answers(self, turn: list[Json], text: str) -> list[Json]:
        answers = []
        for item in filter(call_of, turn):
            if (answer := refusal_of(item, text)) is None:
                raise BadInput(
                    f"The conversation ends in a `{item['type']}`, which can't be refused."
                )
            answers.append(answer)
        is_told = any("output" in answer for answer in answers)
        return answers if is_told else [*answers, self.user_entry(text)]

    def exchange(self, turn: list[Json], text: str) -> list[Json]:
        """Leaves out what the provider would refuse."""
        stored = self.request.document.get("store") is not False
        kept: list[Json] = []
        for item in reversed(turn):
            if item.get("type") == "reasoning":
                has_content = item.get("encrypted_content") or item.get("content")
                if kept and (stored or has_content):
                    kept.append(item)
            elif not call_of(item) or refusal_of(item):
                kept.append(item)
        return super().exchange(kept[::-1], text)

    def leading_turn(self, entries: list[Json]) -> list[Json]:
        """An output before any call of the client's is that of a tool which the provider ran."""
        has_called = False
        for count, entry in enumerate(entries):
            if not self._is_models(entry) and (has_called or not is_output(kind_of(entry))):
                return entries[:count]
            has_called |= call_of(entry) is not None
        return entries

    def appends(self) -> bool:
        """With `previous_response_id`, asking again starts another branch."""
        return self.request.in_conversation
