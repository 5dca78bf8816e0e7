"""Gemini's Interactions, for the scripted model and client."""

import json
import re
from secrets import token_hex

from tests.support.model_signatures import is_sealed, seal

_STEPS = ("user_input", "model_output", "thought", "function_call", "function_result")


def said(kind, text):
    return {"type": kind, "content": [{"type": "text", "text": text}]}


def steps_of(given):
    return [said("user_input", given)] if isinstance(given, str) else given or []


def step_event(kind, **fields):
    data = json.dumps({**fields, "event_type": kind}, ensure_ascii=False)
    return f"event: {kind}\ndata: {data}\n\n".encode()


def write_interaction(turn, request):
    """The document, the opening and the closing."""
    steps = []

    def step(done, begun, deltas):
        at = {"index": len(steps)}
        steps.append(done)
        middle = [step_event("step.delta", **at, delta=delta) for delta in deltas]
        return [step_event("step.start", **at, step=begun), *middle, step_event("step.stop", **at)]

    head = {"id": f"v1_{token_hex(12)}", "object": "interaction", "model": request["model"]}
    opening = [
        step_event("interaction.created", interaction={**head, "status": "in_progress"}),
        step_event("interaction.status_update", interaction_id=head["id"], status="in_progress"),
    ]
    if turn.thinking:
        summary, signature = {"type": "text", "text": turn.thinking}, seal()
        opening += step(
            {"type": "thought", "summary": [summary], "signature": signature},
            {"type": "thought"},
            [
                {"type": "thought_summary", "content": summary},
                {"type": "thought_signature", "signature": signature},
            ],
        )
    if turn.text:
        words = [{"type": "text", "text": word} for word in re.findall(r"\s*\S+|\s+", turn.text)]
        opening += step(said("model_output", turn.text), {"type": "model_output"}, words)
    closing = []
    for name, given in turn.calls:
        text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
        call = {"type": "function_call", "id": token_hex(4), "name": name, "arguments": {}}
        pieces = [text[at : at + turn.fragment] for at in range(0, len(text), turn.fragment)]
        deltas = [{"type": "arguments_delta", "arguments": piece} for piece in pieces]
        closing += step({**call, "arguments": json.loads(text or "{}")}, call, deltas)
    head["status"] = "requires_action" if turn.calls else "completed"
    if turn.usage:
        sent, made = turn.usage
        counts = {"": sent + made, "input_": sent, "cached_": turn.cached, "output_": made}
        head["usage"] = {f"total_{kind}tokens": count for kind, count in counts.items()}
    closing.append(step_event("interaction.completed", interaction=head))
    return {**head, "steps": steps}, opening, [*closing, b"event: done\ndata: [DONE]\n\n"]


def read_interaction(heard, documents):
    steps, fragments = {}, {}
    for document in documents:
        interaction, index = document.get("interaction", document), document.get("index")
        heard.id = heard.id or interaction.get("id", "")
        if "interaction_id" not in interaction:
            heard.finished |= interaction.get("status") in ("completed", "requires_action")
        steps |= dict(enumerate(interaction.get("steps", [])))
        match document:
            case {"step": step}:
                steps[index] = step
            case {"delta": {"type": "text", "text": text}}:
                steps[index].setdefault("content", [{"type": "text", "text": ""}])[0]["text"] += (
                    text
                )
            case {"delta": {"type": "thought_summary", "content": content}}:
                steps[index].setdefault("summary", []).append(content)
            case {"delta": {"signature": signature}}:
                steps[index]["signature"] = signature
            case {"delta": {"type": "arguments_delta", "arguments": text}}:
                fragments[index] = fragments.get(index, "") + text
    for index, text in fragments.items():
        steps[index]["arguments"] = json.loads(text)
    heard.parts = list(steps.values())
    entries = list(interaction_entries({"input": heard.parts}))
    heard.text = "".join(text for role, text in entries if role == "assistant")
    heard.thinking = "".join(text for role, text in entries if role == "thinking")
    return [
        (s["id"], s["name"], s["arguments"]) for s in heard.parts if s["type"] == "function_call"
    ]


def turn_steps(heard):
    calls = [
        {"type": "function_call", "id": k, "name": n, "arguments": a} for k, n, a in heard.made
    ]
    return heard.parts or [said("model_output", heard.text)] * bool(heard.text) + calls


def result_step(call, text, failed):
    step = {"type": "function_result", "call_id": call.id, "name": call.name, "result": text}
    return step | ({"is_error": True} if failed else {})


def interaction_entries(request):
    yield "system", request.get("system_instruction")
    roles = {"user_input": "user", "model_output": "assistant", "thought": "thinking"}
    for step in request["input"]:
        if step["type"] == "function_call":
            yield "call", (step["name"], step["arguments"])
        elif step["type"] == "function_result":
            yield "result", step["result"]
        for part in step.get("content") or step.get("summary") or []:
            yield roles.get(step["type"]), part.get("text")


def interaction_faults(steps):
    waiting = []
    for step in [*steps, {"type": "user_input"}]:
        kind = step.get("type")
        if kind not in _STEPS or "role" in step:
            yield f"The value '{kind}' is not supported for 'type' at 'input'."
        elif kind == "thought" and not is_sealed(step.get("signature")):
            yield "Corrupted thought signature."
        elif kind == "function_call":
            waiting.append(step["id"])
        elif kind == "function_result":
            if step["call_id"] not in waiting:
                yield "A function result must come immediately after its function call."
            waiting.remove(step["call_id"])
        elif waiting:
            yield "Each function call must be followed by its function result."
