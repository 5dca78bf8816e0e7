"""Reading what an agent sends to Mayday itself, over HTTP or MCP."""

import asyncio
import json
from collections.abc import Coroutine
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from proxy.core.errors import BadInput
from proxy.server.request_context import RequestContext

MAX_BODY_BYTES = 256 * 1024

Model = TypeVar("Model", bound=BaseModel)
Value = TypeVar("Value")


def checked(kind: type[Model], document: Any) -> Model:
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


async def cancel_on_hang_up(ctx: RequestContext, work: Coroutine[Any, Any, Value]) -> Value:
    """The work's result. If the agent leaves first, it is cancelled for a ConnectionError."""
    task = asyncio.create_task(work)
    try:
        with ctx.on_hang_up(task.cancel):
            await asyncio.wait([task])
    finally:
        task.cancel()
    if task.cancelled():
        raise ConnectionResetError
    return task.result()
