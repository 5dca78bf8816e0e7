"""An HTTP tool request's body: what rules can read in it, and what makes two of them the same."""

import re
from email.message import Message
from hashlib import blake2b
from typing import Any
from urllib.parse import parse_qsl

from msgspec import Struct
from msgspec.structs import replace

from proxy.core.errors import BadInput, TooLarge
from proxy.core.hashing import digest
from proxy.core.json import canonical, fields_of, parse_exact
from proxy.wire.codings import decode

READABLE_BYTES = 4 * 1024 * 1024  # a larger body is known by its bytes alone
MAX_FIELDS = 10_000

_FORM = "application/x-www-form-urlencoded"
_UNENCODED = ("binary", "8bit", "7bit")
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]")
_PLAIN_NAME = re.compile(r"[\w.\[\]-]+")

Pairs = list[tuple[str, Any]]


class Body(Struct, frozen=True):
    document: Any  # JSON, a form's fields, or text. None for an empty body
    identity: str
    opaque: bool = False  # it may have fields, and they could not be read
    kind: str = ""  # json, form or multipart, where its fields were read
    fields: Any = None  # those that `identity` stands for


class BodyDigest:
    """Of a body's bytes as they arrive, less the multipart boundary that each attempt makes up."""

    def __init__(self, content_type: str) -> None:
        self.size = 0
        self._boundary = _boundary(content_type)
        self._hash = blake2b(digest_size=12)
        self._tail = b""

    def update(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if self._boundary:
            *parts, last = (self._tail + chunk).split(self._boundary)
            kept = max(len(last) - len(self._boundary) + 1, 0)
            chunk, self._tail = b"\0boundary\0".join([*parts, last[:kept]]), last[kept:]
        self._hash.update(chunk)

    @property
    def value(self) -> str:
        return digest(self._hash.digest(), self._tail)


def read_body(data: bytes, content_type: str, coding: str) -> Body:
    if not data:
        return Body(None, "")
    try:
        data = decode(data, coding, READABLE_BYTES)
    except BadInput:
        return Body(None, digest(data), opaque=True)
    hashed = BodyDigest(content_type)
    hashed.update(data)
    try:
        return _read(data, content_type) or Body(_text(data), hashed.value)
    except TooLarge:
        raise
    except ValueError:
        return Body(None, hashed.value, opaque=True)


def large_body(hashed: BodyDigest, start: bytes, content_type: str, coding: str) -> Body:
    has_fields = declares_fields(content_type) or _JSON_START.match(start)
    return Body(f"({hashed.size:,} bytes)", hashed.value, opaque=bool(has_fields or coding))


def declares_fields(content_type: str) -> bool:
    media_type = _media_type(content_type)
    return _is_json(media_type) or media_type == _FORM


def pairs_in(text: str) -> Pairs:
    """A query or a form. Bytes that aren't UTF-8 stay distinct."""
    return list(parse_qsl(text, keep_blank_values=True, errors="surrogateescape"))


def in_order(pairs: Pairs) -> bytes:
    """Names are sorted. The order of one name's values may matter, and is kept."""
    return canonical([list(pair) for pair in sorted(pairs, key=lambda pair: pair[0])])


def pairs_of(fields: dict[str, Any]) -> Pairs:
    """The reverse of `fields_of`."""
    lists = ((name, one if isinstance(one, list) else [one]) for name, one in fields.items())
    return [(name, value) for name, values in lists for value in values]


def body_of(kind: str, fields: Any) -> Body:
    ordered = canonical(fields) if kind == "json" else in_order(pairs_of(fields))
    return Body(fields, digest(kind, ordered), kind=kind, fields=fields)


def _read(data: bytes, content_type: str) -> Body | None:
    media_type = _media_type(content_type)
    if _is_json(media_type):
        return body_of("json", parse_exact(data))
    if _JSON_START.match(data):  # many servers read JSON whatever it is called
        try:
            document = parse_exact(data)
        except BadInput:
            if media_type == _FORM:
                raise
        else:
            body = body_of("json", document)
            if media_type == _FORM and (hidden := _fields_inside(data)):
                return replace(body, document=[document, hidden])
            return body
    if media_type == _FORM:
        return body_of("form", fields_of(_form(data)))
    if media_type == "multipart/form-data":
        return body_of("multipart", fields_of(_parts(data, _boundary(content_type))))
    return None


def _form(data: bytes) -> Pairs:
    if data.count(b"&") > MAX_FIELDS:
        raise BadInput("The form has too many fields.")
    return pairs_in(data.decode(errors="surrogateescape"))


def _fields_inside(data: bytes) -> dict[str, Any]:
    """What a server that believes the content type would find in the JSON's strings."""
    return fields_of(pair for pair in _form(data) if pair[1] and _PLAIN_NAME.fullmatch(pair[0]))


def _parts(data: bytes, boundary: bytes) -> Pairs:
    _, *parts = (b"\r\n" + data).split(b"\r\n" + boundary, MAX_FIELDS + 1)
    if not boundary or not parts or not parts.pop().startswith(b"--"):
        raise BadInput("The multipart body has no end.")
    return [_part(part) for part in parts]


def _part(part: bytes) -> tuple[str, Any]:
    head, _, content = part.partition(b"\r\n\r\n")
    fields = Message()
    for line in head[:8192].decode(errors="replace").split("\r\n")[1:]:
        name, _, value = line.partition(":")
        fields[name.strip()] = value.strip()
    field = fields.get_param("name", header="content-disposition")
    is_encoded = fields.get("content-transfer-encoding", "8bit").lower() not in _UNENCODED
    if not isinstance(field, str) or is_encoded:
        raise BadInput("A part of the multipart body can't be read.")
    if (filename := fields.get_filename()) is None:
        return field, content.decode(errors="surrogateescape")
    return field, {"filename": filename, "bytes": len(content), "digest": digest(content)}


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return f"({len(data):,} bytes)"


def _boundary(content_type: str) -> bytes:
    if not _media_type(content_type).startswith("multipart/"):
        return b""
    header = Message()
    header["content-type"] = content_type
    boundary = header.get_boundary()
    return f"--{boundary}".encode(errors="replace") if boundary else b""


def _media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _is_json(media_type: str) -> bool:
    return media_type.endswith(("/json", "+json"))
