"""What a fault run did, as rows for the table in docs/guarantees.md."""

from tests.faults.episodes.writes import MISHAPS
from tests.faults.memory import MAX_GROWTH_MB

_COUNTED = {
    "Of those, refused with the store away; cut off by a kill": (
        "store-unavailable",
        "request cut off",
    ),
    "Replicas killed": ("replica killed",),
    "Redis killed; frozen past the store's timeout": ("Redis killed", "Redis frozen"),
    "Failovers of a killed primary; of a frozen one": ("primary killed", "primary frozen"),
    "Reads begun before a write, on a clock that is ahead": (
        "early read on a clock that is ahead",
    ),
    "Stalled streams cut off; stalled tool answers; abandoned model calls cancelled": (
        "stalled stream cut off",
        "stalled answer cut off",
        "abandoned call cancelled",
    ),
    "Repeats refused; given the first answer": ("outcome-unknown", "late answer"),
    "Pauses that overtook a reply; races with a winner and a loser": (
        "pause overtook a reply",
        "race decided",
    ),
    "Corrections; late approvals; edits; runs told; runs nudged": (
        "rejection corrected",
        "kept reply delivered",
        "kept reply delivered with an edit",
        "told on three turns",
        "nudged on three turns",
    ),
}
_BROKEN = {
    "Writes past a pause or gate, duplicate writes, budgets passed, changed bodies": (
        "pause",
        "gate",
        "no duplicate",
        "budget",
        "bytes",
    ),
    "Lost clients still served, reservations left, signals or decisions lost": (
        "lost clients",
        "nothing reserved",
        "nothing lost",
    ),
}


def print_figures(world, seconds, memory):
    print(*(f"{times:8} {kind}" for kind, times in sorted(world.seen.items())), sep="\n")
    print(f"\n| In {seconds:,.0f} seconds | |\n|---|---|")
    for label, figures in _rows(world, memory):
        print(f"| {label} | {figures} |")


def _rows(world, memory):
    seen = world.seen
    yield "Operations", _listed(world.operations.total())
    for label, kinds in _COUNTED.items():
        if any(seen[kind] for kind in kinds):
            yield label, _listed(*(seen[kind] for kind in kinds))
    yield (
        "Runs; model calls; writes applied",
        _listed(len(world.runs), seen["model call"], world.applied.total()),
    )
    yield "Signals; decisions", _listed(len(world.signals), len(world.decisions))
    yield (
        "Faults at the HTTP tool; at the MCP server; writes that the client hung up on",
        _listed(
            sum(map(seen.__getitem__, MISHAPS)), seen["MCP write lost"], seen["hung up on a write"]
        ),
    )
    skews = [skew for replica in world.replicas for skew in replica.skews]
    yield "Seconds that replicas' clocks were off", f"{min(skews):+.0f} to {max(skews):+.0f}"
    if outages := world.outages:
        yield "Seconds without writes at a failover", f"{min(outages):.1f} to {max(outages):.1f}"
        yield (
            "Losses of commits that waited for no replica; budgets passed at a failover",
            _listed(seen["loss of commits that didn't wait"], seen["budget passed at a failover"]),
        )
    for label, promises in _BROKEN.items():
        yield label, _listed(sum(len(world.broken.get(one, ())) for one in promises))
    if memory:
        yield (
            "Operations at the replica that is never killed",
            _listed(world.operations[memory.replica]),
        )
        yield (
            "Its lowest memory in each tenth of the run, MB",
            ", ".join(f"{mb:.1f}" for mb in memory.tenths),
        )
        yield (
            f"Its growth over the second half (at most {MAX_GROWTH_MB}); its peak, MB",
            f"{memory.growth:.1f}; {memory.peak:.1f}",
        )


def _listed(*numbers):
    return "; ".join(f"{number:,}" for number in numbers)
