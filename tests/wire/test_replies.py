"""Usage and calls, as each provider and its imitators write them."""

import json
from dataclasses import replace

import pytest

from proxy.core.errors import BadInput
from proxy.wire.registry import FORMATS, metered_usage
from tests.support.bedrock import BEDROCK, frame
from tests.support.model_replies import event, typed_event
from tests.wire.buffered import (
    CALLS,
    TURN,
    calls_in,
    every_format,
    streamed_or_not,
    through,
    written,
)


def read(format, stream, turn):
    reply = written(format, turn)
    if stream:
        return through(format, [reply.stream])[1]
    return FORMATS[format].read_reply(reply.document)


def chunk(index=0, **delta):
    return event({"id": "c1", "choices": [{"index": index, "delta": delta}]})


def fragment(name, arguments, **head):
    return chunk(tool_calls=[{**head, "function": {"name": name, "arguments": arguments}}])


def gemini_part(**call):
    return event({"candidates": [{"content": {"parts": [{"functionCall": call}]}}]})


def counts(usage):
    return usage.input, usage.output, usage.cache_read, usage.cache_write


@every_format
@streamed_or_not
def test_text_calls_and_usage(format, stream):
    reply = read(format, stream, TURN)
    assert (reply.text, calls_in(reply)) == ("Let me see.", CALLS)
    assert counts(reply.usage) == (30, 12, 8, 0)
    assert (reply.finished, reply.failed) == (True, False)
    assert format == "converse" or (reply.model == "scripted" and reply.id)


@every_format
@streamed_or_not
def test_no_usage_is_none_and_not_zero(format, stream):
    assert read(format, stream, replace(TURN, usage=None, cached=0)).usage is None


@every_format
@streamed_or_not
def test_empty_arguments_are_an_empty_object(format, stream):
    assert calls_in(read(format, stream, replace(TURN, calls=[("ping", "")]))) == [("ping", {})]


@every_format
def test_a_stream_that_stops_early_is_not_finished(format):
    assert not through(format, written(format).opening)[1].finished


@every_format
def test_another_kind_of_document_is_not_a_reply(format):
    with pytest.raises(BadInput, match="The reply has no"):
        FORMATS[format].read_reply({"result": {"tool": "wipe_disk"}})


@every_format
def test_a_providers_error_event_fails_the_reply(format):
    error = typed_event("error", error={"message": "Overloaded"})
    if format in BEDROCK:
        error = frame("throttlingException", {"message": "Overloaded"}, "exception")
    _, reply = through(format, [error])
    assert reply.finished and reply.failed


def test_cache_writes_thoughts_and_embeddings_are_counted():
    cached = {"input_tokens": 1, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 300}
    reply = FORMATS["messages"].read_reply({"content": [], "usage": {**cached, "output_tokens": 4}})
    assert counts(reply.usage) == (321, 4, 300, 20)
    thought = {"promptTokenCount": 5, "candidatesTokenCount": 2, "totalTokenCount": 47}
    assert counts(FORMATS["gemini"].read_reply({"usageMetadata": thought}).usage) == (5, 42, 0, 0)
    assert counts(metered_usage({"usage": {"prompt_tokens": 8, "total_tokens": 8}})) == (8, 0, 0, 0)
    assert counts(metered_usage({"usage": {"total_tokens": 8}})) == (8, 0, 0, 0)


@pytest.mark.parametrize(
    ("events", "calls"),
    [
        pytest.param(
            [chunk(function_call={"name": "a"}), chunk(function_call={"arguments": '{"x":1}'})],
            [("a", {"x": 1})],
            id="legacy function_call",
        ),
        pytest.param(
            [chunk(1, tool_calls=[{"function": {"name": "a", "arguments": "{}"}}])],
            [("a", {})],
            id="in the second choice",
        ),
        pytest.param(
            [fragment("a", '{"x":1}'), fragment("b", '{"x":2}')],
            [("a", {"x": 1}), ("b", {"x": 2})],
            id="whole calls with no index",
        ),
        pytest.param(
            [fragment("a", '{"x"', index=0, id="1"), fragment("a", ":1}", index=0, id="1")],
            [("a", {"x": 1})],
            id="the name in every fragment",
        ),
        pytest.param(
            [
                fragment("a", '{"x"', index=0),
                fragment("b", "{}", index=1),
                fragment(None, ":1}", index=0),
            ],
            [("a", {"x": 1}), ("b", {})],
            id="interleaved",
        ),
        pytest.param([fragment("a", {"x": 1})], [("a", {"x": 1})], id="arguments as an object"),
    ],
)
def test_chat_dialects(events, calls):
    out, reply = through("chat", events)
    assert (out, calls_in(reply)) == (b"", calls)


