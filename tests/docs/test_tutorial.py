"""The tutorial, step by step, with real processes and Chromium. Only the ports differ."""

import asyncio
import re
import socket
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.docs import shell
from tests.docs.pages import ROOT, agrees, blocks, steps
from tests.review.conftest import browse  # noqa: F401


def free_ports(*usual):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in usual]
        return {port: str(s.getsockname()[1]) for port, s in zip(usual, sockets, strict=True)}


@pytest.fixture
async def terminal(tmp_path):
    started = []

    async def start(command):
        started.append(await shell.start(f"exec {command}", tmp_path, stderr=None))
        return started[-1]

    yield start
    for process in started:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def test_the_tutorial_ends_with_an_approved_call(tmp_path, terminal, browse):  # noqa: F811
    ports = free_ports("8787", "8788", "9000")

    def read(path):
        return re.sub("|".join(ports), lambda port: ports[port[0]], path.read_text())

    text = read(ROOT / "docs/tutorial.md")
    for file in (ROOT / "docs/tutorial").glob("*.py"):
        (tmp_path / file.name).write_text(read(file))
    [policy] = blocks(text, "yaml")
    (tmp_path / "mayday.yaml").write_text(policy)
    model, serve, small, large, audit = steps(text)

    async def serving(command, shown):
        last_line = shown.splitlines(keepends=True)[-1].encode()
        printed = (await (await terminal(command)).stdout.readuntil(last_line)).decode()
        assert agrees(shown, printed), printed
        return printed

    await serving(*model)
    token = re.search(r"Token: +(\S+)", await serving(*serve))[1]
    assert agrees(small[1], await shell.output(await terminal(small[0])))

    waiting = asyncio.create_task(shell.output(await terminal(large[0])))
    inbox = re.search(r"<(http://[\d.:]+)>", text)[1]
    page = await browse(SimpleNamespace(review_url=inbox, token=token))
    row, button = re.findall(r"[Cc]lick \*\*(.+?)\*\*", text)
    await page.get_by_text(row).click()
    await page.get_by_role("button", name=button).wait_for()
    assert not waiting.done()
    await page.get_by_role("button", name=button).click()

    assert agrees(large[1], await waiting)
    printed = await shell.output(await terminal(audit[0]))
    assert agrees(audit[1], printed), printed
