"""Who a request comes from, as far as its address and headers say."""

from msgspec import Struct


class Caller(Struct, frozen=True):
    tenant: str
    run: str | None = None  # from `/r/`, `Mayday-Run` or baggage
    user: str | None = None
    workflow: str | None = None
    queued_at: float | None = None
    conversation: str | None = None  # a known client's own id
    parent: str | None = None  # the conversation that started this one
    trace_id: str | None = None
