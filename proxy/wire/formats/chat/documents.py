"""Chat Completions replies as documents."""

from typing import Any

from proxy.core.errors import BadInput
from proxy.wire.formats.chat.reply import ChatReader, legacy_call, wants_usage
from proxy.wire.framing import sse
from proxy.wire.history import plain_text
from proxy.wire.json_access import Json, integer
from proxy.wire.reply_documents import SEPARATOR, ReplyDocuments, arguments_as_text
from proxy.wire.stream_reader import StreamReader

_CALLS = ("tool_calls", "function_call")
_REPEATED = ("role", "type", "id", "format", "channel")  # whole in each delta that has them


class ChatDocuments(ReplyDocuments):
    def assemble(self, reader: ChatReader, events: list[Json]) -> Json:
        document: Json = {}
        choices: dict[int, Json] = {}
        for event in events:
            document |= {key: value for key, value in event.items() if value}
            for chunk in event.get("choices") or []:
                index = integer(chunk.get("index"), "A choice's `index`")
                message = {"role": "assistant", "content": None}
                fresh = {"index": index, "message": message, "finish_reason": None}
                _add_chunk(choices.setdefault(index, fresh), chunk)
        for index, choice in choices.items():
            choice["message"] |= reader.written_calls(index)
            choice["message"]["content"] = choice["message"]["content"] or None
        document.pop("obfuscation", None)
        head = {"id": reader.id, "object": "chat.completion", "model": reader.model}
        return document | head | {"choices": [choices[index] for index in sorted(choices)]}

    def set_arguments(self, document: Json, index: int, arguments: Any) -> None:
        calls: list[Json] = []
        for message in map(message_of, document["choices"]):
            calls += message.get("tool_calls") or []
            calls += [{"function": legacy}] if (legacy := legacy_call(message)) else []
        call = calls[index]
        if call.get("custom"):
            call["custom"]["input"] = arguments_as_text(arguments)
        elif call.get("function"):
            call["function"]["arguments"] = arguments_as_text(arguments)
        else:
            raise BadInput("The arguments of this kind of call can't be changed.")

    def write_rest(
        self, reader: StreamReader[Any], sent: Json, document: Json, *, same: bool
    ) -> tuple[bytes, Json]:
        had = {choice["index"]: choice["message"] for choice in sent["choices"]}
        document["id"] = sent["id"] or document.get("id")
        choices = dict(enumerate(document["choices"]))
        chunks: list[Json] = []
        for index in sorted({*had, *choices}):
            choice, before = choices.get(index, {}), had.get(index, {})
            message = message_of(choice)
            said = {k: v for k, v in message.items() if v and k not in ("role", *_CALLS)}
            said = _unsent(before, said) if same else _following(before, said)
            # Accumulators join strings, so a second role would read "assistantassistant".
            deltas = [said if index in had else {"role": "assistant", **said}]
            calls = enumerate(message.get("tool_calls") or [])
            deltas += [{"tool_calls": [call | {"index": number}]} for number, call in calls]
            if legacy := legacy_call(message):
                deltas.append({"function_call": legacy})
            chunks += [{"index": index, "delta": one, "finish_reason": None} for one in deltas]
            repeated = ("message", "logprobs") if index in had else ("message",)
            last = {key: value for key, value in choice.items() if key not in repeated}
            reason = choice.get("finish_reason") or "stop"
            chunks.append(last | {"index": index, "delta": {}, "finish_reason": reason})
            message["content"] = _text(before) + _text(said)
        head = {k: v for k, v in document.items() if k != "usage"}
        head["object"] = "chat.completion.chunk"
        events = [head | {"choices": [chunk]} for chunk in chunks]
        if wants_usage(reader.request) and document.get("usage"):
            events.append(head | {"choices": [], "usage": document["usage"]})
        return b"".join(map(sse.encode, events)) + b"data: [DONE]\n\n", document


def message_of(choice: Json) -> Json:
    return choice.get("message") or choice.get("delta") or {}


def _add_chunk(choice: Json, chunk: Json) -> None:
    for key, value in chunk.items():
        if key == "delta":
            _merge(choice["message"], {k: v for k, v in (value or {}).items() if k not in _CALLS})
        elif key == "message":
            choice["message"] |= {k: value[k] for k in _CALLS if value and value.get(k)}
        elif key == "logprobs":
            _merge(choice, {key: value})
        elif value and key != "index":
            choice[key] = value


def _merge(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        old = whole.get(key)
        if key == "content" and {type(old), type(value)} == {str, list}:  # Mistral mixes them
            old, value = _as_parts(old), _as_parts(value)
            whole[key] = old
        if value is None:
            whole.setdefault(key, None)
        elif type(value) is list:
            whole[key] = old = old or []
            for member in value:
                if old and _continues(old[-1], member):
                    _merge(old[-1], member)
                else:
                    old.append(member)
        elif type(old) is type(value) is str and key not in _REPEATED:
            whole[key] += value
        elif type(old) is type(value) is dict:
            _merge(whole[key], value)
        else:
            whole[key] = value


def _continues(last: Any, member: Any) -> bool:
    """Whether a member of an array is more of the one before it."""
    if type(last) is not dict or type(member) is not dict:
        return False
    is_text = member.get("type") in ("text", "thinking", "reasoning.text", "reasoning.summary")
    return is_text and all(last.get(key) == member.get(key) for key in ("type", "index"))


def _as_parts(content: Any) -> Any:
    if type(content) is not str:
        return content
    return [{"type": "text", "text": content}] if content else []


def _text(message: Json) -> str:
    return plain_text(message.get("content"), "A message's `content`")


def _unsent(before: Json, said: Json) -> Json:
    rest = {}
    for key, value in said.items():
        if not (old := before.get(key)):
            rest[key] = value
        elif key == "content":
            rest[key] = _text(said)[len(_text(before)) :]
        elif type(value) in (str, list):
            rest[key] = value[len(old) :]
    return {key: value for key, value in rest.items() if value}


def _following(before: Json, said: Json) -> Json:
    if _text(before) and _text(said):
        said["content"] = SEPARATOR + _text(said)
    for key, value in said.items():
        if type(value) is list:  # accumulators join the members that have one index
            for number, member in enumerate(value, len(before.get(key) or [])):
                if type(member) is dict and "index" in member:
                    member["index"] = number
    return said
