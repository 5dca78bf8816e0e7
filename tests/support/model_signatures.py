"""Signatures over a model's reasoning, which bind what each vendor's bind.

Anthropic's binds the thinking, everything before it, and the thinking block before it. OpenAI's
encrypted reasoning binds its item's id. Google says of its own only that it must come back intact.
"""

import hmac
import json
from contextlib import suppress
from secrets import token_hex

THINKING = ("thinking", "redacted_thinking")
# Google's documented stand-in, for a call that no Gemini model made.
GEMINI_PLACEHOLDER = "skip_thought_signature_validator"
_SIZE = 16  # hex digits in each part; a multiple of four survives an SDK's base64 round trip


def digest(value):
    text = json.dumps(value, sort_keys=True).encode()
    return hmac.new(b"scripted model", text, "sha256").hexdigest()[:_SIZE]


def seal(bound="", claims=None):
    claims = claims or token_hex(_SIZE // 2)
    return claims + digest([claims, bound])


def is_sealed(signature, bound=""):
    return bool(signature) and signature == seal(bound, signature[:-_SIZE])


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


class Prefix:
    """What a thinking block is bound to, as a Messages request is read from its start."""

    def __init__(self, request):
        tools = [_plain(tool) for tool in request.get("tools") or []]
        self._digest = digest([[_plain(each) for each in blocks_of(request.get("system"))], tools])
        self._last_thinking = None

    @classmethod
    def after(cls, request):
        prefix = cls(request)
        with suppress(KeyError, TypeError):  # junk, which a model that isn't strict takes
            list(prefix.walk(request.get("messages") or []))
        return prefix

    def walk(self, messages):
        """Yields each thinking block and its place, having taken in all that is before it."""
        for i, message in enumerate(messages):
            if message["role"] != "assistant":  # a resumed turn may come as one message or two
                self._digest = digest([self._digest, message["role"]])
            for j, block in enumerate(blocks_of(message.get("content"))):
                if block["type"] in THINKING:
                    yield i, j, block
                    self._last_thinking = block.get("signature")
                else:
                    self._digest = digest([self._digest, message["role"], _plain(block)])

    def sign(self, thinking):
        return seal(thinking, self._digest + digest(self._last_thinking) + token_hex(_SIZE // 2))

    def fits(self, signature):
        """The oldest thinking may be left out, but none between two that are kept."""
        prefix, previous = signature[:_SIZE], signature[_SIZE : 2 * _SIZE]
        follows = self._last_thinking is None or previous == digest(self._last_thinking)
        return prefix == self._digest and follows


def _plain(block):
    plain = {k: v for k, v in block.items() if k != "cache_control" and v is not None}
    if plain.get("type") == "tool_result":
        plain["content"] = [_plain(each) for each in blocks_of(plain.get("content"))]
    return plain
