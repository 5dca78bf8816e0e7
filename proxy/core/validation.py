"""Validating input against a pydantic model, with its errors turned into BadInput."""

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
