"""The histories that each provider refuses, in its own words and its own shape of error.

The rules come from the vendors' documentation and SDKs and from errors that their users report.
Where models differ, the strictest is followed. One exception: a history may end in the model's
own text, which the newest Claude models refuse as a prefill.
"""

import base64
from itertools import groupby
from secrets import token_hex

from tests.support import bedrock
from tests.support.interactions import interaction_faults
from tests.support.model_signatures import (
    GEMINI_PLACEHOLDER,
    THINKING,
    Prefix,
    blocks_of,
    is_sealed,
)
from tests.support.model_transcript import item_kind, part_field

_PLACEHOLDERS = (GEMINI_PLACEHOLDER, base64.b64encode(GEMINI_PLACEHOLDER.encode()).decode())
_ROLES = {"system", "developer", "user", "assistant"}


class Refusal(Exception):
    def __init__(self, message, *, status=400, param=None, code=None):
        super().__init__(message)
        self.message, self.status, self.param, self.code = message, status, param, code

    def body(self, format):
        error = {"message": self.message}
        if format == "gemini":
            return {"error": {"code": self.status, **error, "status": "INVALID_ARGUMENT"}}
        if format == "messages":
            error["type"] = "not_found_error" if self.status == 404 else "invalid_request_error"
            error |= {"details": {"error_code": self.code}} if self.code else {}
            return {"type": "error", "error": error, "request_id": f"req_{token_hex(12)}"}
        kind = "invalid_request_error"
        return {"error": {**error, "type": kind, "param": self.param, "code": self.code}}


def check(format, request, reasoning_of):
    """`request` has its whole history. `reasoning_of` maps an item's id to its reasoning's id."""
    if format in bedrock.BEDROCK:
        for fault in bedrock.faults(format, request):
            raise Refusal(fault)
        check("messages", bedrock.as_messages(format, request), reasoning_of)
    elif format == "interactions":
        for fault in interaction_faults(request["input"]):
            raise Refusal(fault)
    elif format == "chat":
        _chat(request.get("messages") or [])
    elif format == "responses":
        _responses_calls(request["input"])
        _responses_reasoning(request["input"], reasoning_of)
    elif format == "messages":
        _messages_roles(request.get("messages") or [])
        _messages_calls(request.get("messages") or [])
        _messages_thinking(request)
    else:
        steps = _gemini_steps(request.get("contents") or [])
        _gemini_calls(steps)
        _gemini_signatures(steps)


def _chat(messages):
    waiting = []
    for i, message in enumerate([*messages, {"role": "user"}]):
        role, param = message["role"], f"messages.[{i}].role"
        if role not in {*_ROLES, "tool", "function"}:
            raise Refusal(f"Invalid value: '{role}'.", param=param, code="invalid_value")
        if role == "tool":
            if message["tool_call_id"] not in waiting:
                raise Refusal(
                    "Invalid parameter: messages with role 'tool' must be a response to a "
                    "preceeding message with 'tool_calls'.",
                    param=param,
                )
            waiting.remove(message["tool_call_id"])
        elif waiting:
            raise Refusal(
                "An assistant message with 'tool_calls' must be followed by tool messages "
                "responding to each 'tool_call_id'. The following tool_call_ids did not have "
                f"response messages: {', '.join(waiting)}",
                param="messages",
            )
        else:
            waiting = [call["id"] for call in message.get("tool_calls") or []]


def _responses_calls(items):
    made, waiting, ids = set(), [], set()
    for item in items:
        kind, call = item_kind(item), item.get("call_id")
        if kind == "message" and item["role"] not in _ROLES:
            raise Refusal(f"Invalid value: '{item['role']}'.", param="input", code="invalid_value")
        if item.get("id") and item["id"] in ids:
            raise Refusal(
                f"Duplicate item found with id {item['id']}. Remove duplicate items from your "
                "input and try again.",
                param="input",
            )
        ids.add(item.get("id"))
        if call and kind.endswith("_call"):
            made.add(call)
            waiting.append((kind, call))
        elif call and kind.endswith("_output"):
            if call not in made:
                named = kind.replace("_", " ")
                raise Refusal(f"No tool call found for {named} with call_id {call}.", param="input")
            waiting = [each for each in waiting if each[1] != call]
    for kind, call in waiting:
        raise Refusal(f"No tool output found for {kind.replace('_', ' ')} {call}.", param="input")


def _responses_reasoning(items, reasoning_of):
    for before, item, after in zip([{}, *items], items, [*items[1:], {}], strict=False):
        key, kind = item.get("id"), item_kind(item)
        if key in reasoning_of and before.get("id") != reasoning_of[key]:
            raise Refusal(
                f"Item '{key}' of type '{kind}' was provided without its required 'reasoning' "
                f"item: '{reasoning_of[key]}'.",
                param="input",
            )
        if kind != "reasoning":
            continue
        sealed = item.get("encrypted_content")
        # The content names its item, so that a client may leave the id out.
        if sealed and not (is_sealed(sealed) and sealed.startswith(key or "")):
            raise Refusal(
                f"The encrypted content for item {key} could not be verified.",
                code="invalid_encrypted_content",
            )
        if after.get("id") and key in reasoning_of.values():
            followed = reasoning_of.get(after["id"]) == key
        else:
            by_model = after.get("role") == "assistant" or item_kind(after).endswith("_call")
            followed = by_model and (sealed or after.get("id") or not key)
        if not followed:
            raise Refusal(
                f"Item '{key}' of type 'reasoning' was provided without its required following "
                "item.",
                param="input",
            )


