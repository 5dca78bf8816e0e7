"""OpenAI Responses replies as documents."""

from typing import Any

from proxy.core.errors import BadInput
from proxy.wire.formats.responses.events import Event, encode, item_event, item_events
from proxy.wire.formats.responses.items import BUILT_IN_CALLS, NAMED_CALLS, call_of
from proxy.wire.formats.responses.stream import ResponsesReader
from proxy.wire.json_access import Json, require_object
from proxy.wire.reply_documents import ReplyDocuments, arguments_as_text, separate
from proxy.wire.stream_reader import StreamReader


class ResponsesDocuments(ReplyDocuments):
    def assemble(self, reader: ResponsesReader, events: list[Json]) -> Json:
        last: Json = next(filter(None, (event.get("response") for event in reversed(events))), {})
        # Some servers leave the output out of their last event.
        listed = last.get("output") if reader.finished else None
        output = listed or list(reader.snapshot().items.values())
        return last | {"id": reader.id, "object": "response", "output": output}

    def set_arguments(self, document: Json, index: int, arguments: Any) -> None:
        item = list(filter(call_of, document["output"]))[index]
        kind = item["type"]
        # The provider runs an MCP call that is approved, with the arguments that it holds.
        if kind == "mcp_approval_request" or item.get("actions"):
            raise BadInput(f"The arguments of this `{kind}` can't be changed.")
        if kind in NAMED_CALLS:
            item[NAMED_CALLS[kind]] = arguments_as_text(arguments)
        else:
            item[BUILT_IN_CALLS[kind]] = require_object(arguments, "A call's arguments")

    def write_rest(
        self, reader: StreamReader[Any], sent: Json, document: Json, *, same: bool
    ) -> tuple[bytes, Json]:
        before, output = reader.shown(), document["output"]
        items: dict[int, Json] = dict(before.items)
        events: list[Event] = []
        if before.created:
            document["id"] = reader.id  # the SDKs refuse a stream whose id changes
        else:
            start: Json = document | {"status": "in_progress", "output": [], "usage": None}
            events.append(("response.created", {"response": start}))
        for index in before.open:
            if same and index < len(output):
                events += item_events(index, output[index], items[index])
            else:
                items[index] = items[index] | {"status": "completed"}
                events.append(item_event("done", index, items[index]))
        if same:
            output = output[len(items) :]
        else:
            if before.text:
                messages = [item for item in output if item.get("type") == "message"]
                separate([part for item in messages for part in item.get("content") or []])
            taken = {item.get("id") for item in items.values()} - {None}
            for item in output:
                if item.get("id") in taken:  # some servers number their items anew in each reply
                    item["id"] += "_2"
            document["output"] = [*items.values(), *output]
        for index, item in enumerate(output, max(items, default=-1) + 1):
            events += item_events(index, item)
        status = document.get("status")
        ending = status if status in ("incomplete", "failed") else "completed"
        events.append((f"response.{ending}", {"response": document}))
        return encode(events, before.sequence + 1), document
