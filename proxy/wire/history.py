"""Collects a request's history in one pass, whatever its format."""

from typing import Any, Literal

from proxy.core.conversation import Item, RawCall
from proxy.core.hashing import short_hash
from proxy.wire.json_access import json_text, objects, string

_MEDIA = frozenset(
    {"image", "image_url", "input_image", "computer_screenshot", "audio", "audio_url"}
    | {"input_audio", "video_url", "input_video", "file", "input_file", "container_upload"}
)


class HistoryBuilder:
    """A model's turn becomes its reasoning, then all its text as one item, then its calls.

    That is how a ModelReply has them, however the client cut the turn up when it sent it back.
    """

    def __init__(self) -> None:
        self.media = 0
        self.instruction_items = 0
        self._media_hash = 0  # of what the next message or result holds
        self._items: list[Item] = []
        self._calls: dict[str, RawCall] = {}
        self._turn_text: list[str] = []
        self._turn_calls: list[Item] = []

    def add_instructions(self, text: str) -> None:
        """System text that a format has beside its history. It comes before all else."""
        self.add_message("system", text)
        self.instruction_items = len(self._items)

    def add_message(self, role: Literal["system", "user"], text: str) -> None:
        self.end_turn()
        if text or role == "user":
            self._items.append(Item(role, text, None, None, self._media_hash))
        self._media_hash = 0

    def add_media(self, medium: Any) -> None:
        """An image, a sound or a file. It tells apart messages and results with the same text."""
        self.media += 1
        nodes = [medium]
        for node in nodes:
            if type(node) is str:
                self._media_hash = short_hash(node, self._media_hash)
            elif type(node) is dict:
                nodes += [value for key, value in node.items() if key != "cache_control"]

    def add_hidden(self, text: str) -> None:
        """Part of a model's turn that costs tokens, but that it didn't say to the user."""
        if text:
            self._items.append(Item("system", text))

    def add_text(self, text: str) -> None:
        if text:
            self._turn_text.append(text)

    def add_call(self, call: RawCall) -> None:
        self._calls[call.id] = call
        self._turn_calls.append(Item("call", "", call))

    def find_call(self, call_id: str) -> RawCall:
        """The nearest earlier call with this id; a nameless one if it was trimmed away."""
        return self._calls.get(call_id) or RawCall(call_id, "", "")

    def add_result(self, call: RawCall, text: str, failed: bool | None = None) -> None:
        self.end_turn()
        self._items.append(Item("result", text, call, failed, self._media_hash))
        self._media_hash = 0

    def end_turn(self) -> None:
        if self._turn_text:
            self._items.append(Item("assistant", "".join(self._turn_text)))
            self._turn_text.clear()
        if self._turn_calls:
            self._items += self._turn_calls
            self._turn_calls.clear()

    def items(self) -> list[Item]:
        self.end_turn()
        return self._items

    def text_of(self, content: Any, what: str, between: str = "\n", depth: int = 0) -> str:
        """The text of a string or of typed parts. Media among the parts is counted instead."""
        if type(content) is str:
            return content
        texts = []
        for part in objects(content, what):
            kind = string(part.get("type"), "A content part's `type`")
            if kind in _MEDIA:
                self.add_media(part)
            elif kind in ("document", "search_result") and depth < 2:
                texts.append(self._document_text(part, depth + 1))
            elif kind in ("text", "input_text", "output_text", "refusal") or "text" in part:
                text = part.get("refusal" if kind == "refusal" else "text")
                texts.append(string(text, "A content part's `text`"))
        return between.join(texts)

    def output_text(self, output: Any, what: str) -> str:
        """A tool's output. Clients put bare JSON there too, and some servers take it."""
        if type(output) is str:
            return output
        if output is None:
            return ""
        parts = output if type(output) is list else [output]
        typed = all(type(part) is dict and type(part.get("type")) is str for part in parts)
        if typed and (parts is output or output["type"] in _MEDIA):
            return self.text_of(parts, what)
        return json_text(output)

    def _document_text(self, part: dict[str, Any], depth: int) -> str:
        source = part.get("source")
        if type(source) is not dict:
            source = part
        if source.get("type") == "text":
            return string(source.get("data"), "A document's `data`")
        if "content" in source:
            return self.text_of(source["content"], "A document's `content`", depth=depth)
        self.add_media(source)
        return ""


def plain_text(content: Any, what: str) -> str:
    """What a model said, joined as `HistoryBuilder` joins it."""
    return content if type(content) is str else HistoryBuilder().text_of(content, what, "")