def _messages_roles(messages):
    roles = [message["role"] for message in messages]
    for i, (role, message) in enumerate(zip(roles, messages, strict=True)):
        blocks = blocks_of(message["content"])
        if role not in ("user", "assistant", "system"):
            raise Refusal(f'messages: Unexpected role "{role}".')
        if role == "system":
            if blocks and (i == 0 or roles[i - 1] == "assistant"):
                raise Refusal(f"messages.{i}: role 'system' must follow a 'user' message")
            if blocks and roles[i + 1 : i + 2] == ["user"]:
                raise Refusal(
                    f"messages.{i}: role 'system' must precede an 'assistant' message or end "
                    "the array"
                )
        elif not message["content"]:
            if (role, i) != ("assistant", len(roles) - 1):
                raise Refusal(
                    f"messages.{i}: all messages must have non-empty content except for the "
                    "optional final assistant message"
                )
        elif any(block["type"] == "text" and not block["text"] for block in blocks):
            raise Refusal("messages: text content blocks must be non-empty")


def _messages_calls(messages):
    """Neighbouring messages of one role are one turn."""
    waiting, made, asked_at = [], set(), 0

    def require_answers():
        if waiting:
            raise Refusal(
                f"messages.{asked_at}: `tool_use` ids were found without `tool_result` blocks "
                f"immediately after: {', '.join(waiting)}. Each `tool_use` block must have a "
                "corresponding `tool_result` block in the next message."
            )

    previous_role = None
    for i, message in enumerate(messages):
        role = message["role"]
        for j, block in enumerate(blocks_of(message["content"])):
            if block["type"] == "tool_result":
                if role != "user" or block["tool_use_id"] not in waiting:
                    raise Refusal(
                        f"messages.{i}.content.{j}: unexpected `tool_use_id` found in "
                        f"`tool_result` blocks: {block['tool_use_id']}. Each `tool_result` block "
                        "must have a corresponding `tool_use` block in the previous message."
                    )
                waiting.remove(block["tool_use_id"])
            elif not role == previous_role == "assistant":
                require_answers()
            if block["type"] == "tool_use":
                if block["id"] in made:
                    raise Refusal(f"messages.{i}.content.{j}: `tool_use` ids must be unique")
                made.add(block["id"])
                waiting.append(block["id"])
                asked_at = i
            previous_role = role
    require_answers()


def _messages_thinking(request):
    """`prefix_mismatch_behavior: drop_block` is not honoured: it would hide a changed prefix."""
    messages = request.get("messages") or []
    if not any(b["type"] in THINKING for each in messages for b in blocks_of(each["content"])):
        return
    prefix = Prefix(request)
    for i, j, block in prefix.walk(messages):
        place = f"messages.{i}.content.{j}"
        if block["type"] == "redacted_thinking":  # this model writes none
            raise Refusal(f"{place}: Invalid `data` in `redacted_thinking` block")
        invalid = f"{place}: Invalid `signature` in `thinking` block"
        if not is_sealed(block.get("signature"), block["thinking"]):
            raise Refusal(invalid)
        if not prefix.fits(block["signature"]):
            raise Refusal(f"{invalid}. The block is bound to a different conversation.")


def _gemini_steps(contents):
    """(role, parts) of each turn. google-genai keeps a streamed turn as one content per chunk."""
    steps = []
    for role, group in groupby(contents, lambda content: content.get("role") or "user"):
        if role not in ("user", "model", "function"):
            raise Refusal("Please use a valid role: user, model.")
        each = [content["parts"] for content in group]
        joined = [[part for parts in each for part in parts]] if role == "model" else each
        steps += [(role, parts) for parts in joined]
    return steps


def _gemini_calls(steps):
    waiting = 0
    for position, (role, parts) in enumerate([*steps, ("user", [])]):
        results = sum(bool(part_field(part, "functionResponse")) for part in parts)
        if results and (role == "model" or not waiting):
            raise Refusal(
                "Please ensure that function response turn comes immediately after a function "
                "call turn."
            )
        if results != waiting:
            raise Refusal(
                "Please ensure that the number of function response parts is equal to the number "
                "of function call parts of the function call turn."
            )
        waiting = sum(bool(part_field(part, "functionCall")) for part in parts)
        if waiting and position == 0:
            raise Refusal(
                "Please ensure that function call turn comes immediately after a user turn or "
                "after a function response turn."
            )


def _gemini_signatures(steps):
    """Each step's first call needs one, but only since the user last spoke."""
    unsigned = None
    for position, (role, parts) in enumerate(steps, 1):
        for signature in filter(None, (part_field(part, "thoughtSignature") for part in parts)):
            if signature not in _PLACEHOLDERS and not is_sealed(signature):
                raise Refusal("Corrupted thought signature.")
        if role != "model" and not any(part_field(part, "functionResponse") for part in parts):
            unsigned = None
        first = next((part for part in parts if part_field(part, "functionCall")), None)
        if first and not part_field(first, "thoughtSignature"):
            unsigned = unsigned or (part_field(first, "functionCall")["name"], position)
    if unsigned:
        raise Refusal(
            "Function call is missing a thought_signature in functionCall parts. Additional data, "
            f"function call `default_api:{unsigned[0]}` , position {unsigned[1]}."
        )
