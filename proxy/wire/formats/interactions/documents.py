"""Interactions replies as documents."""

from typing import Any

from proxy.core.json import parse
from proxy.wire.formats.interactions.reply import DONE, call_of, created, encode_event, finish_step
from proxy.wire.json_access import Json, json_text, require_object
from proxy.wire.reply_documents import ReplyDocuments, separate
from proxy.wire.stream_reader import StreamReader

_STATUS_KEYS = ("status", "usage", "continuation_token")
# For each type of step, the members that come in deltas.
_STREAMED = {"model_output": ("content",), "thought": ("summary", "signature")}


class InteractionsDocuments(ReplyDocuments):
    def assemble(self, reader: Any, events: list[Json]) -> Json:
        interaction: Json = {"status": "in_progress"}
        steps: list[tuple[Json, list[str]]] = []
        step_at: dict[int, tuple[Json, list[str]]] = {}
        for event in events:
            index = event.get("index") or 0
            if "step" in event or ("delta" in event and index not in step_at):
                step_at[index] = event.get("step") or {"type": "model_output"}, []
                steps.append(step_at[index])
            if "delta" in event:
                _add_delta(*step_at[index], event["delta"])
            elif event.get("event_type") == "interaction.status_update":
                interaction |= {key: event[key] for key in _STATUS_KEYS if key in event}
            interaction |= event.get("interaction") or {}
            if event.get("error"):
                interaction |= {"status": "failed", "error": event["error"]}
        for step, fragments in steps:
            if (text := "".join(fragments)).strip() and reader.finished:
                step["arguments"] = parse(text)
        return interaction | {
            "steps": [step for step, _ in steps] or interaction.get("steps") or []
        }

    def set_arguments(self, document: Json, index: int, arguments: Any) -> None:
        step = list(filter(call_of, document["steps"]))[index]
        step["arguments"] = require_object(arguments, "A call's arguments")

    def write_rest(
        self, reader: StreamReader[Any], sent: Json, document: Json, *, same: bool
    ) -> tuple[bytes, Json]:
        before, had, steps = reader.shown(), sent["steps"], document.get("steps") or []
        events = [] if before.started else [created(document)]
        if sent.get("id"):
            document["id"] = sent["id"]
        for index in before.open:  # each step ends before the next begins
            is_last = same and had and index == before.next_index - 1
            events.append(
                finish_step(index, _deltas(steps[len(had) - 1], had[-1]) if is_last else [])
            )
        if same:
            steps = steps[len(had) :]
        else:
            if before.text:
                separate([part for step in steps for part in step.get("content") or []])
            document["steps"] = had + steps
        for index, step in enumerate(steps, before.next_index):
            start = {k: v for k, v in step.items() if k not in _STREAMED.get(step["type"], ())}
            if step["type"] == "function_call":
                start["arguments"] = {}
            events.append(encode_event("step.start", index=index, step=start))
            events.append(finish_step(index, _deltas(step, start)))
        ending = {key: value for key, value in document.items() if key != "steps"}
        events.append(encode_event("interaction.completed", interaction=ending))
        return b"".join(events) + DONE, document


def _add_delta(step: Json, fragments: list[str], delta: Json) -> None:
    kind = delta.get("type")
    if kind == "arguments_delta":
        fragments.append(delta.get("arguments") or "")
    elif kind == "thought_summary":
        step.setdefault("summary", []).append(delta["content"])
    elif step.get("type") != "model_output":  # a signature, or what the provider's tool did
        step.update({key: value for key, value in delta.items() if key != "type"})
    elif (content := step.setdefault("content", [])) and "annotations" in delta:
        content[-1].setdefault("annotations", []).extend(delta["annotations"] or [])
    elif content and kind == content[-1].get("type") == "text":
        content[-1]["text"] += delta.get("text") or ""
    else:
        content.append(delta)


def _deltas(step: Json, begun: Json) -> list[Json]:
    """What a stream that has given `begun` of the step still lacks."""
    if step["type"] == "function_call":
        return [{"type": "arguments_delta", "arguments": json_text(step.get("arguments") or {})}]
    if step["type"] == "thought":
        summary = (step.get("summary") or [])[len(begun.get("summary") or []) :]
        deltas = [{"type": "thought_summary", "content": part} for part in summary]
        if step.get("signature") and step["signature"] != begun.get("signature"):
            deltas.append({"type": "thought_signature", "signature": step["signature"]})
        return deltas
    if step["type"] != "model_output":
        return [] if step == begun else [step]
    deltas, had = [], begun.get("content") or []
    for at, part in enumerate(step.get("content") or []):
        earlier = had[at] if at < len(had) else {}
        if part.get("type") != "text":
            deltas += [] if earlier else [part]
            continue
        if text := part["text"][len(earlier.get("text") or "") :]:
            deltas.append({"type": "text", "text": text})
        if notes := (part.get("annotations") or [])[len(earlier.get("annotations") or []) :]:
            deltas.append({"type": "text_annotation_delta", "annotations": notes})
    return deltas
