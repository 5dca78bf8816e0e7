"""Where each record and list stands in the store. These names are part of the stored format."""

import os
from functools import lru_cache

from proxy.core.hashing import digest

TENANTS = "tenants"
REPLICAS = "replicas"  # scored by `alive_until`, which is by each one's own clock
TIMEOUTS = "timeouts"  # signals, scored by `timeout_at`
NOTICES = "notices"  # that no message has taken up yet
DELIVERIES = "deliveries"  # messages, scored by their next attempt
DEAD_LETTERS = "dead-letters"
FAILING = "failing"  # messages that have failed, and will be tried again
CHANGED_RUNS = "changed-runs"  # by when each gained a goal or a user, or was closed
REJECTIONS = "rejections"  # they have no expiry, and go once their run has
DRAFTS = "drafts"  # signals that wait for a model's summary
SESSION_SALT = "session-salt"
TOTALS = "totals"  # one record, behind the metrics


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(10).hex()}"


def prefix(tenant: str) -> str:
    """All of a tenant's records start with this, but for its signals, which are found by id."""
    return f"t/{tenant}/"


def tenant(name: str) -> str:
    return f"t/{name}/tenant"


def scope_pauses(tenant: str, user: str | None = None) -> list[str]:
    """The tenant's, and then the user's."""
    return [f"t/{tenant}/pauses", *([f"t/{tenant}/pauses/{digest(user)}"] if user else [])]


def run(tenant: str, run_id: str) -> str:
    return f"t/{tenant}/run/{run_id}"


def signal(signal_id: str) -> str:
    return f"signal/{signal_id}"


def whole_call(tenant: str, call_id: str) -> str:
    return f"t/{tenant}/call/{call_id}"


def step(tenant: str, step_id: str) -> str:
    return f"t/{tenant}/step/{step_id}"


def call_decisions(tenant: str, run_id: str, fingerprint: str) -> str:
    return f"t/{tenant}/rulings/{digest(run_id, fingerprint)}"


def joined(tenant: str, fingerprint: str) -> str:
    return f"t/{tenant}/joined/{fingerprint}"


def steering(tenant: str, run_id: str) -> str:
    return f"t/{tenant}/steering/{run_id}"


def kept_reply(tenant: str, reply_id: str) -> str:
    return f"t/{tenant}/kept/{reply_id}"


def lease(tenant: str, lease_id: str) -> str:
    return f"t/{tenant}/lease/{lease_id}"


def write(tenant: str, identity: str) -> str:
    return f"t/{tenant}/write/{identity}"


def read(tenant: str, mark: str) -> str:
    return f"t/{tenant}/read/{mark}"


def recovery(tenant: str, entry_id: str) -> str:
    return f"t/{tenant}/recovery/{entry_id}"


def event(tenant: str, event_id: str) -> str:
    return f"t/{tenant}/event/{event_id}"


def link(tenant: str, mark: str) -> str:
    return f"t/{tenant}/link/{mark}"


def reply(tenant: str, reply_id: str) -> str:
    return f"t/{tenant}/reply/{digest(reply_id)}"


def window(tenant: str, name: str) -> str:
    return f"t/{tenant}/spent/{name}"


@lru_cache(maxsize=256)
def usage(tenant: str, month: str, *owner: str) -> str:
    return window(tenant, f"usage/{month}/{digest(*owner)}")


def unpriced_models(tenant: str) -> str:
    return window(tenant, "unpriced")


def window_signal(tenant: str, name: str) -> str:
    return f"t/{tenant}/warned/{name}"


def top_ups(tenant: str) -> str:
    return f"t/{tenant}/top-ups"


def stopping_signals(tenant: str) -> str:
    return f"t/{tenant}/stopping"


@lru_cache(maxsize=256)
def usual_cost(tenant: str, workflow: str | None) -> str:
    return f"t/{tenant}/usual/{digest(workflow or '')}"


def notice(tenant: str, notice_id: str) -> str:
    return f"t/{tenant}/notice/{notice_id}"


def draft(tenant: str, signal_id: str) -> str:
    return f"t/{tenant}/draft/{signal_id}"


def drafts_in(minute: int) -> str:
    return f"drafts/{minute}"


def delivery(delivery_id: str) -> str:
    return f"delivery/{delivery_id}"


def group(name: str) -> str:
    return f"group/{name}"


def catalog(tenant: str, upstream: str) -> str:
    return f"t/{tenant}/catalog/{upstream}"


def shared_catalog(upstream: str) -> str:
    """Where the first release kept one catalog for all tenants. It is no longer written."""
    return f"catalog/{upstream}"


def outage(upstream: str) -> str:
    return f"upstream/{upstream}/outage"


def replica(replica_id: str) -> str:
    return f"replica/{replica_id}"


@lru_cache(maxsize=256)
def listed(kind: str, *within: str | None) -> str:
    """A list's name. The outer ones hold all that the inner ones do.

    signals, events     all, a tenant's, a run's; by time
    unresolved, runs    all, a tenant's; by time of creation
    steps               a run's writes and refusals; by time
    waiting             the refused writes that a signal stops and doesn't list; by time
    recoveries          a tenant's, a run's
    unknown             the writes at a tenant's upstream whose outcome is unknown
    outage              the unresolved signals that an upstream's outage raised
    leases              a replica's
    usage               all, a tenant's; by month
    """
    return "/".join([kind, *filter(None, within)])
