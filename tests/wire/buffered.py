"""Shorthand for putting scripted replies through a format and its stream buffer."""

import json
from urllib.parse import parse_qsl

import pytest

from proxy.wire.registry import FORMATS
from proxy.wire.stream_buffer import StreamBuffer
from tests.support.model import Conversation, Turn
from tests.support.model_replies import write

every_format = pytest.mark.parametrize("format", FORMATS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])

CALLS = [("wipe_disk", {"target": "/srv/é", "depth": 2}), ("ping", {})]
TURN = Turn("Let me see.", CALLS, usage=(30, 12), cached=8, thinking="Hmm.")
PROBLEM = {
    "status": 402,
    "detail": "The run is paused.",
    "error": {"message": "Run job-7 is paused.", "type": "run_paused", "code": "run_paused"},
}


def request_of(talk):
    path, _, query = talk.path.partition("?")
    return FORMATS[talk.format].read_request(path, dict(parse_qsl(query)), talk.body)


def written(format, turn=TURN):
    return write(format, turn, {"model": "scripted", "stream_options": {"include_usage": True}})


def open_buffer(format, request=None, *, event=2**20, kept=2**20):
    if request is None:
        asks = {"stream_options": {"include_usage": True}} if format == "chat" else {}
        request = request_of(Conversation(format, True, **asks))
    return StreamBuffer(FORMATS[format], request, event, kept)


def through(format, events):
    """What goes out before the verdict, and the reply that is judged."""
    buffer = open_buffer(format)
    return b"".join(map(buffer.feed, events)), buffer.end()


def calls_in(reply):
    return [(call.name, json.loads(call.arguments)) for call in reply.calls]
