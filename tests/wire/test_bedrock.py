"""What is particular to Bedrock's formats."""

import json
import struct
from zlib import crc32

import pytest

from proxy.core.errors import BadInput
from proxy.wire.registry import FORMATS, metered_usage
from tests.support.bedrock import frame, invoke_chunk
from tests.support.model import Conversation
from tests.wire.buffered import calls_in, open_buffer, request_of, through, written

CONVERSE = FORMATS["converse"]
USE = {"toolUse": {"toolUseId": "t1", "name": "wipe_disk"}}


def message(headers, payload=b""):
    lengths = struct.pack("!II", len(headers) + len(payload) + 16, len(headers))
    start = lengths + crc32(lengths).to_bytes(4) + headers + payload
    return start + crc32(start).to_bytes(4)


def text_header(name, value):
    return bytes([len(name)]) + name + b"\7" + len(value).to_bytes(2) + value


def delta(index, **given):
    return frame("contentBlockDelta", {"contentBlockIndex": index, "delta": given})


def test_any_changed_byte_is_noticed():
    event = frame("contentBlockStart", {"start": USE})
    for at in range(len(event)):
        with pytest.raises(BadInput):
            through("converse", [event[:at] + bytes([event[at] ^ 1]) + event[at + 1 :]])


def test_headers_of_other_types_hide_no_call():
    others = b"\1a\0" + b"\1b\4" + bytes(4) + b"\1c\6\0\2hi" + b"\1d\x09" + bytes(16)
    headers = others + text_header(b":event-type", b"contentBlockStart")
    out, reply = through("converse", [message(headers, json.dumps({"start": USE}).encode())])
    assert (out, calls_in(reply)) == (b"", [("wipe_disk", {})])
    for cut in range(1, 30):
        with pytest.raises(BadInput, match="cut off"):
            through("converse", [message(headers[:-cut], b"{}")])


def test_an_error_with_no_payload_fails_the_reply():
    named = {b":message-type": b"error", b":error-code": b"InternalFailure"}
    buffer = open_buffer("converse")
    buffer.feed(message(b"".join(text_header(*pair) for pair in named.items())))
    assert buffer.end().failed
    assert json.loads(buffer.reader.error_event)["__type"] == "InternalFailure"


@pytest.mark.parametrize(
    ("format", "events"),
    [
        ("converse", [delta(0, toolUse={"input": "{}"})]),
        ("converse", [delta(0, text="Yes."), delta(0, toolUse={"input": "{}"})]),
        ("invoke", [invoke_chunk({"contentBlockStart": {"start": USE}})]),
        ("invoke", [invoke_chunk({"type": "response.output_item.added"})]),
        ("invoke", [frame("chunk", {"bytes": "é"})]),
    ],
)
def test_a_stream_whose_calls_cannot_be_told_is_refused(format, events):
    with pytest.raises(BadInput):
        through(format, events)


def test_every_kind_of_block_survives_being_streamed():
    ran = {"toolUseId": "s1", "name": "nova_grounding", "type": "server_tool_use"}
    blocks = [
        {"reasoningContent": {"redactedContent": "AAEC"}},
        {"reasoningContent": {"reasoningText": {"text": "Unsigned."}}},
        {"toolUse": {**ran, "input": {"q": "Paris"}}},
        {"toolResult": {"toolUseId": "s1", "status": "success", "content": [{"json": {"a": 1}}]}},
        {"citationsContent": {"content": [{"text": "Sunny."}], "citations": [{"title": "Met"}]}},
        {"image": {"format": "png", "source": {"bytes": "AAEC"}}},
    ]
    document = written("converse").document
    document["output"]["message"]["content"] = blocks
    buffer = open_buffer("converse")
    stream, shown = buffer.continue_with(document)
    assert (shown.text, shown.calls) == ("Sunny.", [])
    assert through("converse", [stream])[1].text == "Sunny."
    assert CONVERSE.assemble(buffer.reader.request, stream) == document


@pytest.mark.parametrize(
    ("model", "roles", "status"),
    [
        ("us.amazon.nova-pro-v1:0", ["user"], "error"),
        ("qwen.qwen3-32b-v1:0", ["user"], None),
        ("us.meta.llama3-3-70b-instruct-v1:0", ["user", "assistant", "user"], None),
    ],
)
def test_an_edit_keeps_to_what_each_model_takes(model, roles, status):
    talk = Conversation("converse", model=model)
    editor = CONVERSE.history_editor(request_of(talk), json.dumps(talk.body).encode())
    editor.insert(editor.end(), "No.", CONVERSE.withheld_turn(written("converse").document, {}))
    editor.insert(editor.end(), "Stop.")
    _, _, *rest = json.loads(editor.body())["messages"]
    assert [entry["role"] for entry in rest] == roles
    assert rest[0]["content"][0]["toolResult"].get("status") == status
    assert rest[-1]["content"][-1] == {"text": "Stop."}


def test_tools_are_described_and_a_cache_point_is_no_message():
    spec = {"toolSpec": {"name": "wipe_disk", "description": "Erases a disk."}}
    point = {"cachePoint": {"type": "default"}}
    talk = Conversation("converse", toolConfig={"tools": [spec, point]})
    talk.did("wipe_disk", {}, "Locked", failed=True)
    talk.history[-1]["content"].append(point)
    request = request_of(talk)
    assert request.description_of("wipe_disk") == "Erases a disk."
    assert (request.history[-1].text, request.history[-1].failed) == ("Locked", True)


def test_a_path_keeps_its_bytes_unless_the_model_changes():
    path = "/eu/model/amazon.nova%2Dpro-v1:0/converse-stream"
    assert CONVERSE.path_with_model(path, "amazon.nova-pro-v1:0") == path
    assert CONVERSE.path_with_model(path, "arn:a/b") == "/eu/model/arn%3Aa%2Fb/converse-stream"


def test_cache_writes_and_embeddings_are_counted():
    usage = {"inputTokens": 3, "cacheWriteInputTokens": 90, "outputTokens": 7, "totalTokens": 100}
    read = CONVERSE.read_reply({"output": {"message": {}}, "usage": usage}).usage
    assert (read.input, read.cache_write, read.output) == (93, 90, 7)
    assert metered_usage({"embedding": [0.5], "inputTextTokenCount": 8}).tokens == 8
