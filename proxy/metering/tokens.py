"""Count the tokens of a history, paying only for the messages that are new."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from proxy.core.redaction import excerpt
from proxy.metering.malloc_trim import malloc_trim

if TYPE_CHECKING:
    from tiktoken import Encoding

VOCABULARY = "o200k_base"
_SLICE = 8000  # tiktoken's pattern overflows its stack on a very long run of one kind of character
_MAX_INLINE_CHARS = 8000  # new characters; more are counted in a thread
_GENERATION_SIZE = 32_768  # counts; at most two generations are kept

log = logging.getLogger(__name__)


class TokenCounter:
    """Counts with tiktoken once its vocabulary is loaded, and as bytes / 4 until then."""

    def __init__(self, mode: Literal["tiktoken", "estimate"]) -> None:
        self.status = "estimate"
        self.detail = "the vocabulary is not loaded yet"
        if mode == "estimate":
            self.detail = "the policy says `tokenizer: estimate`"
        self._mode = mode
        self._loader = threading.Thread(target=self._load, name="vocabulary", daemon=True)
        self._encoding: Encoding | None = None
        # Keyed by hash and length, so that no prompt outlives its request.
        self._recent: dict[int, int] = {}
        self._older: dict[int, int] = {}

    def start(self) -> None:
        if self._loader.ident is None:
            log.info("Estimating tokens from bytes: %s", self.detail)
            if self._mode == "tiktoken":
                self._loader.start()

    async def loaded(self) -> None:
        """Start, and return once the vocabulary has been loaded or has failed to."""
        self.start()
        if self._loader.is_alive():
            await asyncio.to_thread(self._loader.join)

    async def count(self, texts: Iterable[str]) -> int:
        encoding = self._encoding
        if encoding is None:
            return sum(map(_estimate, texts))
        total, size, known, missed = 0, 0, self._recent.get, []
        for text in texts:
            if (tokens := known(key := hash(text) ^ len(text))) is not None:
                total += tokens
            elif (tokens := self._older.get(key)) is not None:
                total += self._store(key, tokens)
            elif size + len(text) <= _MAX_INLINE_CHARS:
                size += len(text)
                total += self._store(key, _encode(encoding, text))
            else:
                missed.append((key, text))
        if missed:
            distinct = dict(missed).items()
            counts = await asyncio.to_thread(lambda: {k: _encode(encoding, t) for k, t in distinct})
            total += sum(self._store(key, counts[key]) for key, _ in missed)
        return total

    def _store(self, key: int, tokens: int) -> int:
        if len(self._recent) >= _GENERATION_SIZE:
            self._older, self._recent = self._recent, {}
        self._recent[key] = tokens
        return tokens

    def _load(self) -> None:
        try:
            encoding = _load_encoding()
        except Exception as error:  # whatever the download or the cache raises, counting goes on
            cause = excerpt(f"{type(error).__name__}: {error}", 160)
            self.detail = f"{VOCABULARY} could not be loaded; set TIKTOKEN_CACHE_DIR"
            log.warning("Estimating tokens from bytes: %s (%s)", self.detail, cause)
        else:
            self._encoding, self.detail, self.status = encoding, VOCABULARY, "tiktoken"
            log.info("Counting tokens with tiktoken's %s", VOCABULARY)


def _load_encoding() -> Encoding:
    """Built from its parts, this takes 43 MiB where `get_encoding` takes 72, and an eighth less
    time to count prose or code (tiktoken 0.14). tests/test_tokens.py checks what it relies on.
    """
    from tiktoken import Encoding
    from tiktoken_ext.openai_public import ENCODING_CONSTRUCTORS  # type: ignore[import-untyped]

    # A copy of our own, not the registry's shared one, because we empty its table: the Rust
    # encoder has its own, and the Python one serves only methods that we never call.
    parts = ENCODING_CONSTRUCTORS[VOCABULARY]()
    # The same pattern, but tiktoken then tries the choices before its one lookahead as one search.
    plain, lookahead, rest = parts["pat_str"].partition(r"|\s+(?!\S)")
    encoding = Encoding(**parts | {"pat_str": f"(?:{plain}){lookahead}{rest}"})
    parts["mergeable_ranks"].clear()
    malloc_trim()
    return encoding


def _estimate(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return (size + 3) // 4


def _encode(encoding: Encoding, text: str) -> int:
    tokens = start = 0
    while start < len(text):
        end = start + _SLICE
        if end < len(text) and (space := text.rfind(" ", end - 200, end)) > 0:
            end = space  # a word's token begins with its space
        tokens += len(encoding.encode_ordinary(text[start:end]))
        start = end
    return tokens
