"""A reply's body as one JSON-like document, whether it came as JSON, XML or an event stream."""

import re
from typing import Any

from pydantic_core import from_json

from proxy.core.json import fields_of
from proxy.core.result_data import parse_document

_DATA = re.compile(rb"^data: ?(\{.*)", re.MULTILINE)
_BOM = b"\xef\xbb\xbf"


def read_body(body: bytes, media_type: str, whole: bool) -> Any:
    """None where there is no document to be had."""
    body = body.removeprefix(_BOM).lstrip()
    if media_type == "text/event-stream":
        # A stream's outcome stands in its last event.
        return parse_document(b"".join(_DATA.findall(body)[-1:]))
    if body.startswith(b"<"):
        return None if media_type == "text/html" else _read_xml(body)
    try:
        return parse_document(body) if whole else from_json(body, allow_partial=True)
    except ValueError:
        return None


def _read_xml(body: bytes) -> Any:
    from defusedxml import ElementTree

    try:
        root = ElementTree.fromstring(body)
        return {_local_name(root): _value(root)}
    except (ElementTree.ParseError, ValueError, LookupError, RecursionError):
        return None


def _value(element: Any) -> Any:
    """Text, or a map of children in which a repeated name is a list."""
    children = [(_local_name(child), _value(child)) for child in element]
    if not children:
        return (element.text or "").strip()
    if all(name == "i" for name, _ in children):  # how RFC 9457 writes an array
        return [value for _, value in children]
    return fields_of(children)


def _local_name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]