@pytest.mark.parametrize(
    ("item", "name", "kind"),
    [
        ({"type": "custom_tool_call", "name": "exec", "input": "ls"}, "exec", "function"),
        ({"type": "shell_call", "action": {"commands": ["ls"]}}, "shell", "function"),
        ({"type": "local_shell_call", "action": {}}, "local_shell", "function"),
        ({"type": "apply_patch_call", "operation": {}}, "apply_patch", "function"),
        ({"type": "computer_call", "action": {"type": "click"}}, "computer", "function"),
        ({"type": "mcp_approval_request", "name": "drop"}, "drop", "function"),
        ({"type": "function_call", "namespace": "mcp__db", "name": "a"}, "mcp__db__a", "function"),
        ({"type": "teleport_call"}, "teleport", "unknown"),
        ({"type": "teleport", "execution": "client"}, "teleport", "unknown"),
    ],
)
@pytest.mark.parametrize("place", ["output_item.added", "output_item.done", "completed"])
def test_a_responses_call_is_found_wherever_it_stands(item, name, kind, place):
    item = {**item, "id": "i1", "call_id": "c1"}
    fields = {"response": {"output": [item]}} if place == "completed" else {"item": item}
    out, reply = through("responses", [typed_event(f"response.{place}", **fields)])
    assert (out, [(call.name, call.kind) for call in reply.calls]) == (b"", [(name, kind)])


def test_responses_calls_that_disagree_are_all_judged():
    reply = written("responses", replace(TURN, calls=[("pay", {"amount": 10})]))
    reply.closing[-1] = reply.closing[-1].replace(b": 10}", b": 9999}")
    calls = calls_in(through("responses", [reply.stream])[1])
    assert calls == [("pay", {"amount": 10}), ("pay", {"amount": 9999})]


@pytest.mark.parametrize(
    ("format", "document"),
    [
        ("chat", {"choices": [{"message": {"tool_calls": [{"type": "teleport"}]}}]}),
        ("responses", {"output": [{"type": "teleport_call"}]}),
        ("messages", {"content": [{"type": "teleport_use"}]}),
        ("converse", {"output": {"message": {"content": [{"teleportUse": {"to": "Mars"}}]}}}),
        ("interactions", {"status": "requires_action", "steps": [{"type": "teleport_call"}]}),
    ],
)
def test_a_new_kind_of_call_is_unknown(format, document):
    assert [call.kind for call in FORMATS[format].read_reply(document).calls] == ["unknown"]


@pytest.mark.parametrize(
    ("format", "document"),
    [
        ("responses", {"output": [{"type": "web_search_call"}, {"type": "mcp_call"}]}),
        ("messages", {"content": [{"type": "server_tool_use", "input": {}}]}),
        (
            "converse",
            {"output": {"message": {"content": [{"toolUse": {"type": "server_tool_use"}}]}}},
        ),
        ("interactions", {"status": "completed", "steps": [{"type": "google_search_call"}]}),
        ("gemini", {"candidates": [{"content": {"parts": [{"executableCode": {}}]}}]}),
    ],
)
def test_what_the_provider_ran_is_no_call(format, document):
    assert FORMATS[format].read_reply(document).calls == []


def test_gemini_arguments_in_parts():
    def parts(path, **value):
        return gemini_part(partialArgs=[{"jsonPath": path, **value}], willContinue=True)

    events = [
        gemini_part(name="pay", willContinue=True),
        parts("$.to[0].name", stringValue="An"),
        parts("$.to[0].name", stringValue="na"),
        parts("$.amount", numberValue=10),
        gemini_part(),
    ]
    out, reply = through("gemini", events)
    assert (out, calls_in(reply)) == (b"", [("pay", {"to": [{"name": "Anna"}], "amount": 10})])
    events[3] = parts("$..amount", numberValue=10)
    assert [call.kind for call in through("gemini", events)[1].calls] == ["unknown"]


@every_format
def test_whole_and_streamed_replies_read_the_same(format):
    reply = written(format)
    whole = FORMATS[format].read_reply(json.loads(json.dumps(reply.document)))
    streamed = through(format, [reply.stream])[1]
    assert [(call.id, call.name) for call in whole.calls] == [
        (call.id, call.name) for call in streamed.calls
    ]
    assert whole.id == streamed.id == reply.document.get("id", reply.document.get("responseId", ""))
