import json
import random
from copy import deepcopy

import msgspec
import pytest

from proxy.core.conversation import HistoryRepair
from proxy.metering.request_cache import RequestCache
from proxy.wire.history_editor import WithheldTurn
from proxy.wire.history_prefix import ParsedPrefix, older_parts
from proxy.wire.history_spans import splice_history
from proxy.wire.registry import FORMATS
from proxy.wire.splice import splice
from tests.support.model import Turn
from tests.support.model_replies import typed_event
from tests.wire.buffered import TURN, every_format, open_buffer, streamed_or_not, written
from tests.wire.test_reply_documents import BETTER, held


class Client:
    """Keeps a history, and writes it with spacing and escapes that no serialiser would keep."""

    def __init__(self, format, **options):
        self.wire, self.options, self.history = FORMATS[format], options, []
        self.history.append(self.editor().user_entry("Clean up, café."))

    def body(self):
        return json.dumps({self.wire.history_key: self.history, **self.options}).encode()

    def request(self):
        return self.wire.read_request("", {}, json.loads(self.body()))

    def editor(self):
        return self.wire.history_editor(self.request(), self.body())

    def hears(self, document, result="done"):
        turn = self.wire.editor.turn_of(deepcopy(document))
        self.history += turn + (self.editor().answers(turn, result) if result else [])

    def hears_stream(self, stream, result="done"):
        self.hears(self.wire.assemble(self.request(), stream), result)

    def edited(self, place_id, *insertions):
        editor = self.editor()
        for insertion in insertions:
            editor.insert(editor.find(place_id), *insertion)
        return editor.body()

    def entries(self, body):
        return json.loads(body)[self.wire.history_key]

    def said(self, body):
        items = self.wire.read_request("", {}, json.loads(body)).history
        return [(item.role, item.text or item.call.name) for item in items]


def is_subsequence(part, whole):
    rest = iter(whole)
    return all(byte in rest for byte in part)


@every_format
def test_a_message_stays_at_its_place_and_changes_no_other_byte(format):
    client, reply = Client(format), written(format).document
    client.hears(reply)
    place = client.editor().end()
    first = client.edited(place.id, ("Stop.",))
    assert client.said(first)[-1] == ("user", "Stop.")
    client.hears(reply)  # the very same turn, with the same ids
    assert client.editor().end().id != place.id
    assert client.editor().find(place.id).secret == place.secret
    second = client.edited(place.id, ("Stop.",))
    assert second.startswith(first[:-2]) and is_subsequence(client.body(), second)
    del client.history[0]
    assert client.editor().find(place.id) is None


@every_format
def test_a_place_is_found_after_results_are_trimmed_and_thinking_is_dropped(format):
    full, trimmed, reply = Client(format), Client(format), written(format).document
    full.hears(reply, "a long result")
    trimmed.hears(reply, "[cleared]")
    for entry in trimmed.history:
        entry.pop("reasoning_content", None)
        for call in [entry, *(each["function"] for each in entry.get("tool_calls", []))]:
            if type(call.get("arguments")) is str:
                call["arguments"] = json.dumps(json.loads(call["arguments"]), sort_keys=True)
        if type(entry.get("content")) is str:
            entry["content"] = [{"type": "text", "text": entry["content"], "cache_control": {}}]
        for key in entry.keys() & {"content", "parts"}:
            entry[key] = [part for part in entry[key] if "Hmm." not in str(part)]
    trimmed.history = [entry for entry in trimmed.history if entry.get("type") != "reasoning"]
    trimmed.history = [entry for entry in trimmed.history if entry.get("type") != "thought"]
    assert trimmed.editor().find(full.editor().end().id) == trimmed.editor().end()


@every_format
@pytest.mark.parametrize("first", [TURN, Turn("All done.", thinking="Hm.")], ids=["call", "answer"])
@pytest.mark.parametrize("second", [BETTER, Turn(calls=BETTER.calls)], ids=["talks", "silent"])
def test_after_a_correction_the_provider_sees_what_it_saw_and_wrote(format, first, second):
    wire, reply, better = FORMATS[format], written(format, first), written(format, second).document
    for passed in (0, len(reply.opening)):
        client = Client(format)
        buffer, out = held(format, reply, passed)
        turn = wire.withheld_turn(
            wire.assemble(client.request(), buffer.raw), buffer.sent_document()
        )
        turn = msgspec.msgpack.decode(msgspec.msgpack.encode(turn), type=WithheldTurn)
        place = client.editor().end()
        asked = client.edited(place.id, ("No.", turn))
        answers = [("result" if first.calls else "user", "No.")] * (len(first.calls) or 1)
        if format == "gemini" and first.calls:
            answers = [("result", '{"error":"No."}')] * 2
        assert client.said(asked)[-len(answers) :] == answers
        client.hears_stream(out + buffer.continue_with(better)[0])
        later = client.edited(place.id, ("No.", turn))
        assert later.startswith(asked[:-2])
        direct = Client(format)
        direct.hears(better)
        rest = client.entries(later)[len(client.entries(asked)) :]
        if format == "chat":  # a member that is emptied stays
            rest[0] = {"content": None} | {key: value for key, value in rest[0].items() if value}
        assert rest == direct.history[1:]


