"""The formats in `formats/`, and what a request to a model upstream is, by method and path."""

import re
from functools import lru_cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, get_args

from msgspec import Struct
from msgspec.structs import replace

from proxy.core.conversation import Usage
from proxy.wire import formats
from proxy.wire.format import ID, EndpointKind, EndpointRule, Format
from proxy.wire.usage import token_count

_FOLDERS = iter_modules(formats.__path__, f"{formats.__name__}.")
_FOUND: list[Format] = [import_module(one.name).FORMAT for one in _FOLDERS if one.ispkg]
FORMATS = {format.name: format for format in sorted(_FOUND, key=lambda format: format.priority)}

# What providers serve beside any format.
_COMMON_ENDPOINTS: list[EndpointRule] = [
    ("POST", "/(?:embeddings|moderations|rerank)", "metered"),
    ("POST", "/images/(?:generations|edits|variations)", "metered"),
    ("POST", "/audio/(?:speech|transcriptions|translations)", "metered"),
    # A file's content may be the output of a batch.
    ("GET", f"/files/{ID}/content|:download|/operations/{ID}", "unjudged"),
    ("POST", "/(?:de)?tokenize", "harmless"),
    ("GET", "/models(?:/[^/]+){0,2}|^|/api/hello|/health", "harmless"),
    ("GET POST DELETE", f"/files(?:/{ID})?", "harmless"),
    ("POST", f"/uploads(?:/{ID}/(?:parts|complete|cancel))?", "harmless"),
    ("GET POST DELETE", f"/vector_stores(?:/{ID}){{0,4}}", "harmless"),
]
# Where several rules match, the first of the kinds wins, so `harmless` overrides nothing.
_RULES = [
    (methods.split(), re.compile(rf"(?:{pattern})\Z"), kind, format)
    for wanted in get_args(EndpointKind)
    for format in (*FORMATS.values(), None)
    for methods, pattern, kind in (format.endpoints if format else _COMMON_ENDPOINTS)
    if kind == wanted
]


class Endpoint(Struct, frozen=True):
    kind: EndpointKind
    format: Format | None = None  # of a reply that is generated or fetched
    reply_id: str | None = None
    conversation: str | None = None  # whose items are listed, the model's calls among them


@lru_cache(maxsize=64)
def endpoint_of(method: str, path: str) -> Endpoint:
    """`path` is decoded, below the upstream's url, and without its query."""
    if method in ("HEAD", "OPTIONS"):
        return Endpoint("harmless")
    path = f"/{path.lstrip('/')}".rstrip("/")
    for methods, pattern, kind, owner in _RULES:
        if method in methods and (found := pattern.search(path)):
            ids, format = found.groupdict(), owner if kind in ("generate", "fetch") else None
            return Endpoint(kind, format, ids.get("reply"), ids.get("conversation"))
    return Endpoint("unjudged")


def metered_usage(document: Any) -> Usage | None:
    """What an embedding, a moderation or the like reports."""
    if type(document) is not dict:
        return None
    usage = next(filter(None, (one.metered_usage(document) for one in FORMATS.values())), None)
    if usage and not usage.input and not token_count(document.get("usage"), "output_tokens"):
        return replace(usage, input=usage.tokens, output=0)  # a bare total: it only reads
    return usage
