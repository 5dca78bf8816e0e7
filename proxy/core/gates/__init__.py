"""Rules that judge a call before it runs."""

from proxy.core.gates.changes import diffs_of
from proxy.core.gates.check import check_call, record_call
from proxy.core.gates.measures import record_measures
from proxy.core.gates.plans import PlanRequest, declare_plan, force_plan, plan_view
from proxy.core.gates.state import GateState

__all__ = [
    "GateState",
    "PlanRequest",
    "check_call",
    "declare_plan",
    "diffs_of",
    "force_plan",
    "plan_view",
    "record_call",
    "record_measures",
]
