"""Pages from templates. Everything that is put into one is escaped."""

import json
import re
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from aiohttp import web
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from proxy.core.budgets import quantity
from proxy.core.model_spend import price_line
from proxy.core.signal import iso
from proxy.core.signals.call_preview import MAX_WHOLE_BYTES
from proxy.review.edit_fields import edit_fields
from proxy.review.wording import DONE, ago, clock_time, counted, duration, sentence, words

# Controls, and marks that reorder text: with one, a call could read as another call.
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_EVIDENCE = re.compile(r"/api/v1(/tenants/[\w%.~-]+/evidence/\w+)", re.ASCII)
_DIFF_LINES = {"+": "added", "-": "removed", "@": "place"}


def render_page(template: str, status: int, **values: Any) -> web.Response:
    html = _templates().get_template(template).render(values)
    html = _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], html)
    body = html.encode(errors="backslashreplace")
    return web.Response(status=status, body=body, content_type="text/html", charset="utf-8")


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    for function in (ago, clock_time, counted, duration, iso, quantity, sentence, words):
        templates.filters[function.__name__] = function
    templates.filters.update(
        beyond_diff=_arguments_not_in_diff,
        diff_lines=_diff_lines,
        edit_fields=edit_fields,
        evidence_link=_evidence_link,
        one_line=partial(json.dumps, ensure_ascii=False, default=str),
        price_line=price_line,
        readable=partial(json.dumps, indent=2, ensure_ascii=False, default=str),
        segment=lambda name: quote(name, safe=""),
    )
    templates.globals.update(DONE=DONE, MAX_WHOLE_BYTES=MAX_WHOLE_BYTES)
    return templates


def _arguments_not_in_diff(arguments: Any, diff: str) -> Any:
    """The arguments that the diff doesn't show, such as a command that also does other things."""
    if not isinstance(arguments, dict):
        return arguments
    return {
        name: value
        for name, value in arguments.items()
        if not (isinstance(value, str) and all(line in diff for line in value.splitlines()))
    }


def _diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    """Alone, `--- x` is a removed `-- x`. A file is named by a pair of lines."""
    lines = diff.rstrip("\n").split("\n")
    for before, line, after in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        names_file = _names_file(line, after) or _names_file(before, line)
        yield "place" if names_file else _DIFF_LINES.get(line[:1], "same"), line


def _names_file(first: str, second: str) -> bool:
    return first.startswith("--- a/") and second == f"+++ b/{first[6:]}"


def _evidence_link(ref: str | None) -> str | None:
    """Only Mayday's own references become links."""
    match = _EVIDENCE.fullmatch(ref or "")
    return match[1] if match else None
