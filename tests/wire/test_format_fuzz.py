"""Whatever comes in, only BadInput comes out. MAYDAY_FUZZ_EXAMPLES asks for a longer search."""

import copy
import json
import os
import re
from contextlib import suppress

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from proxy.core.errors import BadInput
from proxy.core.json import parse
from proxy.wire.framing.sse import EventSplitter
from proxy.wire.registry import FORMATS, endpoint_of, metered_usage
from tests.support.conversation import Conversation, events_of
from tests.support.model_replies import framed
from tests.wire.buffered import PROBLEM, every_format, open_buffer, request_of, written

fuzz = settings(
    max_examples=int(os.environ.get("MAYDAY_FUZZ_EXAMPLES", "100")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

# Keys and kinds that steer the readers, beyond those that the scripted replies have.
KEYS = """type role content text refusal output input arguments name id call_id index error item
response message delta tools tool_choice function function_call custom execution environment action
actions outcome source data summary conversation previous_response_id store stream_options n system
instructions usage iterations incomplete functionCall functionResponse partialArgs willContinue
jsonPath stringValue args parts promptFeedback systemInstruction toolConfig allowed_tools
thread previous_message_id prompt toolUse toolResult start step steps status interaction"""
KINDS = """function assistant tool user model message reasoning document text image tool_use error
tool_result shell_call shell_call_output computer_call additional_tools allowed_tools compaction
client response.created response.completed response.output_item.done message_start $.a[0]
function_call function_result thought user_input model_output step.start arguments_delta"""
keys = st.sampled_from(KEYS.split())
values = st.recursive(
    st.sampled_from([None, True, False, "", "\ud800", 0, 1, -1, 1.5, 2**70, 1e308, float("nan")])
    | st.sampled_from(KINDS.split()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4),
    max_leaves=6,
)
sse_bytes = st.lists(
    st.sampled_from([b"\n", b"\r", b"\r\n", b"data:", b"event:", b" ", b":", b"{}", b"[DONE]"])
    | st.binary(max_size=3),
    max_size=40,
).map(b"".join)


def _containers(node):
    if isinstance(node, dict | list):
        yield node
        for child in node.values() if isinstance(node, dict) else node:
            yield from _containers(child)


def mutated(data, document):
    document = copy.deepcopy(document)
    for _ in range(data.draw(st.integers(1, 4))):
        containers = list(_containers(document))
        node = containers[data.draw(st.integers(0, len(containers) - 1))]
        places = list(node) if isinstance(node, dict) else range(len(node))
        action = data.draw(st.sampled_from(["add", "replace", "delete"])) if node else "add"
        if action == "delete":
            del node[data.draw(st.sampled_from(places))]
        elif action == "replace":
            node[data.draw(st.sampled_from(places))] = data.draw(values)
        elif isinstance(node, dict):
            node[data.draw(keys)] = data.draw(values)
        else:
            node.append(data.draw(values))
    return document


def drive(buffer, chunks):
    """Reading may refuse a stream. Ending it must work even then."""
    with suppress(BadInput):
        for chunk in chunks:
            buffer.feed(chunk)
            buffer.keep_alive()
        buffer.end()
    reply = buffer.reader.reply()
    assert isinstance(reply.text, str)
    assert buffer.message("Paused.")[1].text.endswith("Paused.")
    assert b"job-7" in buffer.error(PROBLEM)


@every_format
@fuzz
@given(data=st.data())
def test_requests(format, data):
    wire, talk = FORMATS[format], Conversation(format, True, tools=[{"name": "a"}])
    talk.did("a", {"x": 1}, "done", text="Let me see.")
    body = json.dumps(mutated(data, talk.body)).encode()
    try:
        request = wire.read_request(talk.path.partition("?")[0], {}, parse(body))
    except BadInput:
        return
    assert all(isinstance(item.text, str) for item in request.history)
    assert (request.output_limit or 1) * request.choices < 2**53
    request.description_of("a")
    _, shown = wire.message_reply(request, "Paused.", None)
    repair = wire.plan_repair(request, None, shown, None)
    body = wire.with_repair(request, wire.with_model(request, body, "other"), repair)
    json.loads(wire.ask_for_usage(request, body))
    drive(open_buffer(format, request), [])


@every_format
@fuzz
@given(data=st.data())
def test_whole_replies(format, data):
    wire, document = FORMATS[format], mutated(data, written(format).document)
    metered_usage(document)
    try:
        reply = wire.read_reply(document)
    except BadInput:
        return
    request = request_of(Conversation(format))
    body, shown = wire.message_reply(request, "Paused.", reply)
    wire.plan_repair(request, reply, shown, None)
    assert wire.read_reply(parse(body)).text == "Paused."


@every_format
@fuzz
@given(data=st.data())
def test_streams(format, data):
    events = mutated(data, events_of(written(format).stream))
    if format == "converse":
        events = [each for each in events if isinstance(each, dict)]
    drive(open_buffer(format), [framed(format, each) for each in events])


@every_format
@fuzz
@given(data=st.data())
def test_streams_in_any_order(format, data):
    events = events_of(written(format).stream)
    order = data.draw(st.lists(st.integers(0, len(events) - 1), max_size=12))
    buffer = open_buffer(format)
    if data.draw(st.booleans()):
        buffer.reader.start_buffering()
    drive(buffer, [framed(format, events[index]) for index in order])


@every_format
@fuzz
@given(chunks=st.lists(sse_bytes, max_size=4))
def test_any_bytes(format, chunks):
    drive(open_buffer(format), chunks)


@fuzz
@given(chunks=st.lists(sse_bytes, max_size=6))
def test_the_splitter_agrees_with_the_standard_and_loses_no_byte(chunks):
    splitter = EventSplitter(2**20)
    events = [each for chunk in chunks for each in splitter.events(chunk)] + [splitter.last_event()]
    stream = b"".join(chunks)
    assert b"".join(each.raw for each in events) == stream
    expected = [[]]
    for line in re.split(rb"\r\n|\r|\n", stream.removeprefix(b"\xef\xbb\xbf")):
        if not line:
            expected.append([])
        elif line.partition(b":")[0] == b"data":
            expected[-1].append(line[5:].removeprefix(b" "))
    joined = [b"\n".join(lines) for lines in expected]
    assert [each.data for each in events if each.data] == [data for data in joined if data]


@fuzz
@given(method=st.sampled_from(["GET", "POST", "PUT"]), path=st.text("/:v1responses\n"))
def test_any_path(method, path):
    endpoint = endpoint_of(method, path)
    assert (endpoint.format is not None) == (endpoint.kind in ("generate", "fetch"))
