"""Runs a page's commands as a reader would type them."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

from tests.docs.pages import ROOT
from tests.support.needs import require


async def start(command, folder, stderr=asyncio.subprocess.STDOUT, **variables):
    if "curl " in command:
        require(shutil.which("curl"), "curl is not on PATH")
    environ = {name: value for name, value in os.environ.items() if "MAYDAY" not in name}
    environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), environ["PATH"]])
    return await asyncio.create_subprocess_shell(
        command,
        cwd=folder,
        env=environ | {"PYTHONPATH": str(ROOT), "COLUMNS": "120"} | variables,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=stderr,
    )


async def output(process):
    try:
        printed = (await asyncio.wait_for(process.communicate(), 150))[0].decode()
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0, printed
    return printed
