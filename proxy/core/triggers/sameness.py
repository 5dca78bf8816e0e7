"""Whether two calls, or two results, are the same but for what changes by itself."""

import re
from typing import Any

from proxy.core.call import Call, fingerprint_of
from proxy.core.hashing import short_hash

_SCANNED = 2048  # characters at each end of a long result
_MAX_GROWN = 20_000  # characters of an argument that is searched for copies of itself
_MAX_COPY = 64  # words

# Each pattern opens with a class of few characters and then looks behind, so that the search can
# skip most of a text.
_TIMES = re.compile(
    r"[0-9](?<![\w.][0-9])(?:\d{3}-\d\d-\d\d[T ]\d\d:[\d:.,]+|\d?:\d\d:\d\d[\d.,]*|x[0-9a-f]{6,}"
    r"|[\d.]{0,12} ?(?:[mµnu]?s|secs?|seconds?|m ?\d[\d.]{0,8}s)\b|(?<=(?i:pid) \d)\d*)"
)
_STAMP_KEYS = (
    *(
        f"{owner}{gap}id"
        for owner in ("request", "trace", "span", "correlation", "chunk")
        for gap in ("", ".")
    ),
    *("pid", "pgid", "nonce", "_ms", "duration", "elapsed", "latency", "took", "time", "timestamp"),
    *("durationms", "elapsedms", "duration_seconds", "elapsed_seconds", "time_seconds"),
)


def _values_of(*keys: str) -> re.Pattern[str]:
    behind = "|".join(f"(?<={key}.)" for key in keys)
    ends = "|".join(sorted({key[-2:] for key in keys}))  # one look rules out most
    return re.compile(rf"[:=](?i:(?<=(?:{ends}).)(?:{behind})) ?[\w.+-]{{1,80}}")


_STAMPS = _values_of(*_STAMP_KEYS)
_STAMPS_AND_IDS = _values_of("id", "_at", *(key for key in _STAMP_KEYS if key[-2:] != "id"))
_RANDOM_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")

_LABELS = frozenset({"explanation", "justification", "intent", "request_id", "idempotency_key"})
_READ_LABELS = _LABELS | {"description", "reason", "thought"}  # a write may store these
_FOLDER_KEYS = ("workdir", "cwd", "directory", "dir_path")


def stable_text(text: str, *, is_write: bool = False) -> str:
    """Without times and stamps. In a read, a new id is a new item; a write's is only a receipt."""
    if len(text) > 2 * _SCANNED:
        head, tail = text.rfind("\n", 0, _SCANNED) + 1, text.find("\n", -_SCANNED)
        head, tail = head or _SCANNED, tail if tail >= 0 else -_SCANNED
        start, end = (stable_text(part, is_write=is_write) for part in (text[:head], text[tail:]))
        return start + text[head:tail] + end
    text = _TIMES.sub("#", text.replace('"', "").replace("'", "").replace("\\", ""))
    if not is_write:
        return _STAMPS.sub("=", text)
    text = _STAMPS_AND_IDS.sub("=", text)
    return _RANDOM_ID.sub("#", text) if len(text) <= 400 and text.count("-") >= 4 else text


def step_hashes(call: Call, command: str | None, text: str, *, is_write: bool) -> tuple[int, int]:
    """Of the call and of its result. `command` is the call's, if it is a shell's."""
    if command is None:
        identity, has_copies = _fingerprint(call, _LABELS if is_write else _READ_LABELS)
    else:
        identity = _without_copies(command)
        has_copies = identity != command
        if isinstance(call.arguments, dict):
            identity += str([call.arguments.get(key) for key in _FOLDER_KEYS])
    text = stable_text(text, is_write=is_write).strip()
    if has_copies:  # then so may its output
        text = "\n".join(dict.fromkeys(text.split("\n")))
    call_hash = short_hash(call.name + identity)
    return call_hash, short_hash(text, call_hash)


def _fingerprint(call: Call, labels: frozenset[str]) -> tuple[str, bool]:
    given = call.arguments
    if not isinstance(given, dict):
        return call.fingerprint, False
    kept: dict[str, Any] = {
        key: _without_copies(value) if type(value) is str else value
        for key, value in given.items()
        if key not in labels
    }
    if not kept or kept == given:
        return call.fingerprint, False
    return fingerprint_of(kept), len(kept) == len(given)


def _without_copies(text: str) -> str:
    """`a && b && b && b` is `a && b`, and `go on go on` is `go on`."""
    if len(text) > _MAX_GROWN or text.find(text[-2:]) >= len(text) - 2:
        return text  # a copy would end as the text does
    for separator in (" && ", "; ", " | ", "\n", " ", "/"):
        if separator in text:
            parts = text.split(separator)
            if parts.count(parts[-1]) > 1:
                text = separator.join(_drop_copies_at_end(parts))
    return text


def _drop_copies_at_end(parts: list[str]) -> list[str]:
    for length in range(1, min(_MAX_COPY, len(parts) // 2) + 1):
        if parts[-1 - length] == parts[-1] and parts[-2 * length : -length] == parts[-length:]:
            while parts[-2 * length : -length] == parts[-length:]:
                del parts[-length:]
            break
    return parts
