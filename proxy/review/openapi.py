"""The API's description, made from the routes and their models."""

import inspect
import json
import re
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

import msgspec
from pydantic import BaseModel, Field

from proxy.core.problems import MEDIA_TYPE
from proxy.core.signal import INTERNAL, Signal
from proxy.review.routes import Route

Schema = dict[str, Any]

_REF = "#/components/schemas/"

# The published names of schemas whose classes are named otherwise.
_PUBLISHED_NAMES = {
    "DecisionBody": "Remarks",
    "InsightsReport": "Report",
    "ProblemDocument": "Problem",
    "RunUsage": "Usage",
}


class ProblemDocument(BaseModel):
    """An RFC 9457 problem document."""

    type: str = Field(description="`urn:mayday:` and the kind, such as `conflict`.")
    title: str
    status: int
    detail: str
    run_id: str | None = None
    signal_id: str | None = None


def describe(api: Iterable[Route]) -> Schema:
    schemas = _signal_schemas()
    paths: dict[str, Schema] = {}
    for route in api:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    description = {
        "openapi": "3.1.0",
        "info": {"title": "Mayday's API for reviewers", "version": version("mayday-proxy")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": schemas,
        },
    }
    text = json.dumps(description)
    for name, published in _PUBLISHED_NAMES.items():
        text = re.sub(rf"\b{name}\b", published, text)
    return dict(json.loads(text))


def _operation(route: Route, schemas: Schema) -> Schema:
    summary, _, more = (inspect.getdoc(route.handler) or "").partition("\n\n")
    parameters: list[Schema] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"\{(\w+)\}", route.path)
    ]
    if route.query:
        query = _model_schema(route.query, schemas)
        parameters += [
            {"name": name, "in": "query", "required": name in query.get("required", ())}
            | {"schema": schema}
            for name, schema in query["properties"].items()
        ]
    reply = {route.media_type: {"schema": _reference(route.reply, schemas)}}
    problem = {MEDIA_TYPE: {"schema": _reference(ProblemDocument, schemas)}}
    operation = {
        "operationId": route.name or route.handler.__name__,
        "summary": " ".join(summary.split()),
        "parameters": parameters,
        "responses": {
            "200": {"description": "It worked.", "content": reply},
            "default": {
                "description": "It was refused, and `detail` says why.",
                "content": problem,
            },
        },
    }
    if route.body:
        body = {"application/json": {"schema": _reference(route.body, schemas)}}
        operation["requestBody"] = {"content": body}
    return operation | ({"description": more} if more else {})


def _reference(kind: Any, schemas: Schema) -> Schema:
    if kind is None:
        return {}
    if isinstance(kind, str):
        return {"$ref": _REF + kind}
    if inspect.isclass(kind) and issubclass(kind, BaseModel):
        schemas[kind.__name__] = _model_schema(kind, schemas)
        return {"$ref": _REF + kind.__name__}
    (schema,), found = msgspec.json.schema_components([kind], ref_template=_REF + "{name}")
    schemas.update(found | schemas)
    return schema


def _model_schema(model: type[BaseModel], schemas: Schema) -> Schema:
    schema = model.model_json_schema(ref_template=_REF + "{model}")
    schemas.update(schema.pop("$defs", {}))
    return schema


def _signal_schemas() -> Schema:
    """The stored Signal's schemas, with the changes that `signal_view` makes."""
    schemas: Schema = {}
    _reference(Signal, schemas)
    del schemas["CallIdentity"], schemas["BlockedCall"]["properties"]["binding"]
    for name in INTERNAL:
        del schemas["Signal"]["properties"][name]
    for schema in schemas.values():
        schema["required"] = list(schema["properties"])
        for name, field in schema["properties"].items():
            if name == "at" or name.endswith("_at"):
                kinds = ["string", "null"] if "anyOf" in field else "string"
                schema["properties"][name] = {"type": kinds, "format": "date-time"}
    schemas["Gauge"]["required"].remove("unpriced_tokens")
    schemas["SignalPage"] = {
        "type": "object",
        "properties": {
            "items": {"type": "array", "items": {"$ref": _REF + "Signal"}},
            "next": {"type": ["string", "null"], "description": "The next page's `cursor`."},
        },
        "required": ["items", "next"],
    }
    return schemas
