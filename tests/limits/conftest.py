import resource

import pytest

from tests.faults.reserved import nothing_stays_reserved
from tests.gateway.conftest import raw_upstream  # noqa: F401
from tests.support.needs import require

MEMORY = 512 * 1024 * 1024
POLICY = """
upstreams:
  openai: {kind: model, url: "{model}"}
  anthropic: {kind: model, url: "{model}"}
  gemini: {kind: model, url: "{model}"}
  crm: {kind: http, url: "{tool}"}
  desk: {kind: mcp, url: "{tool}/mcp"}
defaults:
  budgets: {run: {tokens: 100000000}, tenant: {day: {tokens: 1000000000}}}
  paused: {on_blocked: error}
  require_approval: [{tool: "*refund*", when: {amount: {gt: 50}}, reason: Large refund}]
  workflows: {patient: {paused: {on_blocked: hold}}}
tenants: {"*": {}, default: {}}
"""


@pytest.fixture
async def capped(mayday):
    """Starts `mayday serve` with 512 MB. It must end well, with nothing reserved."""
    require(hasattr(resource, "prlimit"), "capping another process's memory needs Linux")
    started = []

    async def start(more=""):
        started.append(m := await mayday(POLICY + more, process=True))
        resource.prlimit(m.process.pid, resource.RLIMIT_DATA, (MEMORY, MEMORY))
        return m

    yield start
    for m in started:
        assert (await m.get("/readyz")).status == 200
        assert [line for line in m.log if line["level"] == "error"] == []
        await nothing_stays_reserved(m.store_url)
