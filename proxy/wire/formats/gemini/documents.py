"""Gemini replies as documents."""

from typing import Any

from proxy.wire.formats.gemini.reply import GeminiReader, written_call
from proxy.wire.json_access import Json, require_object
from proxy.wire.reply_documents import ReplyDocuments, separate


class GeminiDocuments(ReplyDocuments):
    def assemble(self, reader: GeminiReader, events: list[Json]) -> Json:
        document: Json = {}
        candidates: dict[int, Json] = {}
        calls = reader.whole_calls()
        for event in events:
            document |= event
            for position, chunk in enumerate(event.get("candidates") or []):
                index = chunk.get("index", position)
                parts = parts_of(candidates.get(index, {}))
                for part in parts_of(chunk):
                    _add_part(parts, part, calls)
                content = {"content": {"role": "model", "parts": parts}}
                candidates[index] = candidates.get(index, {}) | chunk | content
        return document | {"candidates": [candidates[index] for index in sorted(candidates)]}

    def set_arguments(self, document: Json, index: int, arguments: Any) -> None:
        parts = [part for candidate in document["candidates"] for part in parts_of(candidate)]
        call = [call for call in map(written_call, parts) if call is not None][index]
        call["args"] = require_object(arguments, "A call's arguments")

    def write_rest(
        self, reader: Any, sent: Json, document: Json, *, same: bool
    ) -> tuple[bytes, Json]:
        if sent.get("responseId"):
            document["responseId"] = sent["responseId"]
        had = dict(enumerate(map(parts_of, sent["candidates"])))
        rest = []
        for index, candidate in enumerate(document.get("candidates") or []):
            before, parts = had.get(index, []), parts_of(candidate)
            if same and before:
                last, parts = parts[len(before) - 1], parts[len(before) :]
                if text := last.get("text", "")[len(before[-1].get("text", "")) :]:
                    parts.insert(0, last | {"text": text})
            elif before:
                if any(part.get("text") and not part.get("thought") for part in before):
                    separate([part for part in parts if not part.get("thought")])
                candidate["content"] = {"role": "model", "parts": before + parts}
            # google-genai leaves a turn out of its chat's history if a chunk has no parts.
            content = {"role": "model", "parts": parts or [{"text": ""}]}
            rest.append({"finishReason": "STOP"} | candidate | {"content": content})
        return reader.encode(document | {"candidates": rest} if rest else document), document


def parts_of(candidate: Json) -> list[Json]:
    return (candidate.get("content") or {}).get("parts") or []


def _add_part(parts: list[Json], part: Json, calls: dict[int, Json]) -> None:
    if (written := written_call(part)) is not None:
        others = {k: v for k, v in part.items() if k not in ("functionCall", "function_call")}
        if id(written) in calls:
            parts.append({"functionCall": calls[id(written)], **others})
        else:  # more of the last call's arguments
            parts[-1] |= others
    elif not _is_plain(part):
        parts.append(part)
    elif parts and _is_plain(parts[-1]) and parts[-1].get("thought") == part.get("thought"):
        parts[-1]["text"] += part["text"]
    elif part["text"]:
        parts.append(part)


def _is_plain(part: Json) -> bool:
    """A part with a signature must stay as it came."""
    return part.keys() - {"thought"} == {"text"}
