"""Every model that a request names. Servers differ in which of them they heed."""

from collections.abc import Iterator
from typing import Any

from proxy.wire.bedrock import model_in
from proxy.wire.format import model_of
from proxy.wire.http_bodies import pairs_in

# Batches, provider-run tools, and requests that wrap another.
_HOLDERS = ("requests", "params", "tools", "session", "generatecontentrequest")


def models_named(path: str, query: str, document: Any) -> list[str]:
    names = [model_in(path), model_of({}, path)]
    names += [value for key, value in pairs_in(query) if key == "model"]
    return list(dict.fromkeys(filter(None, [*names, *_in_document(document, 3)])))


def _in_document(node: Any, depth: int) -> Iterator[str]:
    for holder in _items(node):
        for key, value in holder.items() if isinstance(holder, dict) else ():
            # Go's JSON decoder ignores a key's case. `models` is a gateway's list of fallbacks.
            if (key := key.lower()) in ("model", "models", "modelid"):
                yield from (name for name in _items(value) if isinstance(name, str))
            elif depth and key.replace("_", "") in _HOLDERS:
                yield from _in_document(value, depth - 1)


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
