"""Chat Completions replies, whole and streamed."""

from typing import Any

from msgspec import Struct

from proxy.core.conversation import ModelReply, ModelRequest, RawCall
from proxy.core.errors import BadInput
from proxy.wire.framing import sse
from proxy.wire.history import plain_text
from proxy.wire.json_access import (
    Json,
    arguments_text,
    integer,
    json_text,
    mapping,
    objects,
    require_object,
    string,
)
from proxy.wire.stream_reader import StreamReader, StreamSnapshot, error_of
from proxy.wire.usage import IMAGE_TOKENS, openai_report, openai_usage

_MAX_CHOICES = 128  # the API's own limit
_AUDIO_CHARS_PER_TOKEN = 3200  # base64 of 24 kHz 16-bit sound, at 20 tokens a second


def read_reply(document: Any) -> ModelReply:
    body = require_object(document, "The reply")
    if body.get("choices") is None and not body.get("error"):
        raise BadInput("The reply has no `choices`.")
    choices = objects(body.get("choices"), "`choices`")
    usage = openai_usage(_usage_in(body, choices), body.get("service_tier"))
    text, other_text, calls, media_tokens = "", [], [], 0
    for index, choice in enumerate(choices):
        written = choice.get("message") or choice.get("delta") or {}
        message = require_object(written, "A choice's `message`")
        text = text if index else _text_of(message)
        calls += calls_of(message)
        other_text.append(_other_text(message, index))
        media_tokens += 0 if usage else _media_tokens(message)
    return ModelReply(
        id=string(body.get("id"), "The reply's `id`"),
        model=string(body.get("model"), "The reply's `model`"),
        text=text,
        calls=calls,
        other_text="".join(other_text),
        media_tokens=media_tokens,
        usage=usage,
        failed=bool(body.get("error")),
    )


def write_reply(request: ModelRequest, reply: ModelReply) -> Json:
    said = {"role": "assistant", "content": reply.text, "refusal": None}
    choices = [
        {"index": index, "message": said, "logprobs": None, "finish_reason": "stop"}
        for index in range(min(request.choices, _MAX_CHOICES))
    ]
    return {**_head(reply, "chat.completion", 0), "choices": choices, "usage": _report(reply)}


def calls_of(message: Json) -> list[RawCall]:
    calls = []
    for written in objects(message.get("tool_calls"), "`tool_calls`"):
        kind, name, arguments = _parts_of(written)
        calls.append(_call(string(written.get("id"), "A call's `id`"), kind, name, arguments))
    if "function_call" in message and (legacy := legacy_call(message)):
        calls.append(_call("", *_parts_of({"function": legacy})))
    return calls


def legacy_call(message: Json) -> Any:
    """Some servers write one with an empty name and no arguments into every message."""
    call = message.get("function_call")
    return None if type(call) is dict and not any(call.values()) else call


def wants_usage(request: ModelRequest) -> bool:
    return bool((request.document.get("stream_options") or {}).get("include_usage"))


class _PartialToolCall(Struct):
    """A call whose fragments are still coming."""

    choice: int
    id: str = ""
    kind: str = ""
    name: str = ""
    arguments: list[str] = []
    fragments: list[Json] = []


class _ChatSnapshot(StreamSnapshot):
    choices: frozenset[int]


