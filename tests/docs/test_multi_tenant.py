"""The multi-tenant guide, step by step, with its own files. Only the ports differ."""

import asyncio
import re

from tests.docs import shell
from tests.docs.pages import ROOT, agrees, blocks, steps
from tests.docs.test_tutorial import free_ports

FOLDER = ROOT / "docs" / "multi-tenant"
PAGE = FOLDER.with_suffix(".md")


def test_the_policy_that_is_shown_is_the_files():
    [shown] = blocks(PAGE.read_text(), "yaml")
    assert shown in (FOLDER / "mayday.yaml").read_text()


async def test_the_guide_ends_with_a_refund_and_a_months_usage(tmp_path):
    ports = free_ports("8787", "8788", "9000", "9001")

    def read(path):
        return re.sub(rf"\b({'|'.join(ports)})\b", lambda port: ports[port[0]], path.read_text())

    for file in (*FOLDER.glob("*.py"), *FOLDER.glob("*.yaml")):
        (tmp_path / file.name).write_text(read(file))
    servers, signal = [], ""
    try:
        for command, shown in steps(read(PAGE)):
            if shown.endswith("ready.\n"):
                servers.append(await shell.start(f"exec {command}", tmp_path))
                printed = (await servers[-1].stdout.readuntil(b"ready.\n")).decode()
            else:
                process = await shell.start(command.replace("sig_…", signal), tmp_path)
                printed = await shell.output(process)
            assert agrees(shown, printed), f"$ {command}\n{printed}"
            signal = [signal, *re.findall(r"sig_\w+", printed)][-1]
            if command.startswith("sed "):
                await asyncio.wait_for(servers[-1].stdout.readuntil(b"Reloaded the policy"), 60)
    finally:
        for server in servers:
            if server.returncode is None:
                server.kill()
            await server.wait()
