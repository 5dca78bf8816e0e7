"""What a request to a model upstream is, told from its method and the end of its path."""

import re
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from proxy.wire.chat import CHAT
from proxy.wire.format import Format
from proxy.wire.gemini import GEMINI
from proxy.wire.messages import MESSAGES
from proxy.wire.responses import RESPONSES
from proxy.wire.usage import metered_usage

__all__ = ["FORMATS", "Endpoint", "endpoint_of", "metered_usage"]

Kind = Literal["generate", "fetch", "metered", "harmless", "unjudged"]

FORMATS: dict[str, Format] = {each.name: each for each in (CHAT, RESPONSES, MESSAGES, GEMINI)}


class Endpoint(Struct, frozen=True):
    """
    generate  a model replies
    fetch     a stored reply comes back, and is judged like a new one
    metered   no call can come out, but tokens are spent
    harmless  neither
    unjudged  calls may come out in a form that Mayday can't read
    """

    kind: Kind
    format: Format | None = None
    reply_id: str | None = None
    conversation: str | None = None  # whose items are listed, the model's calls among them


_ID = "[^/:]+"
_REPLY = f"(?P<reply>{_ID})"
_VERSION = r"(?:^|/v\d\w*)"

# The first row that matches wins. Each pattern is matched against the end of the path.
_TABLE: list[tuple[str, str, Kind, Format | None]] = [
    ("POST", "/chat/completions", "generate", CHAT),
    ("POST", "/responses", "generate", RESPONSES),
    # Threads and agent sessions have `/messages` too.
    ("POST", f"{_VERSION}/messages", "generate", MESSAGES),
    ("POST", ":(?:generateContent|streamGenerateContent)", "generate", GEMINI),
    ("POST", "/anthropic/models/count-tokens:rawPredict", "harmless", None),
    ("POST", f"/anthropic/models/{_ID}:(?:rawPredict|streamRawPredict)", "generate", MESSAGES),
    ("POST", "/responses/input_tokens|/messages/count_tokens", "harmless", None),
    ("POST", ":(?:countTokens|computeTokens)|/(?:de)?tokenize", "harmless", None),
    ("POST", "/(?:embeddings|moderations|rerank|responses/compact)", "metered", None),
    ("POST", ":(?:embedContent|batchEmbedContents)", "metered", None),
    ("POST", "/images/(?:generations|edits|variations)", "metered", None),
    ("POST", "/audio/(?:speech|transcriptions|translations)", "metered", None),
    ("GET", f"/responses/{_REPLY}", "fetch", RESPONSES),
    ("POST", f"/responses/{_REPLY}/cancel", "fetch", RESPONSES),
    ("GET POST", f"/chat/completions/{_REPLY}", "fetch", CHAT),
    ("DELETE", f"/(?:responses|chat/completions)/{_ID}", "harmless", None),
    ("GET", f"/responses/{_ID}/input_items|/chat/completions/{_ID}/messages", "harmless", None),
    # A file's content may be the output of a batch.
    ("GET", f"/files/{_ID}/content|:download|/operations/{_ID}", "unjudged", None),
    ("GET", "/models(?:/[^/]+){0,2}|^|/api/hello|/health", "harmless", None),
    ("GET POST DELETE", f"/files(?:/{_ID})?", "harmless", None),
    ("POST", f"/uploads(?:/{_ID}/(?:parts|complete|cancel))?", "harmless", None),
    ("GET POST DELETE", f"/vector_stores(?:/{_ID}){{0,4}}", "harmless", None),
    ("GET POST PATCH DELETE", f"/cachedContents(?:/{_ID})?", "harmless", None),
    ("GET POST DELETE", f"{_VERSION}/conversations(?:/{_ID})?", "harmless", None),
    ("GET", f"/conversations/(?P<listed>{_ID})/items(?:/{_ID})?", "harmless", None),
    ("POST DELETE", f"/conversations/{_ID}/items(?:/{_ID})?", "harmless", None),
]
_ROWS = [
    (methods.split(), re.compile(rf"(?:{pattern})\Z"), kind, format)
    for methods, pattern, kind, format in _TABLE
]


@lru_cache(maxsize=64)
def endpoint_of(method: str, path: str) -> Endpoint:
    """`path` is decoded, below the upstream's url, and without its query."""
    if method in ("HEAD", "OPTIONS"):
        return Endpoint("harmless")
    path = f"/{path.lstrip('/')}".rstrip("/")
    for methods, pattern, kind, format in _ROWS:
        if method in methods and (found := pattern.search(path)):
            ids = found.groupdict()
            return Endpoint(kind, format, ids.get("reply"), ids.get("listed"))
    return Endpoint("unjudged")