class ChatReader(StreamReader[_ChatSnapshot]):
    id_prefix = "chatcmpl-"

    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self._created: Any = 0
        self._text: list[str] = []
        self._choices: set[int] = set()
        self._partials: list[_PartialToolCall] = []
        self._partial_at: dict[tuple[int, int], _PartialToolCall] = {}
        self._whole_calls: list[RawCall] = []
        self._usage: Any = None
        self._tier: Any = None

    def read(self, name: str, event: Json) -> bool:
        if self.id and not name and self._is_more_text(event):
            return True
        if not self.id:  # Azure's first chunk has an empty one
            self.id = string(event.get("id"), "The reply's `id`")
            self.model = string(event.get("model"), "The reply's `model`")
            self._created = event.get("created") or 0
        if name == "error" or event.get("error"):
            self.finish(failed=True)
        choices = objects(event.get("choices"), "`choices`")
        if len(choices) > 1 and any(map(_must_buffer, choices)):
            self.start_buffering()
        for choice in choices:
            delta = mapping(choice.get("delta"), "A choice's `delta`")
            index = choice.get("index")
            if type(index) is not int:
                index = integer(index, "A choice's `index`")
            if _must_buffer(choice):
                self._read_buffered(index, choice, delta)
            self._choices.add(index)
            if index == 0:
                self._text.append(_text_of(delta))
            self.other_text.append(_other_text(delta, index))
            self.media_tokens += _media_tokens(delta)
        self._tier = event.get("service_tier") or self._tier
        if usage := _usage_in(event, choices):
            self._usage = usage
            if event.get("usage") and not choices and not event.get("error"):
                if self._choices:
                    self.start_buffering()
                return not self.request.usage_added
        return True

    def read_done(self) -> None:
        self.finish()

    def snapshot(self) -> _ChatSnapshot:
        return _ChatSnapshot("".join(self._text), frozenset(self._choices))

    def reply(self) -> ModelReply:
        calls = [
            _call(partial.id, partial.kind, partial.name, "".join(partial.arguments))
            for partial in sorted(self._partials, key=lambda partial: partial.choice)
        ]
        streamed = set(calls)
        calls += [call for call in self._whole_calls if call not in streamed]
        return self.build_reply("".join(self._text), calls, openai_usage(self._usage, self._tier))

    def written_calls(self, choice: int) -> Json:
        """The members of a whole message that hold this choice's streamed calls."""
        message: Json = {}
        for partial in self._partials:
            if partial.choice != choice:
                continue
            key = "input" if partial.kind == "custom" else "arguments"
            inner = {"name": partial.name, key: "".join(partial.arguments)}
            if partial is self._partial_at.get((choice, -1)):
                message["function_call"] = inner
                continue
            call = {k: v for one in partial.fragments for k, v in one.items() if v}
            call = {k: v for k, v in call.items() if k not in ("index", "function")}
            call |= {"id": partial.id, "type": partial.kind, partial.kind: inner}
            message.setdefault("tool_calls", []).append(call)
        return message

    def write_ending(self, before: _ChatSnapshot, added: str, shown: ModelReply) -> bytes:
        head = _head(shown, "chat.completion.chunk", self._created)
        chunks: list[Json] = []
        for index in sorted(before.choices | set(range(min(self.request.choices, _MAX_CHOICES)))):
            # Accumulators join strings, so a second role would read "assistantassistant".
            role = {} if index in before.choices else {"role": "assistant"}
            for delta, reason in (({**role, "content": added}, None), ({}, "stop")):
                choice = {"index": index, "delta": delta, "finish_reason": reason}
                chunks.append({**head, "choices": [choice]})
        if wants_usage(self.request):
            chunks.append({**head, "choices": [], "usage": _report(shown)})
        return b"".join(map(sse.encode, chunks)) + b"data: [DONE]\n\n"

    def error(self, problem: Json, retryable: bool) -> bytes:
        error = error_of(problem)
        return sse.encode({"error": {**error, "type": "server_error"} if retryable else error})

    def keep_alive(self) -> bytes:
        return sse.COMMENT

    def _is_more_text(self, event: Json) -> bool:
        """Takes in the chunk that nearly all of a stream is made of, and no other."""
        try:
            [choice] = event["choices"]
            delta = choice["delta"]
            text, index = delta["content"], choice["index"]
        except (KeyError, TypeError, ValueError):
            return False
        if len(delta) > 1 or type(text) is not str or index != 0 or 0 not in self._choices:
            return False
        if choice.get("finish_reason") or "message" in choice or "usage" in choice:
            return False
        if event.get("usage") or "error" in event or "x_groq" in event:
            return False
        self._text.append(text)
        return True

    def _read_buffered(self, index: int, choice: Json, delta: Json) -> None:
        self.start_buffering()
        if choice.get("finish_reason"):
            self.finish(failed=choice["finish_reason"] == "error")
        for fragment in objects(delta.get("tool_calls"), "`tool_calls`"):
            self._add(index, integer(fragment.get("index"), "A call's `index`"), fragment)
        if legacy := legacy_call(delta):
            self._add(index, -1, {"function": legacy})
        # Some servers repeat the whole message beside the delta.
        self._whole_calls += calls_of(mapping(choice.get("message"), "A choice's `message`"))

    def _add(self, choice: int, index: int, fragment: Json) -> None:
        call_id = string(fragment.get("id"), "A call's `id`")
        partial = self._partial_at.get((choice, index))
        kind, name, arguments = _parts_of(fragment, partial.kind if partial else "")
        # Some servers send whole calls one after the other, with no index or always with 0.
        if partial is None or (
            name and partial.name and _starts_another(partial, call_id, arguments)
        ):
            partial = self._partial_at[choice, index] = _PartialToolCall(choice)
            self._partials.append(partial)
        partial.id = partial.id or call_id
        partial.kind = kind
        if self.recorded is not None:
            partial.fragments.append(fragment)
        if name != partial.name:  # others repeat the name in every fragment
            partial.name += name
        if arguments:
            partial.arguments.append(arguments)


