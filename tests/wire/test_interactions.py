"""What is particular to Gemini's Interactions."""

import pytest

from proxy.core.errors import BadInput
from proxy.wire.registry import FORMATS
from tests.support.interactions import said, step_event
from tests.support.model import Turn
from tests.wire.buffered import calls_in, open_buffer, through, written

INTERACTIONS = FORMATS["interactions"]
TEXT = {"type": "text", "text": "Hello"}
CALL = {"type": "function_call", "id": "c1", "name": "pay", "arguments": {"amount": 9999}}


@pytest.mark.parametrize(
    "given",
    ["Hello", TEXT, [TEXT], [said("user_input", "Hello")], [{"role": "user", "content": "Hello"}]],
)
def test_each_way_to_write_the_input(given):
    [item] = INTERACTIONS.read_request("", {}, {"input": given}).history
    assert (item.role, item.text) == ("user", "Hello")


@pytest.mark.parametrize(
    "event",
    [
        step_event("step.start", index=0, step=CALL),
        step_event("step.delta", index=0, delta=CALL),
        step_event("interaction.created", interaction={"steps": [CALL]}),
        step_event("interaction.completed", interaction={"steps": [CALL]}),
    ],
)
def test_a_call_is_found_wherever_it_stands(event):
    out, reply = through("interactions", [event])
    assert (out, calls_in(reply)) == (b"", [("pay", {"amount": 9999})])


@pytest.mark.parametrize(("amount", "judged"), [(10, [10]), (9999, [10, 9999])])
def test_a_call_that_is_repeated_is_judged_again_only_if_it_differs(amount, judged):
    reply = written("interactions", Turn(calls=[("pay", {"amount": 10})]))
    again = reply.document["steps"][0] | {"arguments": {"amount": amount}}
    reply.closing[-2] = step_event("interaction.completed", interaction={"steps": [again]})
    calls = calls_in(through("interactions", [reply.stream])[1])
    assert [arguments["amount"] for _, arguments in calls] == judged


def test_the_older_revision_and_stray_arguments_are_refused():
    with pytest.raises(BadInput, match="older revision"):
        INTERACTIONS.read_reply({"status": "requires_action", "outputs": [CALL]})
    with pytest.raises(BadInput, match="older revision"):
        through("interactions", [step_event("content.delta", index=0, delta=CALL)])
    with pytest.raises(BadInput, match="never started"):
        through(
            "interactions", [step_event("step.delta", index=0, delta={"type": "arguments_delta"})]
        )


def test_every_kind_of_step_survives_being_streamed():
    cited = TEXT | {"annotations": [{"type": "url_citation", "title": "Met"}]}
    document = written("interactions").document
    document["steps"] = [
        {"type": "google_search_call", "id": "s1", "arguments": {"queries": ["Paris"]}},
        {"type": "google_search_result", "call_id": "s1", "result": []},
        {"type": "model_output", "content": [cited, {"type": "image", "data": "AAEC"}, TEXT]},
    ]
    buffer = open_buffer("interactions")
    assert (
        INTERACTIONS.assemble(buffer.reader.request, buffer.continue_with(document)[0]) == document
    )


def test_thoughts_and_tools_are_counted_and_a_continuation_is_mid_turn():
    counts = {"": 100, "input_": 10, "tool_use_": 20, "output_": 30, "thought_": 40}
    usage = {f"total_{kind}tokens": count for kind, count in counts.items()}
    reply = INTERACTIONS.read_reply({"status": "requires_continuation", "usage": usage})
    assert (reply.usage.input, reply.usage.output, reply.is_mid_turn) == (30, 70, True)
