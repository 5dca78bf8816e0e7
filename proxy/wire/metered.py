"""Embeddings, images, sound and the like: what a request may use, and what its reply reports."""

import json
import re
from contextlib import suppress
from math import ceil
from typing import Any

from msgspec.structs import replace

from proxy.core.conversation import Usage
from proxy.core.errors import BadInput
from proxy.core.json import parse
from proxy.wire.format import model_of
from proxy.wire.http_bodies import read_body
from proxy.wire.json_access import Json
from proxy.wire.registry import metered_usage
from proxy.wire.usage import IMAGE_TOKENS, media_units, number, token_count

# For estimates. OpenAI bills about 1,000 tokens for a minute of sound, or 900 characters of speech.
_TOKENS_PER_SECOND = 1000 / 60
_CHARACTERS_PER_SECOND = 15
_BYTES_PER_SECOND = 16_000  # 128 kbit/s
_MAX_SECONDS = 10**7
_MAX_IMAGES = 10  # the API's own limit
_USAGE = re.compile(rb'"(usage|usageMetadata)"\s{0,8}:\s{0,8}(?=\{)')
_MAX_REPORT_BYTES = 4096


def read_request(path: str, content_type: str, content: bytes) -> tuple[str, Usage]:
    """Its model, and an estimate of what it uses."""
    fields: Any = None
    is_form = content_type.lower().startswith("multipart/")
    with suppress(BadInput):
        fields = read_body(content, content_type, "").document if is_form else parse(content)
    fields = fields if type(fields) is dict else {}
    model = model_of(fields if type(fields.get("model")) is str else {}, path)
    if "/audio/trans" in path:
        return model, _sound(len(content) / _BYTES_PER_SECOND)
    if "/audio/speech" in path:
        length = len(str(fields.get("input")))
        made = ceil(length / _CHARACTERS_PER_SECOND * _TOKENS_PER_SECOND)
        return model, Usage(length // 4, made, units={"input_characters": length})
    if "/images/" in path:
        count = re.fullmatch("[1-9][0-9]?", str(fields.get("n")))
        made = IMAGE_TOKENS * (min(int(count[0]), _MAX_IMAGES) if count else 1)
        sent = len(str(fields.get("prompt"))) // 4
        return model, Usage(sent, made, units={"output_image_tokens": made})
    return model, Usage(0 if is_form else len(content) // 4)


def reported_usage(path: str, document: Any) -> Usage | None:
    if type(document) is not dict:
        return None
    report = document.get("usage")
    if usage := metered_usage(document):
        units = media_units(report, makes_images="/images/" in path)
        if seconds := token_count(report, "prompt_audio_seconds"):  # Mistral
            units |= {"audio_seconds": seconds, "input_audio_seconds": seconds}
        return replace(usage, units=units)
    heard = number(report, "seconds", _MAX_SECONDS) or number(document, "duration", _MAX_SECONDS)
    return _sound(heard) if heard else None


class UsageScanner:
    """Finds the reports in a stream of any shape, and keeps no more than the end of it."""

    def __init__(self) -> None:
        self.document: Json = {}
        self._tail = b""

    def feed(self, chunk: bytes) -> None:
        data = self._tail + chunk
        for found in _USAGE.finditer(data):
            text = data[found.end() : found.end() + _MAX_REPORT_BYTES].decode(errors="replace")
            with suppress(ValueError, RecursionError):  # the rest is in the next chunk
                report, _ = json.JSONDecoder().raw_decode(text)
                given = {key: value for key, value in report.items() if value}
                self.document.setdefault(found[1].decode(), {}).update(given)
        self._tail = data[-_MAX_REPORT_BYTES:]


def _sound(seconds: float) -> Usage:
    tokens = ceil(seconds * _TOKENS_PER_SECOND)
    units = {"audio_seconds": seconds, "input_audio_seconds": seconds, "input_audio_tokens": tokens}
    return Usage(tokens, units=units)
