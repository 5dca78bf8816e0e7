"""The speed benchmark runs, and gives no figure for work that was refused. Nothing is timed."""

import os
import shutil
import sys
from argparse import Namespace
from pathlib import Path
from xml.etree import ElementTree

import orjson
import pytest

from benchmarks.speed import scaling
from benchmarks.speed.comparison import compare
from benchmarks.speed.load import check_nothing_fired, measure, warm
from benchmarks.speed.processes import ROOT, Failed
from benchmarks.speed.report import Report
from benchmarks.speed.targets import Bench
from benchmarks.speed.works import WORKS
from tests.support import needs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's CPU clocks")


@pytest.fixture
def vocabulary():
    folder = Path(os.environ.get("TIKTOKEN_CACHE_DIR", ROOT / ".cache/tiktoken"))
    needs.require(any(folder.glob("*")), "tiktoken's vocabulary is missing; run `make test`")


@pytest.fixture
async def bench(vocabulary):
    async with Bench() as started:
        yield started


async def test_figures_reach_the_page_and_its_chart(bench, tmp_path, monkeypatch):
    options = Namespace(
        targets=["relay", "sqlite"], work=["small"], rounds=1, seconds=0.1, quick=True, profile=None
    )
    monkeypatch.setattr(scaling, "STORED_RUNS", 50)
    report, page = Report(), tmp_path / "performance.md"
    shutil.copy(ROOT / "docs/performance.md", page)

    await compare(bench, options, report)
    report.add("stored", await scaling.stored(bench, options, report))
    report.conclude()
    report.write(page)

    text = page.read_text()
    assert "| 2 KB request: CPU against the relay" in report.sections["targets"]
    assert "| Times the relay |" in report.sections["cost"]
    assert "| 50 (" in report.sections["stored"]
    for name, section in report.sections.items():
        assert f"<!-- {name} -->\n{section}\n<!-- /{name} -->" in text
    assert all(f"<!-- /{name} -->" in text for name in scaling.SCALINGS)
    labels = set(ElementTree.parse(page.with_suffix(".svg")).getroot().itertext())
    assert {"Bare relay", "Mayday, SQLite"} <= labels


async def test_refused_work_gives_no_figure(bench):
    target = await bench.mayday(budgets={"run": {"tokens": 1}}, paused={"on_blocked": "error"})

    with pytest.raises(Failed, match="budget-exhausted"):
        await measure(bench, target, WORKS["small"], clients=1, seconds=0.1)


async def test_all_work_is_served_and_raises_no_signal(bench):
    relay, mayday = await bench.start("relay"), await bench.mayday(mcp=True)

    for work in WORKS.values():
        for target in (relay, mayday):
            await warm(bench, target, work, turns=5)

    await check_nothing_fired(bench, mayday)


async def test_a_refused_mcp_call_gives_no_figure(bench):
    target = await bench.mayday(mcp=True, require_approval=[{"tool": "order_*", "reason": "Test"}])

    with pytest.raises(Failed, match="approval-required"):
        await measure(bench, target, WORKS["mcp"], clients=1, seconds=0.1)


async def test_a_run_that_was_not_steered_gives_no_figure(bench, monkeypatch):
    async def do_nothing(*_, **__):
        return {"id": "sig_1"}

    target = await bench.mayday()
    monkeypatch.setattr(target, "review", do_nothing)

    with pytest.raises(Failed, match="reviewer's words 0 times"):
        await measure(bench, target, WORKS["steered"], clients=1, seconds=0.1)


async def test_cache_marks_move_to_the_newest_messages(bench):
    work = WORKS["messages"]
    client = work.client(bench.http, await bench.start("direct"), work)

    for _ in range(2):
        await client.turn()
        messages = orjson.loads(client.body())["messages"]
        marked = [one for one in messages if "cache_control" in one["content"][-1]]
        assert marked == messages[-2:]
