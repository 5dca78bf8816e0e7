"""Parse a tool's result, whether its framework wrote it as JSON or as a Python repr."""

import ast
from typing import Any

import orjson

from proxy.core.errors import BadInput
from proxy.core.json import check_value_count, parse

_MAX_REPR = 8192  # Python's parser is slow


def parse_documents(text: str) -> list[Any]:
    """The result's document, and then the one in any text that it encloses."""
    document = parse_document(text)
    inner = enclosed_text(document)
    return [document, parse_document(inner)] if inner else [document]


def parse_document(data: bytes | str) -> Any:
    """JSON, or a dict or list as Python prints it. None for other text."""
    try:
        check_value_count(data)
        return parse(data)
    except BadInput:
        if len(data) > _MAX_REPR:
            return None
    text = data if isinstance(data, str) else data.decode(errors="replace")
    if not text.startswith(("{'", "[{'")):
        return None
    try:
        return orjson.loads(orjson.dumps(ast.literal_eval(text), option=orjson.OPT_NON_STR_KEYS))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def enclosed_text(document: Any) -> str | None:
    """Frameworks pass an MCP result on as JSON: whole, as its blocks, or as its first block."""
    blocks = document.get("content") if isinstance(document, dict) else document
    block = blocks[0] if isinstance(blocks, list) and blocks else document
    text = block.get("text") if isinstance(block, dict) and block.get("type") == "text" else None
    return text if isinstance(text, str) else None
