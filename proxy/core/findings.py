"""What a rule returns when it fires. `raise_signal` turns a finding into a signal."""

import re
from typing import Literal

from msgspec import Struct

from proxy.config.base import Action, Severity
from proxy.config.base import SignalType as SignalType
from proxy.core.redaction import excerpt

EvidenceKind = Literal[
    "tool_error", "trace", "context_conflict", "budget", "policy", "user_message"
]

_NUMBER = re.compile(r"\d[\d,.]*")


class Evidence(Struct, frozen=True):
    kind: EvidenceKind
    summary: str
    ref: str | None = None


class Finding(Struct, frozen=True):
    trigger: str  # the policy key of the rule
    type: SignalType
    action: Action
    target: str  # one signal per run, trigger and target
    reason: str  # one clause, such as "update_account failed 3 times with the same error"
    severity: Severity = "medium"
    evidence: tuple[Evidence, ...] = ()
    route: str | None = None  # where the rule itself names who should hear
    gate: bool = False  # its signal ends by deciding its calls, and can't be resumed
    tripped_by: str | None = None  # the arguments that met the rule, redacted

    @property
    def key(self) -> str:
        return rule_key(self.trigger, self.target)


def without_numbers(reason: str) -> str:
    """Reasons that differ only in a count or an amount say the same."""
    return _NUMBER.sub("#", reason)


def rule_key(trigger: str, target: str) -> str:
    return excerpt(f"{trigger} {target}", 300)
