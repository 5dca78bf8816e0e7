"""The Vercel AI SDK. No run is named, so each must also be found from its history."""

from pathlib import Path

import pytest

from tests.cli_clients.conftest import CLIENTS
from tests.docs.pages import ROOT, blocks
from tests.formats.agents import SAFE_MESSAGE, policy
from tests.support.conversation import FORMATS
from tests.support.mayday import until
from tests.support.model import Turn

pytestmark = pytest.mark.cli_clients

AGENT = Path(__file__).with_name("vercel_agent.mjs").read_text()
REFUNDS = Turn("One moment.", [("refund_order", {"order": "A-17"})], usage=(100, 20))


@pytest.fixture
def node(launch, tmp_path):
    (tmp_path / "work" / "node_modules").symlink_to(CLIENTS / "node_modules")

    def start(code, *arguments, **environment):
        (tmp_path / "work" / "agent.mjs").write_text(code)
        return launch("node", "agent.mjs", *arguments, **environment)

    return start


async def test_the_snippet_gets_its_answer_through_mayday(node, mayday, model):
    [snippet] = blocks((ROOT / "docs" / "clients.md").read_text(), "js")
    m = await mayday()
    model.says("Hello to you.")
    program = await node(snippet.replace("http://127.0.0.1:8787", m.url), OPENAI_API_KEY="test")
    assert (await program.process.wait(), program.said) == (0, "Hello to you.\n")
    assert (await m.run("job-7"))["usage"]["tokens"] == 15


@pytest.mark.parametrize("ending", ["approve", "reject", "message"])
@pytest.mark.parametrize("mode", ["whole", "streamed"])
@pytest.mark.parametrize("format", FORMATS)
async def test_a_gated_local_tool_runs_only_once_approved(
    node, mayday, model, tmp_path, format, mode, ending
):
    m = await mayday(policy(on_blocked="message" if ending == "message" else "hold"))
    model.says(REFUNDS, Turn("It is refunded.", usage=(150, 7)))
    program, ledger = await node(AGENT, format, m.url, mode), tmp_path / "work" / "ledger.txt"
    if ending != "message":
        await until(lambda: m.guard.changes.holds or program.process.returncode is not None, 120)
        assert program.process.returncode is None and not ledger.exists()
        await m.decide(await m.signal(), ending, note="Seen by a person.")

    status = await program.process.wait()
    (signal,) = await m.signals()
    usage = (await m.run(signal["run_id"]))["usage"]
    if ending == "approve":
        assert (status, ledger.read_text(), usage["tokens"]) == (0, "A-17\n", 277)
        assert "It is refunded." in program.said
    else:
        assert not ledger.exists() and (usage["tokens"], len(model.requests)) == (120, 1)
        assert (status != 0) == (ending == "reject")
        assert ("Seen by a person." if ending == "reject" else SAFE_MESSAGE) in program.said
