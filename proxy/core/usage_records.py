"""What each run spent in each month. It is written with the run's own figures, in one commit."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

from msgspec import Struct

from proxy.core import keys
from proxy.core.budgets import UNPRICED, window_name
from proxy.core.context import RunContext
from proxy.core.model_spend import MAX_MODELS, ModelSpend, add_spend
from proxy.core.transaction import Transaction


class UsageRecord(Struct, omit_defaults=True):
    tenant: str
    month: str
    expires_at: float
    user: str | None = None
    workflow: str | None = None
    by_model: dict[str, ModelSpend] = {}


def month_score(month: str) -> int:
    """A record's place in the lists of usage."""
    return int(month.replace("-", ""))


def record_usage(
    ctx: RunContext,
    day: str,
    user: str | None,
    workflow: str | None,
    charges: list[tuple[str, ModelSpend]],
) -> None:
    """Charge the run. `day` is the tenant's, on which the call was admitted."""
    run, txn, month, lists = ctx.run, ctx.txn, day[:7], None
    # The shared run has the calls of many users and workflows.
    owner = (run.id, user or "", workflow or "") if run.is_shared else (run.id,)
    key = keys.usage(run.tenant, month, *owner)
    expires_at = _end_of(month) + txn.kept_until - ctx.now
    record = txn.load(key, UsageRecord, usually_absent=not run.tokens)
    if record is None:
        record = UsageRecord(run.tenant, month, expires_at)
        names = (keys.listed("usage"), keys.listed("usage", run.tenant))
        lists = dict.fromkeys(names, month_score(month))
    record.user, record.workflow, record.expires_at = user, workflow, expires_at
    for model, spend in charges:
        run.charge(model, spend)
        add_spend(record.by_model, model, spend)
        if spend.unpriced_tokens:
            _note_unpriced(ctx, day, model, spend.unpriced_tokens)
    txn.put(key, record, expires_at, lists)


def forget_names(txn: Transaction, key: str) -> None:
    """For a tenant whose data is deleted, and whose spend stays."""
    if record := txn.load(key, UsageRecord):
        record.user = record.workflow = None
        txn.put(key, record, record.expires_at)


def _note_unpriced(ctx: RunContext, day: str, model: str, tokens: int) -> None:
    txn, tenant = ctx.txn, ctx.run.tenant
    counter = keys.window(tenant, window_name("tenant", day, UNPRICED))
    txn.add(counter, tokens, expires_at=txn.kept_until + 86400)
    last_seen = txn.load(key := keys.unpriced_models(tenant), dict[str, str]) or {}
    if last_seen.get(model, "") < day:
        recent = sorted((last_seen | {model: day}).items(), key=lambda pair: pair[1])
        txn.put(key, dict(recent[-MAX_MODELS:]), txn.kept_until + 86400)


@lru_cache(maxsize=4)
def _end_of(month: str) -> float:
    first = datetime.fromisoformat(f"{month}-01").replace(tzinfo=UTC)
    return (first + timedelta(days=32)).replace(day=1).timestamp()
