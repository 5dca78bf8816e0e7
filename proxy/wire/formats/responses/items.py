"""The items of OpenAI Responses: which are calls for the client, and how each is answered."""

from collections.abc import Iterable
from typing import Any

from proxy.core.conversation import RawCall
from proxy.wire.history import plain_text
from proxy.wire.json_access import Json, arguments_text, string, type_of
from proxy.wire.stream_reader import NOT_RUN

# The member that holds the arguments, for calls that have a name of their own.
NAMED_CALLS = {
    "function_call": "arguments",
    "custom_tool_call": "input",
    "mcp_approval_request": "arguments",
}
BUILT_IN_CALLS = {
    "shell_call": "action",
    "local_shell_call": "action",
    "apply_patch_call": "operation",
    "computer_call": "action",
    "tool_search_call": "arguments",
}
_PROVIDER_RUN = frozenset(
    {"web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"}
    | {"mcp_call", "clock_call", "program", "tool_search_call"}
)
_METADATA_KEYS = ("type", "id", "call_id", "status", "execution", "created_by", "caller")


def kind_of(item: Json) -> str:
    return string(item.get("type"), "An item's `type`")


def is_output(kind: str) -> bool:
    return kind.endswith("_output") or kind == "mcp_approval_response"


def in_container(holder: Json) -> bool:
    """Whether a shell tool, or its call, runs at the provider."""
    return type_of(holder.get("environment")).startswith("container")


def call_of(item: Json) -> RawCall | None:
    """The call in an item, if it is the client's to run."""
    kind = kind_of(item)
    if kind not in NAMED_CALLS and not _client_runs(kind, item):
        return None
    call_id = string(item.get("call_id") or item.get("id"), "A call's `call_id`")
    if kind in NAMED_CALLS:
        return RawCall(call_id, _name_of(item), arguments_text(item.get(NAMED_CALLS[kind])))
    name = kind.removesuffix("_call")
    if kind in BUILT_IN_CALLS:
        action = item.get(BUILT_IN_CALLS[kind])
        if item.get("actions"):  # a batch of computer actions
            action = {"action": action, "actions": item["actions"]}
        return RawCall(call_id, name, arguments_text(_without_nulls(action)))
    rest = {key: value for key, value in item.items() if key not in _METADATA_KEYS}
    return RawCall(call_id, name, arguments_text(_without_nulls(rest)), "unknown")


def ids_of(items: Iterable[Json]) -> list[str]:
    """Clients drop reasoning items, so a reply isn't known by those."""
    ids = (item.get("id") for item in items if item.get("type") != "reasoning")
    return [one for one in ids if type(one) is str]


def text_of(item: Json) -> str:
    if item.get("type") != "message":
        return ""
    return plain_text(item.get("content"), "A message's `content`")


def refusal_of(item: Json, text: str = NOT_RUN) -> Json | None:
    """The output that tells the provider a call was not run. None where no output can."""
    kind, call_id = kind_of(item), item.get("call_id")
    output = {"type": f"{kind}_output", "call_id": call_id}
    if kind in ("function_call", "custom_tool_call"):
        return {**output, "output": text}
    if kind == "local_shell_call":
        return {**output, "id": call_id, "output": text}
    if kind == "apply_patch_call":
        return {**output, "status": "failed", "output": text}
    if kind == "shell_call":
        outcome = {"type": "exit", "exit_code": 1}
        return {**output, "output": [{"stdout": "", "stderr": text, "outcome": outcome}]}
    if kind == "tool_search_call":
        return {**output, "type": "tool_search_output", "execution": "client", "tools": []}
    if kind == "mcp_approval_request":
        response = {"type": "mcp_approval_response", "approval_request_id": item.get("id")}
        return {**response, "approve": False}
    return None


def _client_runs(kind: str, item: Json) -> bool:
    if is_output(kind):
        return False
    if item.get("execution") == "client":
        return True
    if kind in _PROVIDER_RUN or (kind == "shell_call" and in_container(item)):
        return False
    if kind in BUILT_IN_CALLS:
        return True
    looks_like_one = kind.endswith(("_call", "_request")) or item.get("call_id") is not None
    return looks_like_one and item.get("execution") != "server"


def _name_of(item: Json) -> str:
    """An MCP server's tools come in a namespace, and get the name that other clients give them."""
    name = string(item.get("name"), "A call's `name`")
    namespace = item.get("namespace")
    if type(namespace) is str and namespace.startswith("mcp__") and not name.startswith("mcp__"):
        return f"{namespace.rstrip('_')}__{name}"
    return name


def _without_nulls(action: Any) -> Any:
    """SDKs add or drop null members when they send an item back."""
    if type(action) is not dict:
        return action
    return {key: value for key, value in action.items() if value is not None}