@every_format
def test_a_turn_that_was_asked_for_again_is_left_whole(format):
    client, reply = Client(format), written(format)
    turn = client.wire.withheld_turn(reply.document, held(format, reply, 99)[0].sent_document())
    place = client.editor().end()
    client.hears(written(format, Turn("Let me see. Yes.", BETTER.calls, thinking="Oh.")).document)
    later = client.entries(client.edited(place.id, ("No.", turn)))
    assert later[1 - len(client.history) :] == client.history[1:]


def test_chat_roles_take_turns_through_rounds_and_a_foreign_turn_is_left_out():
    client = Client("chat")
    own, foreign = (
        FORMATS[name].withheld_turn(written(name, BETTER).document, {})
        for name in ("chat", "gemini")
    )
    body = client.edited(client.editor().end().id, ("A",), ("B", own), ("C", own), ("D", foreign))
    entries = client.entries(body)
    roles = "user assistant tool assistant tool assistant user"
    assert [entry["role"] for entry in entries] == roles.split()
    assert [entry["content"] for entry in entries[::2]] == ["Clean up, café.\n\nA", "B", "C", "D"]


def test_text_goes_before_system_entries_and_a_withheld_turn_after_them():
    client = Client("messages")
    client.history += [{"role": "system", "content": "S"}, {"role": "assistant", "content": "{"}]
    turn = client.wire.withheld_turn(written("messages").document, {})
    entries = client.entries(client.edited(client.editor().end().id, ("A",), ("B", turn)))
    assert [each["role"] for each in entries] == [
        "user",
        "system",
        "assistant",
        "user",
        "assistant",
    ]
    assert not client.editor().is_mid_turn
    client.history[-1]["content"] = [{"type": "server_tool_use", "id": "s", "input": {}}]
    assert client.editor().is_mid_turn


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("responses", {"conversation": "conv_1"}),
        ("messages", {"thread": {"type": "continue", "previous_message_id": "msg_0"}}),
    ],
)
def test_a_provider_that_appends_gets_only_the_answers(format, options):
    client, document = Client(format, **options), written(format).document
    editor = client.editor()
    editor.insert(editor.end(), "No.", client.wire.withheld_turn(document, {}))
    assert client.said(editor.body()) == [("result", "No.")] * 2
    sent = client.wire.read_request("", {}, json.loads(editor.body()))
    assert sent.continues == options.get("conversation", document["id"])
    assert editor.request.continues and editor.repair_for(HistoryRepair("k", None, [{}])) is None


@pytest.mark.parametrize(
    ("format", "continuing"),
    [
        ("responses", lambda last: {"previous_response_id": last}),
        ("interactions", lambda last: {"previous_interaction_id": last}),
        ("messages", lambda last: {"thread": {"type": "continue", "previous_message_id": last}}),
    ],
)
def test_the_next_turn_continues_from_the_reply_that_was_delivered(format, continuing):
    wire, reply, better = FORMATS[format], written(format), written(format, BETTER).document
    _, shown = held(format, reply, 99)[0].continue_with(better)
    repair = wire.plan_delivery(Client(format, **continuing("old")).request(), better, shown)
    client = Client(format, **continuing(shown.id))
    sent = json.loads(wire.with_repair(client.request(), client.body(), repair))
    assert repair.key == shown.id == reply.document["id"]
    assert wire.read_request("", {}, sent).continues == better["id"]
    for last in (better, written(format, Turn("Done.")).document):  # had it been withheld too
        withheld = wire.read_reply(last)
        assert wire.plan_repair(client.request(), withheld, shown, None).previous == last["id"]
    client.history = []
    assert wire.request_key(client.request(), "") == wire.follow_up_key(client.request(), shown)


@every_format
@streamed_or_not
def test_a_message_that_stood_in_is_ignored_and_then_removed(format, stream):
    wire, client, reply = FORMATS[format], Client(format), written(format)
    key, place = wire.request_key(client.request(), "Paused."), client.editor().end()
    buffer, out = held(format, reply, 99) if stream else (open_buffer(format), b"")
    client.hears_stream(out + buffer.message("Paused.")[0], None)
    client.options = {"model": "other", "stream": True, "metadata": {"try": 2}}
    assert wire.request_key(client.request(), "Paused.") == key
    assert wire.request_key(client.request(), "Other.") != key
    client.history.append(client.editor().user_entry("Hello?"))
    assert wire.request_key(client.request(), "Paused.") != key
    client.history.pop()
    direct = Client(format)
    for each in (client, direct):
        each.hears(reply.document)
    editor = client.editor()
    editor.remove_stand_in(editor.find(place.id), "Paused.")
    assert client.entries(editor.body()) == direct.history


