"""Validating input against a pydantic model, with its errors turned into BadInput."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from proxy.core.errors import BadInput
from proxy.core.redaction import excerpt

Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], given: bytes | Mapping[str, Any]) -> Model:
    """JSON must have the right types. A query or form has only text, which is converted."""
    try:
        if isinstance(given, bytes):
            return model.model_validate_json(given.removeprefix(b"\xef\xbb\xbf"), strict=True)
        return model.model_validate(given)
    except ValidationError as error:
        messages = [_describe(model, detail) for detail in error.errors()[:5]]
        raise BadInput(excerpt(" ".join(messages), 500)) from None


def _describe(model: type[BaseModel], detail: Mapping[str, Any]) -> str:
    field_path = ".".join(map(str, detail["loc"]))
    if detail["type"] == "extra_forbidden" and len(detail["loc"]) == 1:
        known = ", ".join(field.alias or name for name, field in model.model_fields.items())
        return f"`{excerpt(field_path, 60)}` is not known here. These are: {known}."
    return f"{f'`{field_path}`' if field_path else 'The body'}: {detail['msg']}."


def validate_from_agent(kind: type[Model], document: Any) -> Model:
    """Values are converted where they can be, and errors are worded for a model to correct."""
    if not isinstance(document, dict):
        raise BadInput(f"Send a JSON object. Its members are: {', '.join(kind.model_fields)}.")
    # JavaScript cuts strings in the middle of a character, and pydantic would refuse those.
    text = json.dumps(document, ensure_ascii=False).encode(errors="replace")
    try:
        return kind.model_validate(json.loads(text))
    except ValidationError as error:
        faults = []
        for fault in error.errors()[:3]:
            place = ".".join(str(step) for step in fault["loc"] if "[" not in str(step))
            cause = fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "string_pattern_mismatch":
                cause = "It can't be blank"
            faults.append(f"{place}: {cause}" if place else cause)
        raise BadInput(f"{'; '.join(faults)}.") from None
