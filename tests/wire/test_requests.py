import json

import pytest

from proxy.core.errors import BadInput
from proxy.wire.registry import FORMATS, endpoint_of
from tests.support.model import Conversation, Turn
from tests.wire.buffered import CALLS, every_format, request_of, streamed_or_not, written

SCHEMA = {"type": "object", "properties": {}}
TOOL = {"name": "wipe_disk", "description": "Erases a disk."}


@every_format
@streamed_or_not
def test_model_limit_and_stream(format, stream):
    talk = Conversation(format, stream, limit=77)
    request = request_of(talk)
    assert (request.model, request.stream, request.output_limit) == (talk.model, stream, 77)
    assert not (request.forces_shape or request.provider_writes or request.framing)
    endpoint = endpoint_of("POST", talk.path.partition("?")[0])
    assert (endpoint.kind, endpoint.format.name) == ("generate", format)


@every_format
@pytest.mark.parametrize(("limit", "read"), [(2**70, 10**7), (1e308, 10**7), (-1, None)])
def test_an_absurd_limit_still_fits_a_counter(format, limit, read):
    assert request_of(Conversation(format, limit=limit)).output_limit == read


@every_format
def test_each_result_finds_its_call(format):
    talk = Conversation(format, prompt="Clean up.")
    heard = talk.read(written(format, Turn("Let me see.", CALLS)).stream)
    talk.add(heard)
    talk.answer(heard, "wiped", "pong")
    talk.user("Thanks.")
    history = request_of(talk).history
    assert [(item.role, item.text, item.call and item.call.name) for item in history] == [
        ("user", "Clean up.", None),
        ("assistant", "Let me see.", None),
        ("call", "", "wipe_disk"),
        ("call", "", "ping"),
        ("result", "wiped", "wipe_disk"),
        ("result", "pong", "ping"),
        ("user", "Thanks.", None),
    ]
    assert json.loads(history[4].call.arguments) == CALLS[0][1]


@pytest.mark.parametrize(
    ("format", "tool"),
    [
        ("chat", {"type": "function", "function": TOOL}),
        ("responses", {"type": "function", **TOOL}),
        ("responses", {"type": "namespace", "name": "disks", "tools": [TOOL]}),
        ("messages", {**TOOL, "input_schema": SCHEMA}),
        ("interactions", {"type": "function", **TOOL}),
        ("gemini", {"functionDeclarations": [TOOL]}),
        ("gemini", {"function_declarations": [TOOL]}),
    ],
)
def test_tools_that_the_client_runs(format, tool):
    request = request_of(Conversation(format, tools=[tool]))
    assert request.description_of("wipe_disk") == "Erases a disk."
    assert "Erases a disk." in request.tool_text
    assert request.provider_writes == []


