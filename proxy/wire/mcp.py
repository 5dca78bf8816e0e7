"""MCP's JSON-RPC messages. Headers are never read: the body is what a server acts on."""

import json
from typing import Any

from msgspec import Struct

from proxy.config.contracts import Contract
from proxy.core.call import Call, fingerprint_of
from proxy.core.errors import BadInput, TooLarge
from proxy.core.hashing import digest
from proxy.core.identity import declared_identity, without_keys
from proxy.core.json import parse, parse_exact
from proxy.wire.framing.sse import ServerSentEvent as Event
from proxy.wire.json_access import dump

MAX_BATCH_SIZE = 100
MAX_NAME_LENGTH = 256
PARSE_ERROR, INVALID_REQUEST, NO_SUCH_METHOD, INVALID_PARAMS = -32700, -32600, -32601, -32602
INTERNAL_ERROR, UNSUPPORTED_VERSION = -32603, -32022

_ENDINGS = ("notifications/cancelled", "tasks/cancel", "resources/unsubscribe")
_DECLINED = ("decline", "cancel")

Message = dict[str, Any]
Id = str | int | float


class InvalidMessage(BadInput):
    """A body that can't be judged, with the JSON-RPC code that a server would give it."""

    def __init__(self, code: int, cause: str, request_id: Id | None = None) -> None:
        super().__init__(cause)
        self.code = code
        self.request_id = request_id


class PostBody(Struct):
    messages: list[Message]
    is_batch: bool

    @property
    def methods(self) -> set[str | None]:
        return {message.get("method") for message in self.messages}


class CallMessage(Struct):
    id: Id
    tool: str
    arguments: Any
    # Set where it answers an `input_required` result: that result's `requestState`, or "".
    continues: str | None


def read_post(body: bytes) -> PostBody:
    """Whatever two parsers could read in two ways is an InvalidMessage."""
    try:
        document = parse_exact(body.decode("utf-8-sig"))
    except TooLarge:
        raise
    except UnicodeDecodeError:
        raise InvalidMessage(PARSE_ERROR, "The body is not UTF-8.") from None
    except BadInput as error:
        raise InvalidMessage(PARSE_ERROR, str(error)) from None
    messages = document if isinstance(document, list) else [document]
    if len(messages) > MAX_BATCH_SIZE:
        raise TooLarge(f"A batch can have at most {MAX_BATCH_SIZE} messages.")
    if not messages:
        raise InvalidMessage(INVALID_REQUEST, "The batch is empty.")
    for message in messages:
        _check(message)
    ids = [id_of(message) for message in messages if is_request(message)]
    if len(set(ids)) != len(ids):
        raise InvalidMessage(INVALID_REQUEST, "Two requests of the batch have the same id.")
    return PostBody(messages, isinstance(document, list))


def call_message(message: Message) -> CallMessage | None:
    if message.get("method") != "tools/call":
        return None
    params = message["params"]
    state = params.get("requestState")
    goes_on = state is not None or params.get("inputResponses") is not None
    continues = (state if isinstance(state, str) else "") if goes_on else None
    return CallMessage(message["id"], params["name"], params.get("arguments"), continues)


def call_of(
    request: CallMessage, upstream: str, path: str, contract: Contract | None, credentials: str
) -> Call:
    arguments = {} if request.arguments is None else request.arguments
    fingerprint, same = fingerprint_of(arguments), declared_identity(contract, arguments)
    if same is None and (kept := without_keys(arguments, contract)) != arguments:
        same = fingerprint_of(kept)
    whole = digest(upstream, path, request.tool, fingerprint)
    return Call(
        request.tool,
        arguments,
        fingerprint,
        upstream=upstream,
        origin="mcp",
        request_key=digest(upstream, path, request.tool, same) if same else whole,
        former_request_key=whole if same else None,
        credentials=credentials,
    )


def is_request(message: Message) -> bool:
    return "method" in message and id_of(message) is not None


def is_ending(message: Message) -> bool:
    """It only stops what is under way: a cancellation, or a no to a server's question."""
    if "method" in message:
        return message["method"] in _ENDINGS
    return "result" not in message or member(message, "result").get("action") in _DECLINED


def id_of(message: Message) -> Id | None:
    value = message.get("id")
    return value if isinstance(value, str | int | float) and not isinstance(value, bool) else None


def member(message: Message, name: str) -> dict[str, Any]:
    value = message.get(name)
    return value if isinstance(value, dict) else {}


