"""A bare agent for any format: it builds requests, reads replies and keeps its history."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Any, NamedTuple

from tests.support import bedrock, interactions
from tests.support.model_signatures import GEMINI_PLACEHOLDER
from tests.support.model_transcript import parsed_arguments

FORMATS = ("chat", "responses", "messages", "gemini")
# These run wherever a format's own code is under test, and not in the longer stories.
ALL_FORMATS = (*FORMATS, "converse", "invoke", "interactions")
UPSTREAMS = {"chat": "openai", "responses": "openai", "messages": "anthropic", "gemini": "gemini"}
UPSTREAMS |= {"converse": "anthropic", "invoke": "anthropic", "interactions": "gemini"}
MODELS = {"openai": "gpt-4o-mini", "anthropic": "claude-haiku-4-5", "gemini": "gemini-2.5-flash"}
# Each way to leave the history with the provider, as (format, `held_by`).
HELD = (
    ("responses", "previous_response_id"),
    ("responses", "conversation"),
    ("messages", "thread"),
    ("interactions", "previous_interaction_id"),
)


class HeardCall(NamedTuple):
    id: str
    name: str
    arguments: Any


@dataclass
class Heard:
    """What a client makes of a reply."""

    raw: bytes
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    id: str = ""
    text: str = ""
    made: list[HeardCall] = field(default_factory=list)
    error: dict | None = None  # the `error` of the body, or of the stream's error event
    finished: bool = False  # the turn reached its proper end
    thinking: str = ""
    parts: list[dict] = field(default_factory=list)  # its items, blocks or parts, as they came

    @property
    def calls(self):
        """In the form that a Turn takes them."""
        return [(call.name, call.arguments) for call in self.made]

    @property
    def json(self):
        return json.loads(self.raw)


class Conversation:
    def __init__(
        self, format, stream=False, prompt="Please help.", *, limit=100, held_by=None, **extra
    ):
        """`extra` is merged into every request's body.

        With `held_by` (see HELD), a request has only the part of `history` that the provider lacks.
        """
        assert held_by is None or (format, held_by) in HELD
        self.format, self.stream, self.limit, self.extra = format, stream, limit, extra
        self.held_by, self._held, self._last_id = held_by, 0, None
        self._conversation = f"conv_{token_hex(12)}"
        self._last_turn = None  # the last reply, and the entry of the history that ends it
        self.upstream = UPSTREAMS[format]
        usual = bedrock.MODEL if format in bedrock.BEDROCK else MODELS[self.upstream]
        self.model = extra.pop("model", usual)
        self.history = []
        self.user(prompt)

    @property
    def path(self):
        """Below the upstream's url, with its query."""
        if self.format in bedrock.BEDROCK:
            return bedrock.path_of(self.format, self.model, self.stream)
        if self.format == "gemini":
            verb = "streamGenerateContent?alt=sse" if self.stream else "generateContent"
            return f"/v1beta/models/{self.model}:{verb}"
        return "/v1/chat/completions" if self.format == "chat" else f"/v1/{self.format}"

    @property
    def body(self):
        history = [*self.history[self._held :], *self._missing_results()]
        head = {"model": self.model, "stream": self.stream, **self._reference()}
        if self.format == "gemini":
            body = {"contents": history, "generationConfig": {"maxOutputTokens": self.limit}}
        elif self.format in bedrock.BEDROCK:
            body = bedrock.body_of(self.format, self._alternating(history), self.limit)
        elif self.format == "interactions":
            body = {
                **head,
                "input": history,
                "generation_config": {"max_output_tokens": self.limit},
            }
        elif self.format == "responses":
            body = {**head, "input": history, "max_output_tokens": self.limit}
        else:
            body = {**head, "messages": history, "max_tokens": self.limit}
        return {**body, **self.extra}

    def _alternating(self, history):
        """Converse's clients join the user's neighbouring messages, as Bedrock requires."""
        joined = []
        for entry in history:
            roles = [each["role"] for each in (*joined[-1:], entry) if isinstance(each, dict)]
            if self.format == "converse" and roles == ["user", "user"]:
                entry = {**entry, "content": joined.pop()["content"] + entry["content"]}
            joined.append(entry)
        return joined

    def _spelled(self, message):
        return bedrock.in_converse(message) if self.format == "converse" else message

    def _reference(self):
        """The fields that name the history that the provider holds."""
        if self.held_by == "conversation":
            return {"conversation": self._conversation}
        if self.held_by == "thread":
            going_on = {"type": "continue", "previous_message_id": self._last_id}
            return {"thread": going_on if self._last_id else {"type": "create"}}
        return {self.held_by: self._last_id} if self._last_id else {}

    def _missing_results(self):
        """No agent goes on without answering its calls, so those that a test left get "ok"."""
        heard, last = self._last_turn or (None, None)
        is_open = heard and heard.made and self.history and self.history[-1] is last
        return self._results(heard) if is_open else []

    async def ask(self, session, base_url, headers=None):
        """Send the history to `base_url`, and add the reply to it unless that is an error."""
        self.history += self._missing_results()
        url = base_url + self.path
        async with session.post(url, json=self.body, headers=headers) as response:
            heard = self.read(await response.read())
        heard.status, heard.headers = response.status, response.headers
        if self._last_id and b'"thread_not_found"' in heard.raw and heard.status == 404:
            self._held, self._last_id = 0, None  # as Anthropic's SDK does, start a new thread
            return await self.ask(session, base_url, headers)
        if heard.finished and not heard.error:
            self.add(heard)
            self._last_turn = heard, self.history[-1] if self.history else None
            if self.held_by:
                self._held, self._last_id = len(self.history), heard.id
        return heard

    def read(self, raw):
        heard = Heard(raw)
        whole = raw.lstrip().startswith(b"{")
        documents = [json.loads(raw)] if whole else events_of(raw)
        heard.error = next((each["error"] for each in documents if each.get("error")), None)
        calls = _READERS[self.format](heard, documents)
        heard.made = [HeardCall(key, name, parsed_arguments(a)) for key, name, a in calls]
        return heard

    def user(self, text):
        content = {"parts": [{"text": text}]} if self.format == "gemini" else {"content": text}
        entry = self._spelled({"role": "user", **content})
        entry = interactions.said("user_input", text) if self.format == "interactions" else entry
        self.history += [*self._missing_results(), entry]

    def did(self, name, arguments, result, *, failed=False, text=""):
        """Add a call and its result that no model made."""
        heard = Heard(b"", text=text, made=[HeardCall(f"call_{token_hex(12)}", name, arguments)])
        self.history += self._missing_results()
        self.add(heard)
        self.answer(heard, result, failed=failed)

    def add(self, heard):
        """Add a model's turn. One with thinking or a signature goes back as it came."""
        text, calls = heard.text, heard.made
        if self.format == "chat":
            message = {"role": "assistant", "content": text or None}
            message |= {"reasoning_content": heard.thinking} if heard.thinking else {}
            for call in calls:
                function = {"name": call.name, "arguments": json.dumps(call.arguments)}
                written = {"id": call.id, "type": "function", "function": function}
                message.setdefault("tool_calls", []).append(written)
            self.history.append(message)
        elif self.format == "responses" and heard.thinking:
            self.history += heard.parts
        elif self.format == "responses":
            self.history += [{"role": "assistant", "content": text}] if text else []
            self.history += [
                {"type": "function_call", "call_id": key, "name": name, "arguments": json.dumps(a)}
                for key, name, a in calls
            ]
        elif self.format == "interactions":
            self.history += interactions.turn_steps(heard)
        elif self.format in ("messages", *bedrock.BEDROCK):
            blocks = [{"type": "text", "text": text}] if text else []
            blocks += [{"type": "tool_use", "id": k, "name": n, "input": a} for k, n, a in calls]
            content = heard.parts if heard.thinking else blocks
            self.history.append(self._spelled({"role": "assistant", "content": content}))
        else:
            parts = [{"text": text}] if text else []
            parts += [{"functionCall": {"name": name, "args": a}} for _, name, a in calls]
            if calls:
                parts[-len(calls)]["thoughtSignature"] = GEMINI_PLACEHOLDER
            self.history.append({"role": "model", "parts": heard.parts or parts})

    def answer(self, heard, *results, failed=False):
        """Add one result for each of the reply's calls; "ok" if none is given."""
        self.history += self._results(heard, results, failed)

    def _results(self, heard, results=(), failed=False):
        pairs = list(zip(heard.made, results or ["ok"] * len(heard.made), strict=True))
        if not pairs:
            return []
        if self.format == "chat":
            return [{"role": "tool", "tool_call_id": c.id, "content": r} for c, r in pairs]
        if self.format == "responses":
            kind = "function_call_output"
            return [{"type": kind, "call_id": c.id, "output": r} for c, r in pairs]
        if self.format == "interactions":
            return [interactions.result_step(call, text, failed) for call, text in pairs]
        if self.format in ("messages", *bedrock.BEDROCK):
            head = {"type": "tool_result", **({"is_error": True} if failed else {})}
            blocks = [{**head, "tool_use_id": call.id, "content": text} for call, text in pairs]
            return [self._spelled({"role": "user", "content": blocks})]
        key = "error" if failed else "output"
        parts = [{"functionResponse": {"name": c.name, "response": {key: r}}} for c, r in pairs]
        return [{"role": "user", "parts": parts}]