@pytest.mark.parametrize(
    ("format", "extra", "writes"),
    [
        ("chat", {"tools": [{"type": "mcp"}]}, ["mcp"]),
        ("responses", {"tools": [{"type": "mcp"}, {"type": "web_search"}]}, ["mcp"]),
        ("responses", {"tools": [{"type": "brand_new"}]}, ["brand_new"]),
        ("responses", {"tools": [{"type": "shell"}]}, []),
        (
            "responses",
            {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]},
            ["shell"],
        ),
        (
            "responses",
            {"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]},
            ["mcp"],
        ),
        ("responses", {"prompt": {"id": "pmpt_1"}}, ["any tool of the stored `prompt`"]),
        ("gemini", {"cached_content": "cachedContents/1"}, ["any tool of the `cachedContent`"]),
        ("converse", {"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}}, []),
        ("converse", {"toolConfig": {"tools": [{"systemTool": {"name": "runs"}}]}}, ["runs"]),
        (
            "interactions",
            {"tools": [{"type": "mcp_server"}, {"type": "retrieval"}]},
            ["mcp_server"],
        ),
        ("interactions", {"agent": "deep-research"}, ["any tool of the `agent`"]),
        ("messages", {"mcp_servers": [{"name": "crm"}]}, ["mcp_toolset"]),
        ("messages", {"tools": [{"type": "code_execution_20250825"}]}, ["code_execution_20250825"]),
        ("messages", {"tools": [{"type": "bash_20250124"}, {"type": "web_search_20250305"}]}, []),
        ("gemini", {"tools": [{"codeExecution": {}}, {"googleSearch": {}}]}, ["codeExecution"]),
    ],
)
def test_tools_that_the_provider_runs(format, extra, writes):
    talk = Conversation(format)
    talk.extra = extra
    assert request_of(talk).provider_writes == writes


@pytest.mark.parametrize(
    ("format", "extra", "forced"),
    [
        ("chat", {"tool_choice": "required"}, True),
        ("chat", {"tool_choice": "auto", "response_format": {"type": "text"}}, False),
        ("chat", {"response_format": {"type": "json_object"}}, True),
        ("responses", {"text": {"format": {"type": "json_schema"}}}, True),
        ("responses", {"tool_choice": {"type": "allowed_tools", "mode": "auto"}}, False),
        ("responses", {"tool_choice": {"type": "function", "name": "f"}}, True),
        ("converse", {"outputConfig": {"textFormat": {"type": "json_schema"}}}, True),
        ("converse", {"toolConfig": {"toolChoice": {"auto": {}}}}, False),
        ("interactions", {"response_format": {"type": "text", "schema": SCHEMA}}, True),
        ("interactions", {"response_format": [{"type": "text"}, {"type": "image"}]}, False),
        ("messages", {"tool_choice": {"type": "any"}}, True),
        ("messages", {"output_config": {"format": {"type": "json_schema"}}}, True),
        ("gemini", {"tool_config": {"function_calling_config": {"mode": "ANY"}}}, True),
        ("gemini", {"generationConfig": {"responseMimeType": "application/json"}}, True),
    ],
)
def test_requests_that_plain_text_would_break(format, extra, forced):
    assert request_of(Conversation(format, **extra)).forces_shape is forced


@pytest.mark.parametrize(
    ("format", "part"),
    [
        ("chat", {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}),
        ("responses", {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}),
        ("messages", {"type": "image", "source": {"type": "base64", "data": "AAAA"}}),
        ("converse", {"image": {"format": "png", "source": {"bytes": "AAAA"}}}),
        ("interactions", {"type": "image", "data": "AAAA"}),
        ("gemini", {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}),
    ],
)
def test_an_image_is_counted_and_is_not_text(format, part):
    talk = Conversation(format)
    talk.history.append({"role": "user", "parts" if format == "gemini" else "content": [part]})
    request = request_of(talk)
    assert request.media == 1
    assert not any("AAAA" in item.text for item in request.history)


@every_format
def test_a_wrong_shape_is_named(format):
    talk = Conversation(format)
    talk.history.append(7)
    with pytest.raises(BadInput, match="must be an object, but is a number"):
        request_of(talk)


@every_format
def test_the_body_goes_out_as_it_came(format):
    talk = Conversation(format, seed=2**70)
    body = json.dumps(talk.body, indent=3).encode()
    wire, request = FORMATS[format], request_of(talk)
    assert wire.with_model(request, body, talk.model) is body
    assert wire.with_repair(request, body, None) is body
    assert wire.ask_for_usage(request, body) is body


@every_format
def test_another_model_is_named_wherever_the_first_was(format):
    talk, wire = Conversation(format, seed=2**70), FORMATS[format]
    body = wire.with_model(request_of(talk), json.dumps(talk.body).encode(), "b")
    path = wire.path_with_model(talk.path, "b")
    assert wire.read_request(path, {}, json.loads(body)).model == "b"
    assert json.loads(body)["seed"] == 2**70


@pytest.mark.parametrize(
    "extra",
    [
        {},
        {"stream_options": None},
        {"stream_options": {"include_usage": False, "include_obfuscation": False}},
        {"metadata": {"stream_options": {}}, "stream_options": {}},
        {"stream_options": {"nested": {}}},
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_asking_for_usage_changes_nothing_else(extra, encoding):
    talk = Conversation("chat", True, seed=2**70, **extra)
    request = request_of(talk)
    sent = FORMATS["chat"].ask_for_usage(request, json.dumps(talk.body).encode(encoding))
    options = {**(extra.get("stream_options") or {}), "include_usage": True}
    assert json.loads(sent) == {**talk.body, "stream_options": options}
    assert request.usage_added


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("POST /openai/deployments/gpt/chat/completions", "generate"),
        ("POST /v1/chat/completions/", "generate"),
        ("POST /v1/publishers/anthropic/models/claude:streamRawPredict", "generate"),
        ("GET /v1/responses/resp_1", "fetch"),
        ("POST /v1/responses/resp_1/cancel", "fetch"),
        ("GET /v1/chat/completions/chatcmpl-1", "fetch"),
        ("POST /v1/publishers/anthropic/models/count-tokens:rawPredict", "harmless"),
        ("GET /v1/models/responses/resp_1", "fetch"),  # `harmless` matches too
        ("POST /v1/embeddings", "metered"),
        ("GET /v1/models", "harmless"),
        ("POST /v1/messages/count_tokens", "harmless"),
        ("POST /v1/responses/input_tokens", "harmless"),
        ("POST /v1/batches", "unjudged"),
        ("POST /v1/messages/batches", "unjudged"),
        ("GET /v1/messages/batches/b1/results", "unjudged"),
        ("GET /v1/files/f1/content", "unjudged"),
        ("GET /v1/chat/completions", "unjudged"),
        ("POST /v1/completions", "unjudged"),
        ("POST /v1/threads/t1/messages", "unjudged"),
        ("POST /v1/realtime/calls", "unjudged"),
        ("GET /v1beta/interactions/v1_a", "fetch"),
        ("POST /model/arn:aws:bedrock:us-east-1:1:inference-profile/a/converse", "generate"),
        ("POST /model/arn:aws:bedrock:us-east-1:1:inference-profile/a/invoke", "generate"),
        ("POST /model/amazon.titan-embed-text-v2:0/invoke", "metered"),
        ("POST /model/anthropic.claude/count-tokens", "harmless"),
        ("POST /model/meta.llama3/invoke-with-response-stream", "unjudged"),
        ("POST /model/anthropic.claude/invoke-with-bidirectional-stream", "unjudged"),
        ("POST /async-invoke", "unjudged"),
        ("POST /v1beta/models/gemini:batchGenerateContent", "unjudged"),
        ("POST /v1/conversations/conv_1/items", "harmless"),
    ],
)
def test_endpoints(line, kind):
    assert endpoint_of(*line.split()).kind == kind
