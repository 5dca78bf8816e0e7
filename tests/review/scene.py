"""Runs that get into each kind of trouble, through the agents' listener."""

import asyncio

from proxy.core.caller import Caller
from proxy.core.findings import Finding
from proxy.core.signals.lifecycle import SignalDetails, raise_signal
from tests.support.model import Conversation, Turn
from tests.support.tool import Answer

POLICY = """
admin:
  reviewers:
    ops: {token: reviewer-token-for-tests}
    acme-team: {token: token-for-acme-alone, tenants: [acme]}
    billing: {token: token-for-billing-alone, routes: [billing]}
    robot: {token: token-for-automation, routes: [fallback_automation]}
defaults:
  paused: {on_blocked: error}
  wait: {attempts: 0}
  resume_after_outage: false
  budgets:
    run: {tokens: 50000, tool_calls: 40, usd: 2}
    tenant: {day: {tokens: 400000}, month: {usd: 100}}
  require_approval:
    - {tool: "refund*", when: {amount: {gt: 5000}}, reason: Large refund, route: billing}
    - {path: "migrations/**", reason: Schema change, severity: high}
    - {tool: "purge*", route: fallback_automation}
tenants: {acme: {}, globex: {}}
"""

REFUND = ("refund_order", {"order": "A-1042", "amount": 7200})
EDIT = (
    "edit_file",
    {
        "path": "migrations/0042_invoices.sql",
        "old_string": "ALTER TABLE invoices\n  ADD COLUMN due_on date;\n",
        "new_string": "ALTER TABLE invoices\n  ADD COLUMN due_on date NOT NULL,\n"
        "  DROP COLUMN payment_terms;\n",
    },
)


async def ask(m, talk, run, tenant="acme"):
    return await talk.ask(m.http, f"{m.url}/t/{tenant}/r/{run}/{talk.upstream}")


async def gated(m, model, run, *calls, tenant="acme", goal="Refund order A-1042"):
    model.says(Turn(calls=list(calls or [REFUND])))
    assert (await ask(m, Conversation("chat", False, goal), run, tenant)).status == 402
    return await m.signal(tenant=tenant, run_id=run)


async def stuck(m, model, run, tenant="acme", error="Error: the field billing_email is read-only"):
    talk = Conversation("chat", False, "Move the account to its new billing address")
    talk.did("get_account", {"id": 42}, '{"id": 42, "plan": "team"}')
    for attempt in range(3):
        talk.did("update_account", {"id": 42, "attempt": attempt}, error, failed=True)
    model.says(Turn(calls=[("delete_account", {"id": 42})], usage=(20_000, 300)))
    await ask(m, talk, run, tenant)
    return await m.signal("same_error", tenant=tenant, run_id=run)


async def near_its_budget(m, model, run, tenant="acme"):
    model.says(Turn(calls=[("search_docs", {"query": "churn"})], usage=(43_000, 600)))
    await ask(m, Conversation("chat", False, "Summarise last quarter's churn"), run, tenant)
    return await m.signal("budget_warning", tenant=tenant, run_id=run)


async def raised(m, run, tenant="acme", **request):
    request = {"type": "unknown_blocker", "reason": "I can't find the order"} | request
    got = await m.post(f"/t/{tenant}/r/{run}/mayday/v1/signals", request)
    assert got.status == 201, got.body
    return got.json


async def outage(m, tool, runs, tenant="acme"):
    tool.always("*", Answer(503, "Down for maintenance"))
    waiting = iter(runs)

    async def work():
        for run in waiting:
            while "Mayday-Signal" not in (await m.get(f"/t/{tenant}/r/{run}/crm/a/{run}")).headers:
                pass

    await asyncio.gather(*(work() for _ in range(16)))


async def outage_as_recorded(m, runs, tenant="acme"):
    """The signals that `outage` leaves, without its three failed requests for each run."""
    finding = Finding("same_error", "tool_failure", "pause", "crm GET /a", "crm GET /a failed")

    def alarm(ctx):
        return raise_signal(ctx, finding, SignalDetails(outage=True))

    await asyncio.gather(*(m.guard.on_run(Caller(tenant, run), "crm", alarm) for run in runs))
