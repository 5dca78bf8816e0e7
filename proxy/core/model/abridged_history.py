"""What stays of a long history while its model answers. The body can give the rest again.

The rules that judge a reply read only the opening, the user's messages and the latest turns.
"""

from typing import NamedTuple

from proxy.core.conversation import Item, ModelRequest

_LATEST = 16  # items; `reply_traits` reads the most of them


class Abridged(NamedTuple):
    older: int  # the items that came before the `latest`
    latest: int
    size: int  # the text that was kept of the older ones


def abridge(request: ModelRequest) -> Abridged | None:
    """Only turns that the request's `document` lacks are dropped, since it would keep others."""
    history = request.history
    cut = min(request.prefix_tokens.items if request.prefix_tokens else 0, len(history) - _LATEST)
    while cut > 0 and history[cut].role not in ("user", "result"):
        cut -= 1
    opening = next((at + 1 for at in range(cut) if history[at].role in ("assistant", "call")), None)
    if opening is None:
        return None
    kept = history[:opening] + [item for item in history[opening:cut] if item.role == "user"]
    request.history = kept + history[cut:]
    return Abridged(cut, len(history) - cut, sum(len(item.text) for item in kept))


def unabridged(history: list[Item], abridged: Abridged, turns: list[Item]) -> list[Item]:
    """`turns` is the history as it reads without the request's other members."""
    return turns[: abridged.older] + history[-abridged.latest :]