def test_what_the_providers_own_tools_streamed_is_taken_out_too():
    client, reply = Client("responses"), written("responses")
    ran = [
        {"id": kind, "type": kind, "execution": "server"}
        for kind in ("tool_search_call", "tool_search_output")
    ]
    buffer, better = open_buffer("responses"), written("responses", BETTER).document
    out = buffer.feed(reply.opening[0])
    for index, item in enumerate(ran):
        out += buffer.feed(typed_event("response.output_item.done", output_index=index, item=item))
    turn, place = (
        client.wire.withheld_turn({"output": ran}, buffer.sent_document()),
        client.editor().end(),
    )
    client.hears_stream(out + buffer.continue_with(better)[0], None)
    later = client.entries(client.edited(place.id, ("No.", turn)))
    assert later[1:] == [*ran, {"role": "user", "content": "No."}, *better["output"]]


@every_format
def test_an_abridged_request_is_edited_whole_and_takes_the_other_changes(format):
    wire, client = FORMATS[format], Client(format, model="big", stream=True)
    place = client.editor().end()
    for _ in range(8):
        client.hears(written(format).document)
    body, prefix = client.body(), ParsedPrefix()
    [(prefix.history_at, end, _, part)] = older_parts(wire, body)
    prefix.raw = memoryview(body)[:end]
    prefix.add(part)
    request = wire.read_request("", {}, json.loads(prefix.without(body)))
    prefix.restore(request, body)
    assert wire.request_key(request, "") == wire.request_key(client.request(), "")
    editor = wire.history_editor(request, body)
    editor.insert(editor.find(place.id), "Stop.")
    assert editor.body() == client.edited(place.id, ("Stop.",))
    sent = wire.with_repair(request, wire.with_model(request, editor.body(), "small"), None)
    sent = wire.ask_for_usage(request, sent)
    assert client.entries(sent) == client.entries(editor.body()) and b'small"' in sent


@every_format
async def test_a_cached_history_has_the_places_and_edits_of_one_that_is_read_whole(format):
    async def no_limit(_):
        pass

    client, cache, places, remembered = Client(format), RequestCache(), [], set()
    for turn in range(30):
        places.append(client.editor().end())
        client.hears(written(format).document, f"result {turn} " * 500)
        request = await cache.read(client.wire, "", {}, client.body(), no_limit)
        cached, whole = client.wire.history_editor(request, client.body()), client.editor()
        assert cached.end() == whole.end()
        assert [cached.find(place.id) for place in places] == places
        for editor in (cached, whole):
            for place in places[::7]:
                editor.insert(place, "Stop.")
        assert cached.body() == whole.body()
        remembered.add(request.prefix_places and request.prefix_places.entries)
    assert len(remembered) > 3, "the cached part must have grown several times"


def test_splicing_a_history_by_stretches_writes_any_change():
    for seed in range(1000):
        chance = random.Random(seed)
        texts = ["é", 'é"]', "", "same", "same"] + ["\ud800"] * (seed % 10 == 0)
        old = [{"say": chance.choice(texts)} for _ in range(chance.randrange(8))]
        decoy = {"copy": {"log": old}} if seed % 7 == 0 else {}
        body = json.dumps(decoy | {"log": old, "n": 1}, indent=chance.choice([None, 1])).encode()
        document = json.loads(body)
        old = document["log"]
        assert decoy or splice_history(body, "log", old, document) == body, seed
        new = list(old)
        for _ in range(chance.randrange(4)):
            at = chance.randrange(len(new) + 1)
            other = chance.choice([[], [{"say": "new"}], old[:1], old[-2:]])
            new[at : at + chance.randrange(2)] = other
        wanted = document | {"log": new, "n": 2}
        assert json.loads(splice_history(body, "log", old, wanted)) == wanted, seed


def test_splicing_writes_any_change_and_nothing_else():
    def value(chance, depth):
        members = range(chance.randrange(4))
        if depth and chance.random() < 0.4:
            return [value(chance, depth - 1) for _ in members]
        if depth and chance.random() < 0.7:
            return {chance.choice("ab,é"): value(chance, depth - 1) for _ in members}
        return chance.choice(["", "é", 'é"]', "\ud800", 2, 2.5, None, 10**30])

    for seed in range(2000):
        chance = random.Random(seed)
        old, new = ({"a": value(chance, 3), "b": value(chance, 3)} for _ in range(2))
        body = json.dumps(old, indent=chance.choice([None, 1])).encode() + b"\n"
        assert splice(body, old) == body
        assert json.loads(splice(body, new)) == new, seed