def events_of(raw):
    """The JSON of each event of a stream."""
    if raw.startswith(b"\0"):
        return bedrock.frames_of(raw)
    return [json.loads(data) for data in re.findall(rb"^data: ?(\{.*?)\r?\n", raw, re.MULTILINE)]


def readable(raw):
    """A body in which to look for words. InvokeModel's events are in base64."""
    return (
        raw + json.dumps(events_of(raw), ensure_ascii=False).encode(errors="replace")
        if raw.startswith(b"\0")
        else raw
    )


def _chat(heard, documents):
    calls = {}
    for document in documents:
        heard.id = heard.id or document.get("id", "")
        for choice in document.get("choices", [])[:1]:
            said = choice.get("message") or choice["delta"]
            heard.text += said.get("content") or ""
            heard.thinking += said.get("reasoning_content") or ""
            heard.finished |= bool(choice.get("finish_reason"))
            for position, part in enumerate(said.get("tool_calls") or []):
                begun = [part.get("id"), part["function"].get("name"), ""]
                call = calls.setdefault(part.get("index", position), begun)
                call[2] += part["function"].get("arguments", "")
    return calls.values()


def _responses(heard, documents):
    calls = {}
    for document in documents:
        whole = document.get("object") == "response"
        response = document if whole else document.get("response", {})
        heard.id = heard.id or response.get("id", "")
        heard.finished |= response.get("status") == "completed"
        heard.parts = response.get("output") or heard.parts
        if document.get("type") == "response.output_text.delta":
            heard.text += document["delta"]
        for item in [*response.get("output", []), document.get("item", {})]:
            if item.get("type") == "function_call":
                calls[item["call_id"]] = (item["call_id"], item["name"], item["arguments"])
            elif whole and item.get("type") == "message":
                heard.text += "".join(part["text"] for part in item["content"])
    heard.thinking = "".join(s["text"] for item in heard.parts for s in item.get("summary", []))
    return calls.values()