def _starts_another(partial: _PartialToolCall, call_id: str, arguments: str) -> bool:
    if call_id and partial.id:
        return call_id != partial.id
    return bool(partial.arguments) and partial.arguments[-1].endswith("}") and arguments[:1] == "{"


def _must_buffer(choice: Json) -> bool:
    if choice.get("finish_reason"):
        return True
    for message in (choice.get("delta"), choice.get("message")):
        if type(message) is dict and (message.get("tool_calls") or legacy_call(message)):
            return True
    return False


def _parts_of(written: Json, kind: str = "") -> tuple[str, str, str]:
    """The kind, name and argument text of a call, or of one fragment of it."""
    kind = string(written.get("type"), "A call's `type`") or kind
    kind = kind or ("custom" if written.get("custom") else "function")
    inner = mapping(written.get(kind) or written.get("function"), "A call's `function`")
    arguments = inner.get("arguments")
    if arguments is None:
        arguments = inner.get("input")
    if arguments is None and kind not in ("function", "custom"):
        arguments = {key: value for key, value in inner.items() if key != "name"} or None
    if type(arguments) is not str:
        arguments = "" if arguments is None else json_text(arguments)
    return kind, string(inner.get("name"), "A call's `name`"), arguments


def _call(call_id: str, kind: str, name: str, arguments: str) -> RawCall:
    if kind in ("function", "custom"):
        return RawCall(call_id, name, arguments_text(arguments))
    return RawCall(call_id, name or kind, arguments_text(arguments), "unknown")


def _text_of(message: Json) -> str:
    text = message.get("content")
    if type(text) is not str:
        text = "" if text is None else plain_text(text, "A message's `content`")
    refusal = message.get("refusal")
    return text + string(refusal, "`refusal`") if refusal else text


def _usage_in(event: Json, choices: list[Json]) -> Any:
    """Groq has it under `x_groq`, and Moonshot in the last choice."""
    for holder in (event, event.get("x_groq"), *choices):
        if type(holder) is dict and (usage := holder.get("usage")):
            return usage
    return None


def _other_text(message: Json, index: int) -> str:
    """What is billed beside the first choice's text and the calls."""
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    said = [reasoning] if type(reasoning) is str else []
    if type(content := message.get("content")) is list:  # Mistral's thinking is a part
        said += [
            json_text(one["thinking"]) for one in content if type(one) is dict and "thinking" in one
        ]
    if type(audio := message.get("audio")) is dict and type(audio.get("transcript")) is str:
        said.append(audio["transcript"])
    return "".join(said) + (_text_of(message) if index else "")


def _media_tokens(message: Json) -> int:
    audio, images = message.get("audio"), message.get("images")
    sound = audio.get("data") if type(audio) is dict else None
    tokens = -(-len(sound) // _AUDIO_CHARS_PER_TOKEN) if type(sound) is str else 0
    return tokens + (IMAGE_TOKENS * len(images) if type(images) is list else 0)


def _head(reply: ModelReply, kind: str, created: Any) -> Json:
    return {"id": reply.id, "object": kind, "created": created, "model": reply.model}


def _report(reply: ModelReply) -> Json:
    return openai_report(reply.usage, "prompt_tokens", "completion_tokens")
