"""A recorded conversation, cut back into the requests and replies that made it."""

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import chain
from typing import Any

from msgspec import Struct

from proxy.core.conversation import Item, ModelReply
from proxy.core.errors import BadInput
from proxy.wire.format import Format
from proxy.wire.registry import FORMATS


class RecordedTurn(Struct):
    """One model call. Its request carries the history before `asked`."""

    new: range  # the part of that history which the call before it had not seen
    reply: ModelReply | None  # a recording may end before the model has answered

    @property
    def asked(self) -> int:
        return self.new.stop


class Recording:
    """The body of a conversation's last request, in any format, with or without the last reply."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.format, messages = _recognize(document)
        by_role = self._indexes_by_role(messages)
        self.request = self.format.read_request("", {}, document | self._request_with(messages))
        self.request.continues = None  # what the provider held is not in the recording
        if isinstance(document.get("model"), str):
            self.request.model = document["model"]  # some formats name it only in the path
        self.message_indexes = _message_indexes(self.request.history, by_role)  # of each item

    def turns(self) -> Iterator[RecordedTurn]:
        history = self.request.history
        start = at = 0
        while at < len(history):
            if history[at].role not in ("assistant", "call"):
                at += 1
                continue
            end = at + 1
            while end < len(history) and history[end].role == "call":
                end += 1
            calls = [item.call for item in history[at:end] if item.call]
            reply = ModelReply(model=self.request.model, text=history[at].text, calls=calls)
            yield RecordedTurn(range(start, at), reply)
            start = at = end
        if any(item.role != "system" for item in history[start:]):
            yield RecordedTurn(range(start, len(history)), None)

    def _indexes_by_role(self, messages: list[Any]) -> dict[str, deque[int]]:
        indexes: dict[str, deque[int]] = defaultdict(deque)
        for index, message in enumerate(messages):
            try:
                alone = self.format.read_request("", {}, self._request_with([message]))
            except BadInput as error:
                raise BadInput(f"message {index}: {error}") from None
            for item in alone.history:
                indexes[item.role].append(index)
        return indexes

    def _request_with(self, messages: list[Any]) -> dict[str, Any]:
        return {self.format.history_key: messages}


def _message_indexes(history: list[Item], by_role: dict[str, deque[int]]) -> list[int]:
    indexes: list[int] = []
    for item in history:
        before = indexes[-1] if indexes else 0
        waiting = by_role[item.role]
        # A turn's text is one item, however many messages it was spread over.
        while item.role == "assistant" and len(waiting) > 1 and waiting[0] < before:
            waiting.popleft()
        indexes.append(before if item.role == "system" else waiting.popleft())
    return indexes


def _recognize(document: dict[str, Any]) -> tuple[Format, list[Any]]:
    """The format and the messages. These decide where they can: logs file them under any key."""
    keys = list(dict.fromkeys(format.history_key for format in FORMATS.values()))
    key = next((key for key in keys if document.get(key) is not None), None)
    if key is None:
        *others, last = (f"`{key}`" for key in keys)
        raise BadInput(f"expected a conversation, under {', '.join(others)} or {last}")
    candidates = [format for format in FORMATS.values() if format.history_key == key]
    messages = candidates[0].history_entries(document[key])
    if not isinstance(messages, list) or not all(isinstance(one, dict) for one in messages):
        raise BadInput(f"`{key}` must be an array of objects")
    if len(candidates) == 1:
        return candidates[0], messages
    by_message = (
        one for message in messages for one in FORMATS.values() if one.recognizes(message)
    )
    by_key = (one for one in candidates if document.keys() & one.own_keys)
    return next(chain(by_message, by_key, candidates)), messages
