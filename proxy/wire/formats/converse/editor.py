"""Edits a Converse history."""

import re
from collections.abc import Iterator

from proxy.core.hashing import digest
from proxy.wire.formats.converse.documents import content_of
from proxy.wire.formats.converse.reply import call_of, text_of
from proxy.wire.history_editor import TEXT, HistoryEditor, Piece
from proxy.wire.json_access import Json

# Only these take a result's `status`. Llama and Mistral refuse text in a message of results.
_TAKES_STATUS = re.compile(r"anthropic\.|amazon\.nova")
_KEEPS_RESULTS_APART = re.compile(r"meta\.|mistral\.")


class ConverseEditor(HistoryEditor):
    @staticmethod
    def turn_of(document: Json) -> list[Json]:
        blocks = [block for block in content_of(document) if block.get("text") != ""]
        return [{"role": "assistant", "content": blocks}] if blocks else []

    @staticmethod
    def pieces(entry: Json) -> Iterator[Piece]:
        for block in (blocks := entry.get("content") or []):
            if block.keys() & {"text", "citationsContent"}:
                yield Piece(
                    TEXT, text_of(block), block, "text" if "text" in block else None, blocks
                )
            elif block and "cachePoint" not in block:
                kind = min(block)
                yield Piece(kind, _identity(block[kind]), block, None, blocks)

    def answers(self, turn: list[Json], text: str) -> list[Json]:
        calls = [call for entry in turn for call in map(call_of, entry["content"]) if call]
        result: Json = {"content": [{"text": text}]}
        if _TAKES_STATUS.search(self.request.model):
            result["status"] = "error"
        results = [{"toolResult": {"toolUseId": call.id, **result}} for call in calls]
        return [{"role": "user", "content": results}] if results else []

    def user_entry(self, text: str) -> Json:
        return {"role": "user", "content": [{"text": text}]}

    def join(self, first: Json, second: Json) -> list[Json]:
        """Roles must take turns."""
        if not first.get("role") == second.get("role") == "user":
            return [first, second]
        earlier, later = first.get("content") or [], second.get("content") or []
        has_results = any("toolResult" in block for block in earlier)
        if has_results and _KEEPS_RESULTS_APART.search(self.request.model):
            return [first, {"role": "assistant", "content": [{"text": "."}]}, second]
        return [first | {"content": earlier + later}]


def _identity(body: Json) -> str:
    reasoning = body.get("reasoningText") or {}
    marks = (body.get("toolUseId"), reasoning.get("signature"), reasoning.get("text"))
    return digest(str(next(filter(None, marks), body.get("redactedContent"))))
