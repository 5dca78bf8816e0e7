"""A format is one folder: a copy of Mayday that has only gained `toy_format/` speaks it."""

import asyncio
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web

import proxy
from tests.wire.toy_format import encode

POLICY = """
defaults:
  require_approval: [{tool: wipe_disk}]
  paused: {on_blocked: {on_blocked}, keep_alive_seconds: 0.1}
upstreams: {toy: {kind: model, url: "{toy}"}}
"""
ASK = {"lines": [{"say": "Clean up."}], "stream": True}
TEXT, END = {"say": "One moment.\n\n"}, {"tokens": [30, 12]}


@pytest.fixture(autouse=True)
def _add_the_folder(tmp_path):
    """`python -m proxy` runs in `tmp_path`, so it finds this copy first."""
    copy = shutil.copytree(Path(proxy.__file__).parent, tmp_path / "proxy")
    shutil.copytree(Path(__file__).with_name("toy_format"), copy / "wire" / "formats" / "toy")


@pytest.fixture
async def start(mayday, aiohttp_server):
    async def calls_the_tool(request):
        response = web.StreamResponse(headers={"Content-Type": "application/x-toy"})
        await response.prepare(request)
        for byte in encode(TEXT, {"run": request.query["tool"]}, END):
            await response.write(bytes([byte]))
            await asyncio.sleep(0.001)
        return response

    app = web.Application()
    app.router.add_post("/converse", calls_the_tool)
    url = str((await aiohttp_server(app)).make_url(""))
    return lambda on_blocked: mayday(POLICY, process=True, toy=url, on_blocked=on_blocked)


async def test_a_read_passes_and_is_charged_and_a_gated_call_is_withheld(start):
    m = await start("error")
    got = await m.post("/r/job/toy/converse?tool=get_disk", ASK)
    assert got.body == encode(TEXT, {"run": "get_disk"}, END)
    assert (await m.run("job"))["usage"]["tokens"] == 42
    got = await m.post("/r/job/toy/converse?tool=wipe_disk", ASK)
    assert got.body == encode(TEXT, {"fault": "urn:mayday:approval-required"})


async def test_a_held_stream_gets_the_formats_keep_alives_and_then_its_call(start):
    m = await start("hold")
    async with m.http.post(f"{m.url}/r/job/toy/converse?tool=wipe_disk", json=ASK) as response:
        before = encode(TEXT, {})
        assert await response.content.readexactly(len(before)) == before
        await m.decide(await m.signal(), "approve")
        rest = await response.content.read()
    assert rest.replace(encode({}), b"") == encode({"run": "wipe_disk"}, END)


def test_its_recordings_are_replayed(tmp_path):
    (tmp_path / "policy.yaml").write_text("defaults: {require_approval: [{tool: wipe_disk}]}")
    lines = [{"say": "Clean up."}, {"run": "wipe_disk"}]
    (tmp_path / "runs.jsonl").write_text(json.dumps({"lines": lines}))
    command = [sys.executable, "-m", "proxy", "replay", "runs.jsonl", "-c", "policy.yaml", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    assert json.loads(done.stdout)["paused_at"] == 1