def _messages(heard, documents):
    calls = []
    for document in documents:
        message, delta = document.get("message", document), document.get("delta", {})
        heard.id = heard.id or message.get("id", "")
        heard.finished |= bool(message.get("stop_reason")) or "message_stop" in document.values()
        for block in [*message.get("content", []), document.get("content_block", {}), delta]:
            heard.text += block.get("text", "")
            if block.get("type") == "tool_use":
                calls.append([block["id"], block["name"], block["input"] or ""])
            elif "partial_json" in block:
                calls[-1][2] += block["partial_json"]
            _add_block(heard.parts, block)
    uses = (block for block in heard.parts if block["type"] == "tool_use")
    for block, (_, _, arguments) in zip(uses, calls, strict=True):
        block["input"] = parsed_arguments(arguments)
    heard.thinking = "".join(block.get("thinking", "") for block in heard.parts)
    return calls


def _add_block(blocks, block):
    kind = block.get("type", "")
    if kind in ("text_delta", "thinking_delta", "signature_delta") and blocks:
        key = kind.removesuffix("_delta")
        blocks[-1][key] = blocks[-1].get(key, "") + block[key]
    elif kind and not kind.endswith("_delta"):
        blocks.append(dict(block))


def _gemini(heard, documents):
    calls = []
    for document in documents:
        heard.id = heard.id or document.get("responseId", "")
        for candidate in document.get("candidates", [])[:1]:
            heard.finished |= "finishReason" in candidate
            for part in candidate["content"]["parts"]:
                heard.text += "" if part.get("thought") else part.get("text", "")
                heard.thinking += part.get("text", "") if part.get("thought") else ""
                if part.keys() == {"text"} and heard.parts and heard.parts[-1].keys() == {"text"}:
                    heard.parts[-1]["text"] += part["text"]
                elif part != {"text": ""}:
                    heard.parts.append(dict(part))
                if call := part.get("functionCall"):
                    calls.append((call.get("id", ""), call["name"], call.get("args", {})))
    return calls


_READERS = {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini}
_READERS |= {
    "converse": lambda heard, documents: _messages(heard, bedrock.converse_as_messages(documents)),
    "invoke": lambda heard, documents: _messages(heard, [d for d in documents if "error" not in d]),
    "interactions": interactions.read_interaction,
}
