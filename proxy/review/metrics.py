"""Prometheus metrics, for all the processes that share the store."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING

from aiohttp import web

from proxy.core import keys
from proxy.guard.queries import AGE_BUCKETS, Series
from proxy.review.routes import ReviewerRequest, Routes

if TYPE_CHECKING:
    from prometheus_client import Metric

routes = Routes()

_COUNTERS = {
    "replies": ("Upstreams' replies, by the route they were given.", "upstream", "route"),
    "tokens": ("Model tokens charged.", "upstream"),
    "spend_usd": ("Dollars charged for models with a known price.", "upstream"),
    "unpriced_tokens": ("Model tokens that `spend_usd` leaves out.", "upstream"),
    "refusals": ("Calls that a rule refused or held.", "kind"),
    "signals": ("Signals raised.", "trigger", "severity", "route", "action"),
    "decisions": ("Decisions and endings.", "decision", "by"),
    "nudges": ("Times that a model was told it is stuck.", "trigger"),
    "failed_nudges": ("Nudges after which the trouble went on.", "trigger"),
    "runs_closed": ("Runs that were closed.",),
    "notifications": ("Attempts to send a notification.", "route", "outcome"),
    "drafts": ("Summaries asked of the judging model.", "outcome"),
}
_GAUGES = {
    "unresolved_signals": ("Signals that are open or acknowledged.", [keys.listed("unresolved")]),
    "pending_notifications": ("Notifications not yet sent.", [keys.NOTICES, keys.DELIVERIES]),
    "dead_letters": ("Notifications that were given up on.", [keys.DEAD_LETTERS]),
    "processes": ("Processes that share the store.", [keys.REPLICAS]),
}


@dataclass
class _Snapshot:
    totals: dict[Series, float]
    sizes: dict[str, int]
    reload_errors: list[str]

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import core

        for name, (meaning, *labels) in _COUNTERS.items():
            counter = core.CounterMetricFamily(f"mayday_{name}", meaning, labels=labels)
            for series, value in sorted(self.totals.items()):
                if series[0] == name:
                    counter.add_metric(series[1:], value)
            yield counter
        counts = accumulate(self.totals.get(("resolved_in", str(b)), 0) for b in AGE_BUCKETS)
        bounds = [*map(str, AGE_BUCKETS[:-1]), "+Inf"]
        yield core.HistogramMetricFamily(
            "mayday_signal_resolution_seconds",
            "From a signal's being raised to its being resolved.",
            buckets=list(zip(bounds, counts, strict=True)),
            sum_value=self.totals.get(("resolved_in", "sum"), 0),
        )
        for name, (meaning, _) in _GAUGES.items():
            yield core.GaugeMetricFamily(f"mayday_{name}", meaning, self.sizes[name])
        meaning = "1 for each cause for which a process is still on an earlier policy."
        failed = core.GaugeMetricFamily("mayday_policy_reload_failed", meaning, labels=["cause"])
        for cause in self.reload_errors or [""]:
            failed.add_metric([cause], bool(cause))
        yield failed


@routes.api("GET", "/metrics", media_type="text/plain")
async def metrics(req: ReviewerRequest) -> web.Response:
    """Read the Prometheus metrics."""
    from prometheus_client import generate_latest

    req.access.require_unlimited()
    guard = req.guard
    sizes = {
        name: sum([await guard.store.size(each) for each in lists])
        for name, (_, lists) in _GAUGES.items()
    }
    errors = [failure.cause for failure in await guard.reload_failures()]
    body = generate_latest(_Snapshot(await guard.totals.read(), sizes, errors))
    content_type = "text/plain; version=0.0.4; charset=utf-8"
    return web.Response(body=body, headers={"Content-Type": content_type})
