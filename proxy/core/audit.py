"""The audit log, which is committed together with what it records."""

import secrets
from typing import Any

import msgspec
from msgspec import Struct

from proxy.core import keys
from proxy.core.events import (
    Nudged,
    NudgeFailed,
    RunClosed,
    SignalDecided,
    SignalRaised,
    TenantErased,
    WindowToppedUp,
)
from proxy.core.transaction import Transaction

_AUDITED = {
    SignalRaised,
    SignalDecided,
    Nudged,
    NudgeFailed,
    RunClosed,
    TenantErased,
    WindowToppedUp,
}


class AuditEntry(Struct, kw_only=True, omit_defaults=True):
    """An event as it is stored and exported. `data` has its other fields, less those unset."""

    kind: str
    at: float
    tenant_id: str
    run_id: str | None = None
    signal_id: str | None = None
    data: dict[str, Any] = {}


def write_audit_log(txn: Transaction) -> None:
    for number, event in enumerate(txn.events):
        if type(event) not in _AUDITED:
            continue
        fields = msgspec.to_builtins(event)
        fields = (fields.pop("decision") if "decision" in fields else {}) | fields
        head = {name: fields.pop(name, None) for name in ("at", "tenant_id", "run_id", "signal_id")}
        data = {name: value for name, value in fields.items() if value is not None}
        scopes = ((), (event.tenant_id,), (event.tenant_id, event.run_id))
        lists = {keys.listed("events", *scope): event.at for scope in scopes}
        # Entries with the same time are listed by key, so the key keeps their order.
        key = keys.event(event.tenant_id, f"{number:03d}{secrets.token_hex(9)}")
        txn.append(key, AuditEntry(kind=event.kind, **head, data=data), txn.kept_until, lists)
        txn.durable = True
