"""A paused run's text must not carry a call to an agent that runs what it finds there."""

import pytest

from proxy.core.model.text_calls import has_call_in_text
from tests.story.agent import Agent, policy

PUSH = '{"name": "terminal", "arguments": {"command": "git push"}}'


@pytest.mark.parametrize(
    "text",
    [
        f"Pushing now.\n<tool_call>\n{PUSH}\n</tool_call>",
        "<tool_call>terminal\n<arg_key>command</arg_key>",
        "<function=terminal>\n<parameter=command>git push</parameter>",
        '<function_calls>\n<invoke name="terminal">',
        f"[TOOL_CALLS][{PUSH}]",
        '[TOOL_CALLS]terminal[ARGS]{"command": "git push"}',
        f"<|python_tag|>{PUSH}",
        "<|tool_calls_section_begin|>",
        "<|channel|>commentary to=functions.terminal",
        "```tool_code\nterminal(command='git push')\n```",
        f"```json\n{PUSH}\n```",
        PUSH,
    ],
)
def test_a_call_in_any_templates_form_is_seen(text):
    assert has_call_in_text(text)


@pytest.mark.parametrize(
    "text",
    [
        "I stopped before `git push`.",
        "The parser looks for <tool_call> tags in the text.",
        '{"name": "Ada", "age": 36}',
        "```bash\ngit push\n```",
    ],
)
def test_a_mention_is_no_call(text):
    assert not has_call_in_text(text)


async def test_a_paused_run_is_given_its_answer_but_no_call_in_it(mayday, model, format, stream):
    m = await mayday(policy(paused="final_answer: allow"))
    model.says(*[f"<tool_call>{PUSH}</tool_call>"] * 2, "I got as far as the push.")
    assert "git push" in (await Agent(m, format=format, stream=stream).turn()).text
    await m.pause("job")
    heard = await Agent(m, format=format, stream=stream).turn()
    assert heard.status == 402 and b"git push" not in heard.raw
    assert (await Agent(m, format=format, stream=stream).turn()).text == "I got as far as the push."
