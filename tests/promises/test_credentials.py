"""A request's credentials tell it from another's, and are never stored, wherever they stand."""

import json
from base64 import b64encode
from urllib.parse import quote

import pytest

from tests.support.tool import Answer

POLICY = """
upstreams:
  gemini: {kind: model, url: "{tool}"}
  crm: {kind: http, url: "{tool}"}
  till: {kind: mcp, url: "{tool}/mcp"}
"""
CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "create_order"}}
REQUESTS = {
    "model": (
        "/gemini/v1beta/models/gemini-2.5-flash:generateContent",
        {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]},
    ),
    "http": ("/crm/orders", {"sku": 1}),
    "mcp": ("/till", CALL),
}
PLACES = {
    "?key": lambda key: (f"?key={quote(key, safe='')}", {}),
    "?access_token": lambda key: (f"?alt=json&access_token={key}", {}),
    "?subscription-key": lambda key: (f"?subscription-key={quote(key)}", {}),
    "?code": lambda key: (f"?code={quote(key)}", {}),
    "bearer": lambda key: ("", {"Authorization": f"Bearer {key}"}),
    "basic": lambda key: ("", {"Authorization": f"Basic {b64encode(f'{key}:'.encode()).decode()}"}),
    "vendor's header": lambda key: ("", {"Private-Token": key}),
    "azure's header": lambda key: ("", {"Ocp-Apim-Subscription-Key": key}),
}
KEY, OTHER = "Zq7wombat+Lantern/42xyz", "Zq7wombat+Lantern/43xyz"


async def send(m, kind, place, key):
    (path, body), (query, headers) = REQUESTS[kind], place(key)
    return await m.post(path + query, body, headers={"Mayday-Run": "r1", **headers})


async def stored_after_echo(mayday, tool, tmp_path, kind, place, key, echo):
    m = await mayday(POLICY)
    tool.always("*", Answer(401, {"error": {"message": f"Nobody knows {echo} around here"}}))
    for _ in range(2):
        await send(m, kind, place, key)
    signal = await m.signal("decide")
    files = b"".join(file.read_bytes() for file in tmp_path.glob("state.db*"))
    stored = json.dumps(signal).encode() + files
    assert b"Nobody knows" in stored
    return stored


@pytest.mark.parametrize("kind", REQUESTS)
@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
async def test_an_echoed_credential_is_not_stored(mayday, tool, tmp_path, kind, place):
    assert b"wombat" not in await stored_after_echo(mayday, tool, tmp_path, kind, place, KEY, KEY)


@pytest.mark.parametrize(
    ("place", "key", "echo"),
    [
        (PLACES["?key"], KEY, quote(KEY, safe="")),
        (PLACES["?key"], KEY, KEY.replace("+", "&#43;").replace("/", "&#x2F;")),
        (PLACES["?access_token"], KEY, KEY.replace("+", " ")),
        (PLACES["?key"], "wombat42", "wombat42"),
        (lambda key: ("", {"Cookie": f"theme=dark; sid={key}"}), KEY, KEY),
    ],
)
async def test_nor_is_it_in_another_form(mayday, tool, tmp_path, place, key, echo):
    stored = await stored_after_echo(mayday, tool, tmp_path, "model", place, key, echo)
    assert b"wombat" not in stored


async def test_a_key_that_names_the_target_stays_readable(mayday, tool, tmp_path):
    name = "reports/2030/wombat.txt"
    stored = await stored_after_echo(mayday, tool, tmp_path, "http", PLACES["?key"], name, name)
    assert f"Nobody knows {name}".encode() in stored


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
async def test_a_model_is_refused_twice_only_with_the_same_credentials(mayday, tool, place):
    m = await mayday(POLICY)
    tool.always("*", 401)

    for key in (KEY, OTHER):
        await send(m, "model", place, key)
    assert await m.signals() == []

    await send(m, "model", place, OTHER)
    assert [signal["trigger"] for signal in await m.signals()] == ["decide"]


async def test_a_changing_cookie_is_no_new_key_for_a_model(mayday, tool):
    m = await mayday(POLICY)
    tool.always("*", 401)
    for node in "ab":
        await send(m, "model", lambda node: (f"?key={KEY}", {"Cookie": f"node={node}"}), node)
    assert [signal["trigger"] for signal in await m.signals()] == ["decide"]
