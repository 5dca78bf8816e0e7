"""Authorization: what each reviewer may see and decide."""

import hmac
import secrets
from dataclasses import dataclass, field

from proxy.config.access_keys import HASHED, key_digest, written_digest
from proxy.config.policy import Policy
from proxy.core.decisions import DecisionRequest
from proxy.core.problems import Refusal
from proxy.core.redaction import excerpt
from proxy.core.signal import Signal
from proxy.core.signals.grouping import SignalSummary

DEFAULT_REVIEWER = "reviewer"
AUTOMATION_ROUTE = "fallback_automation"
AUTOMATION_LIMITS = (
    "A token for fallback_automation may ack, resume and close. "
    "Deciding a call or adding budget takes a person."
)


@dataclass(frozen=True)
class Access:
    name: str
    secret: bytes = field(repr=False)  # a digest of the token
    tenants: frozenset[str] | None = None  # None is all of them
    routes: frozenset[str] | None = None
    # Of a token whose digest stands in the policy, where it is no secret to sign sessions with.
    salt: bytes = field(default=b"", repr=False)

    @property
    def unlimited(self) -> bool:
        return self.tenants is None and self.routes is None

    @property
    def is_automation(self) -> bool:
        return self.routes is not None and AUTOMATION_ROUTE in self.routes

    def has_tenant(self, tenant: str) -> bool:
        return self.tenants is None or tenant in self.tenants

    def can_see(self, signal: Signal | SignalSummary) -> bool:
        on_route = self.routes is None or signal.recommended_route in self.routes
        return on_route and self.has_tenant(signal.tenant_id)

    def tenant_scope(self, tenant: str | None) -> frozenset[str] | None:
        """The tenants that a listing covers: the one asked for, or else all the reviewer's."""
        if not tenant:
            return self.tenants
        self.require_tenant(tenant)
        return frozenset([tenant])

    def require_tenant(self, tenant: str) -> None:
        if not self.has_tenant(tenant):
            raise Refusal("forbidden", f"This token is not for the tenant {excerpt(tenant, 130)}.")

    def require_all_routes(self) -> None:
        if self.routes is not None:
            routes = ", ".join(sorted(self.routes))
            raise Refusal("forbidden", f"This token is only for signals routed to: {routes}.")

    def require_unlimited(self) -> None:
        self.require_all_routes()
        if self.tenants is not None:
            raise Refusal("forbidden", "This covers every tenant, and the token is only for some.")

    def may_make(self, request: DecisionRequest) -> bool:
        decides_call = request.decision in ("approve", "reject") or request.unknown_writes
        return not (self.is_automation and (decides_call or request.budget))


class Reviewers:
    """A policy's reviewers. The generated token is valid only while the policy names none."""

    def __init__(
        self, policy: Policy, generated_token: str | None, salt: bytes | None = None
    ) -> None:
        salt = salt or secrets.token_bytes(32)
        self.by_name = {
            name: Access(
                name,
                written_digest(one.token),
                _set(one.tenants),
                _set(one.routes),
                salt if one.token.startswith(HASHED) else b"",
            )
            for name, one in policy.admin.reviewers.items()
        }
        if generated_token and not self.by_name:
            self.by_name[DEFAULT_REVIEWER] = Access(DEFAULT_REVIEWER, key_digest(generated_token))

    def find_by_token(self, token: str) -> Access | None:
        given = key_digest(token)
        found = [one for one in self.by_name.values() if hmac.compare_digest(one.secret, given)]
        return found[0] if found and token.strip() else None


def _set(names: list[str] | None) -> frozenset[str] | None:
    return None if names is None else frozenset(names)
