"""Times, amounts and names as a person reads them, in the inbox and in the terminal."""

from datetime import UTC, datetime

_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))

DONE = {
    "ack": "Acknowledged",
    "approve": "Approved",
    "reject": "Rejected",
    "resume": "Resumed",
    "close": "Closed",
}


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "none"
    size, unit = next((one for one in _UNITS if seconds >= 2 * one[0]), _UNITS[-1])
    return f"{max(0, seconds) // size:,.0f} {unit}"


def ago(moment: float, now: float) -> str:
    return "just now" if now - moment < 5 else f"{duration(now - moment)} ago"


def clock_time(moment: float, layout: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    return datetime.fromtimestamp(moment, UTC).strftime(layout)


def words(name: str) -> str:
    """`tool_failure` is "Tool failure"."""
    return name.replace("_", " ").capitalize()


def sentence(clause: str) -> str:
    """With a capital, unless it may begin with a tool's name, which must stay as it is."""
    first = clause.partition(" ")[0]
    return clause[0].upper() + clause[1:] if first in _STOPWORDS else clause


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


_STOPWORDS = frozenset(("a", "an", "the", "that", "this", "it", "its", "one", "no", "all", "two"))
