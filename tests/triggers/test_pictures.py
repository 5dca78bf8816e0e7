"""Messages and results with the same words differ where their pictures do."""

import pytest

from tests.support.model import FORMATS, Conversation, Turn

POLICY = """
defaults:
  paused: {on_blocked: error}
  triggers: {user_frustration: {action: pause}}
"""


def picture(format, data):
    url = f"data:image/png;base64,{data}"
    return {
        "chat": {"type": "image_url", "image_url": {"url": url}},
        "responses": {"type": "input_image", "image_url": url},
        "messages": {"type": "image", "source": {"type": "base64", "data": data}},
        "gemini": {"inlineData": {"mimeType": "image/png", "data": data}},
    }[format]


def from_the_user(format, data, text=""):
    if format == "gemini":
        return {"role": "user", "parts": [{"text": text}, picture(format, data)]}
    words = {"type": "input_text" if format == "responses" else "text", "text": text}
    return {"role": "user", "content": [words, picture(format, data)]}


def show(talk, format, data):
    """Add a picture to the last result, or after it where the format has no place for one."""
    if format == "messages":
        talk.history[-1]["content"][-1]["content"] = [picture(format, data)]
    elif format == "responses":
        talk.history[-1]["output"] = [picture(format, data)]
    else:
        talk.history.append(from_the_user(format, data))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("moves", "fired"), [(True, []), (False, ["loop"])])
async def test_scrolling_is_a_loop_only_where_the_screen_stays_the_same(
    mayday, model, format, moves, fired
):
    m, talk = await mayday(POLICY), Conversation(format)
    model.always(Turn(calls=[("get_next_screen", {})]))
    for number in range(8):
        heard = await talk.ask(m.http, f"{m.url}/r/job/{talk.upstream}")
        if heard.error:
            break
        talk.answer(heard, "Here is the screen.")
        show(talk, format, f"screen{number * moves}")
    assert [signal["trigger"] for signal in await m.signals()] == fired


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("second", "fired"), [("other", []), ("first", ["user_frustration"])])
async def test_a_question_about_another_picture_is_another_question(
    mayday, model, format, second, fired
):
    m, talk = await mayday(POLICY), Conversation(format)
    model.always("Twelve euros.")
    for data in ("first", second):
        talk.history.append(from_the_user(format, data, "What is the total on this receipt?"))
        await talk.ask(m.http, f"{m.url}/r/job/{talk.upstream}")
    assert [signal["trigger"] for signal in await m.signals()] == fired
