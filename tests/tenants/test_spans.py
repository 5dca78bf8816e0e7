"""The receiver decodes OTLP with OpenTelemetry's own protobuf messages, over real HTTP."""

import asyncio
import sys

import pytest

from proxy.server.otel_settings import asks_for_spans, open_spans
from tests.support.mayday import until
from tests.support.model import Turn
from tests.support.needs import require
from tests.support.tool import Answer, ScriptedTool

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318"}
ASK = {"model": "small", "messages": [{"role": "user", "content": "private question"}]}
POLICY = """
defaults:
  require_approval: [{tool: refund}]
  allow: {upstreams: [openai, crm]}
"""


@pytest.mark.parametrize(
    ("environ", "asks"),
    [
        ({}, False),
        ({"OTEL_SERVICE_NAME": "shop"}, False),
        (ENDPOINT, True),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:4318/v1/traces"}, True),
        ({"OTEL_TRACES_EXPORTER": "console,otlp"}, True),
        (ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"}, False),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "TRUE"}, False),
    ],
)
def test_the_standard_variables_turn_it_on(environ, asks):
    assert asks_for_spans(environ) == asks


def test_what_keeps_it_off_is_logged(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "proxy.server.spans", None)
    assert open_spans(ENDPOINT) is None and "mayday-proxy[otel]" in caplog.text
    assert open_spans(ENDPOINT | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}) is None
    assert "http/protobuf" in caplog.text


async def test_it_is_not_imported_unless_asked_for(mayday, monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    m = await mayday(process=True)
    await m.get("/crm/orders")
    imported = m._log_path.read_text()
    assert "proxy.server.http_tools" in imported and "opentelemetry" not in imported


@pytest.fixture
async def receiver(monkeypatch):
    try:
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
            ExportTraceServiceRequest,
        )
    except ImportError:
        require(False, "needs the `otel` extra: run `make dev`")
    async with ScriptedTool() as server:
        server.always("*", Answer(body=b"", headers={"Content-Type": "application/x-protobuf"}))
        server.exported = lambda: [
            resource
            for one in server.requests
            if one.path == "/v1/traces"
            for resource in ExportTraceServiceRequest.FromString(one.body).resource_spans
        ]
        monkeypatch.delenv("OTEL_SDK_DISABLED")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
        yield server


def attributes_of(message):
    return {one.key: one.value.ListFields()[0][1] for one in message.attributes}


async def test_each_call_is_a_span_under_the_callers_trace(receiver, mayday, model, tool):
    m = await mayday(POLICY, process=True)
    headers = {"traceparent": f"00-{TRACE}-{PARENT}-01", "baggage": "mayday.run=job"}
    refund = Turn("private answer", calls=[("refund", {"note": "private argument"})])
    model.says(refund, refund, Turn("private error", status=503))
    tool.always("POST /orders/77", Answer(422, {"error": "private result"}))
    for decision in ("approve", "reject"):
        asking = m.post("/openai/v1/chat/completions", ASK | {"stream": True}, headers=headers)
        asking = asyncio.create_task(asking)
        await m.decide(await m.signal(), decision)
        await asking
    await m.post("/openai/v1/chat/completions", ASK, headers=headers)
    await m.post("/crm/orders/77?q=private", {"note": "private"}, headers=headers)
    await m.post("/anthropic/v1/messages", ASK, headers=headers)
    await m.get("/crm/orders", headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})  # not sampled
    assert await m.end() == 0  # which sends what is still queued

    (resource,) = await until(receiver.exported)
    assert attributes_of(resource.resource)["service.name"] == "mayday"
    spans = resource.scope_spans[0].spans
    assert {(one.trace_id.hex(), one.parent_span_id.hex()) for one in spans} == {(TRACE, PARENT)}
    found = [attributes_of(one) for one in spans]
    assert [
        (s.name, a["mayday.verdict"], a["mayday.route"]) for s, a in zip(spans, found, strict=True)
    ] == [
        ("chat small", "allowed", "ok"),
        ("chat small", "call-rejected", "decide"),
        ("chat small", "allowed", "wait"),
        ("execute_tool crm POST /orders/{id}", "allowed", "repair"),
        ("POST anthropic", "not-allowed", "decide"),
    ]
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "small",
        "gen_ai.conversation.id": "job",
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
        "mayday.held": True,
    }
    assert expected.items() <= found[0].items()
    assert not any(b"private" in one.body for one in receiver.requests)
    assert tool.requests[0].headers["traceparent"] == headers["traceparent"]