def read_reply(body: bytes) -> Any:
    """None if it is not JSON."""
    try:
        return parse(body)
    except BadInput:
        return None


def responses_in(document: Any) -> list[Message]:
    messages = document if isinstance(document, list) else [document]
    return [one for one in messages if isinstance(one, dict) and "method" not in one]


def is_general_error(document: Any) -> bool:
    """An error that is addressed to no one request."""
    if not (isinstance(document, dict) and "jsonrpc" in document):
        return False
    return bool(member(document, "error")) and id_of(document) is None


def awaited_state(response: Message) -> str | None:
    """For an `input_required` result, the `requestState` that its next round will carry."""
    result = member(response, "result")
    if result.get("resultType") != "input_required":
        return None
    state = result.get("requestState")
    return state if isinstance(state, str) else ""


def text_of(response: Message) -> str:
    """What the triggers compare: the result less its id, which differs every time."""
    if response.get("error") is not None:
        return str(member(response, "error").get("message", ""))
    result = member(response, "result")
    blocks = result.get("content")
    if not (isinstance(blocks, list) and blocks):
        rest = {name: value for name, value in result.items() if name != "_meta"}
        return dump(result.get("structuredContent") or rest).decode()
    texts = (block.get("text") if isinstance(block, dict) else None for block in blocks)
    pairs = zip(texts, blocks, strict=True)
    return "\n".join(text if isinstance(text, str) else dump(one).decode() for text, one in pairs)


def add_text(response: Message, text: str) -> bool:
    """False if it has no content to add to, as a JSON-RPC error has none."""
    blocks = member(response, "result").get("content")
    if isinstance(blocks, list):
        blocks.append({"type": "text", "text": text})
    return isinstance(blocks, list)


def result(request_id: Id, members: dict[str, Any]) -> Message:
    return {"jsonrpc": "2.0", "id": request_id, "result": members}


def tool_result(request_id: Id, document: Any, *, is_error: bool) -> Message:
    """The one form of an answer that reaches the model in every revision and framework."""
    content = [{"type": "text", "text": json.dumps(document)}]
    return result(request_id, {"content": content, "isError": is_error, "resultType": "complete"})


def error(request_id: Id | None, code: int, cause: str, data: Any = None) -> Message:
    fault = {"code": code, "message": cause} | ({} if data is None else {"data": data})
    return {"jsonrpc": "2.0", "id": request_id, "error": fault}


def event_id(event: Event) -> bytes | None:
    lines = event.raw.splitlines()
    return next((line[3:].strip() for line in reversed(lines) if line.startswith(b"id:")), None)


def with_data(event: Event, document: Any) -> bytes:
    """The event with other data, and its own name and id."""
    lines = (line for line in event.raw.splitlines() if line)
    kept = [line for line in lines if not line.removeprefix(b"\xef\xbb\xbf").startswith(b"data")]
    return b"\n".join([*kept, b"data: " + dump(document), b"\n"])


def _check(message: Any) -> None:
    if not isinstance(message, dict) or not message.keys() & {"method", "result", "error"}:
        raise InvalidMessage(INVALID_REQUEST, "It is not a JSON-RPC message.")
    request_id, params = id_of(message), member(message, "params")
    _check_spelling(message, ("id", "method", "params"), request_id)
    method = message.get("method", "")
    if not isinstance(method, str):
        raise InvalidMessage(INVALID_REQUEST, "`method` must be a string.", request_id)
    if method != "tools/call":
        if method.strip().casefold() == "tools/call":
            raise InvalidMessage(NO_SUCH_METHOD, "The method is spelt `tools/call`.", request_id)
        return
    if request_id is None:
        raise InvalidMessage(
            INVALID_REQUEST, "A tools/call needs an `id`, or its outcome is never known."
        )
    _check_spelling(params, ("name", "arguments"), request_id)
    name = params.get("name")
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        cause = f"`params.name` must be a tool's name, of at most {MAX_NAME_LENGTH} characters."
        raise InvalidMessage(INVALID_PARAMS, cause, request_id)
    if not isinstance(params.get("arguments"), dict | None):
        raise InvalidMessage(INVALID_PARAMS, "`params.arguments` must be an object.", request_id)


def _check_spelling(members: Message, names: tuple[str, ...], request_id: Id | None) -> None:
    """Go's parser takes `Name` for `name`, so there it is the same key twice."""
    for key in members:
        if key not in names and key.casefold() in names:
            cause = f"A member is spelt like `{key.casefold()}`, in another case."
            raise InvalidMessage(INVALID_REQUEST, cause, request_id)
