"""Who is calling: the tenant that a key or a name stands for, and the run."""

import math
from datetime import UTC, datetime
from urllib.parse import unquote_plus

from multidict import CIMultiDict, CIMultiDictProxy, istr

from proxy.config.access_keys import key_digest, written_digest
from proxy.config.policy import Policy
from proxy.core.caller import Caller
from proxy.core.errors import BadInput
from proxy.core.hashing import digest
from proxy.core.problems import Refusal
from proxy.server.paths import MAX_ID_LENGTH, Address, checked_id
from proxy.wire.trace_context import baggage_members, trace_id_in


def _names(*names: str) -> tuple[istr, ...]:
    return tuple(map(istr, names))


_KEY, _TENANT, _RUN, _USER, _WORKFLOW, _QUEUED_AT = _names(
    *(f"Mayday-{name}" for name in ("Key", "Tenant", "Run", "User", "Workflow", "Queued-At"))
)
_BAGGAGE, _TRACEPARENT = _names("baggage", "traceparent")
_API_KEYS = _names("Authorization", "x-api-key", "x-goog-api-key", "api-key")
_CONVERSATIONS = _names(
    "x-claude-code-session-id",
    "thread-id",  # Codex
    "session-id",
    "x-opencode-session-id",
    "x-litellm-session-id",  # OpenHands
)
# Claude Code's sub-agents send their parent's session id as their own.
_PARENTS = _names("x-codex-parent-thread-id", "x-opencode-parent-session-id", "x-parent-session-id")

Fields = CIMultiDictProxy[str]


class Tenants:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        # Looked up by digest, so that the time it takes says nothing about a key.
        self._owners = {
            written_digest(key): name
            for name, tenant in policy.tenants.items()
            for key in tenant.keys
        }

    def identify(
        self, address: Address, given: Fields, onward: CIMultiDict[str], query: str
    ) -> tuple[Caller, str, list[str]]:
        """Takes tenants' keys out of `onward` and the query. Returns that query, and the keys."""
        owners: dict[str, str] = {}  # by key
        for key in given.getall(_KEY, ()):
            if not (owner := self._owners.get(key_digest(key))):
                raise Refusal("unauthorized", "The key in Mayday-Key is not a tenant's key.")
            owners[key] = owner
        if self._owners:
            self._take_from_fields(onward, owners)
            if "key=" in query:
                query = self._take_from_query(query, owners)
        named = address.tenant or _id(given, _TENANT)
        baggage = baggage_members(given.getall(_BAGGAGE), "mayday.") if _BAGGAGE in given else {}
        conversation = _clients_id(given, _CONVERSATIONS)
        run = address.run or _id(given, _RUN)
        if not (run or conversation):
            run = _member(baggage, "mayday.run")
        if run and not run.isascii():
            raise BadInput("A run id must be ASCII, since replies carry it in Mayday-Run.")
        caller = Caller(
            tenant=self._tenant(named, set(owners.values())),
            run=run,
            user=_id(given, _USER) or _member(baggage, "mayday.user"),
            workflow=_id(given, _WORKFLOW) or _member(baggage, "mayday.workflow"),
            queued_at=_parse_time(given[_QUEUED_AT]) if given.get(_QUEUED_AT) else None,
            conversation=conversation,
            parent=_clients_id(given, _PARENTS),
            trace_id=trace_id_in(given.get(_TRACEPARENT)),
        )
        return caller, query, list(owners)

    def _take_from_fields(self, onward: CIMultiDict[str], owners: dict[str, str]) -> None:
        for name in _API_KEYS:
            for value in onward.getall(name, ()):
                key = value[7:].strip() if value[:7].lower() == "bearer " else value
                if owner := self._owners.get(key_digest(key)):
                    owners[key] = owner
                    onward.popall(name, None)

    def _take_from_query(self, query: str, owners: dict[str, str]) -> str:
        """Gemini's clients may put their key there."""
        kept = []
        for field in query.split("&"):
            key = unquote_plus(field[4:]) if field[:4] == "key=" else ""
            if owner := self._owners.get(key_digest(key)):
                owners[key] = owner
            else:
                kept.append(field)
        return "&".join(kept)

    def _tenant(self, named: str | None, owners: set[str]) -> str:
        if len(owners) > 1:
            raise Refusal("forbidden", "The request carries the keys of two tenants.")
        owner = next(iter(owners), None)
        if named == "*" or "/" in (named or ""):
            raise BadInput("A tenant's name can't be `*` or have a slash.")
        if owner and owner != "*":
            if named not in (None, owner):
                raise Refusal("forbidden", "The key belongs to another tenant than the one named.")
            return owner
        name = named or "default"
        if (tenant := self._policy.tenant(name)) is None:
            if named:
                raise Refusal("forbidden", "The tenant that is named is not in the policy.")
            raise Refusal(
                "unauthorized",
                "The request names no tenant, and the policy has no `default`. Send a tenant's "
                "key, or name the tenant with /t/NAME or Mayday-Tenant.",
            )
        if owner and name in self._policy.tenants:
            raise Refusal("forbidden", "The key belongs to another tenant than the one named.")
        if tenant.keys and not owner:
            raise Refusal(
                "unauthorized", "This tenant needs its key, in Mayday-Key or as the API key."
            )
        return name


def _id(given: Fields, name: istr) -> str | None:
    value = given.get(name)
    return checked_id(value, f"{name} header") if value else None


def _member(baggage: dict[str, str], name: str) -> str | None:
    value = baggage.get(name)
    return checked_id(value, f"baggage member {name}") if value else None


def _clients_id(given: Fields, names: tuple[istr, ...]) -> str | None:
    """The user didn't choose it, so one that won't do as a run id is digested, not refused."""
    for name in names:
        if value := given.get(name):
            fits = len(value) <= MAX_ID_LENGTH and value.isascii() and value.isprintable()
            return value if fits and value.strip(".") else digest(value)
    return None


def _parse_time(text: str) -> float:
    try:
        try:
            seconds = float(text)
        except ValueError:
            moment = datetime.fromisoformat(text)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if math.isfinite(seconds) and 0 <= seconds < 1e11:
            return seconds
    except (ValueError, OverflowError):
        pass
    raise BadInput("Mayday-Queued-At must be Unix seconds, or a time like 2030-01-31T09:00:00Z.")
