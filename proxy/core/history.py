"""What is new in a history that an agent sends whole on every turn."""

import re
from functools import lru_cache

from proxy.core.call import parse_call
from proxy.core.conversation import Item, ModelRequest, RawCall
from proxy.core.hashing import digest, short_hash
from proxy.core.redaction import excerpt
from proxy.core.run import ReleasedCall, Run
from proxy.core.triggers.wrappers import END_OF_EXAMPLES, asks_for_title, users_words

MAX_NEW_STEPS = 64
_MAX_NEW_ARGUMENTS = 512 * 1024  # more than one reply holds; parsing them stalls other requests
_LEAD_UP = 12
_LOOKBACK = 4096  # items, among which a step's repeats are counted
_NO_ID = digest("")  # a call that was released without one may come back with the client's own

_RANDOM_ID = re.compile(r"(?=[A-Za-z]*\d|[a-z]*[A-Z])[A-Za-z0-9]{16}|[0-9a-f]{8}-[0-9a-f]{4}-")

_digest_again = lru_cache(maxsize=512)(digest)  # each id comes back with its result


def is_unique(call_id: str) -> bool:
    """Providers' ids are random. Ids like `call_0` come back in every turn and every run."""
    return bool(_RANDOM_ID.search(call_id[:200])) and len(set(call_id)) > 8


def take_new_steps(run: Run, history: list[Item], salt: str) -> list[int]:
    """Where the user's messages and tool results are that the run has not seen, and now has."""
    awaited = list(run.released)
    marks, steps, size = [], [], 0
    for index in range(len(history) - 1, -1, -1):
        item = history[index]
        if item.role != "user" and item.role != "result":
            continue
        mark = _mark(history, index, salt)
        released = find_released(awaited, item.call) if item.call else None
        is_known = mark in run.seen_steps or mark in run.last_step_by_thread.values()
        if is_known and (mark in run.steps_before_resume or not _came_again(item.call, released)):
            break
        if released:
            awaited.remove(released)
        marks.append(mark)
        steps.append(index)
        size += len(item.call.arguments) if item.call else 0
        if len(steps) == MAX_NEW_STEPS or size > _MAX_NEW_ARGUMENTS:
            break
    if marks:
        run.see_steps(short_hash(_opening(history)), marks[::-1])
    return steps[::-1]


def id_digest(call: RawCall) -> str:
    return _digest_again(call.id) if len(call.id) <= 200 else digest(call.id)


def find_released(released: list[ReleasedCall], call: RawCall) -> ReleasedCall | None:
    wanted = (id_digest(call), _NO_ID) if call.name else (id_digest(call),)
    for one in released:
        if one.id in wanted and call.name in ("", one.name):
            return one
    return None


def goal_of(request: ModelRequest) -> str | None:
    """The user's task: the first words in a history that are a person's."""
    if is_title_request(request):
        return None
    said = [item.text for item in request.history[:40] if item.role == "user"]
    start = max((at for at, text in enumerate(said) if text.startswith(END_OF_EXAMPLES)), default=0)
    return next(filter(None, (excerpt(users_words(text), 300) for text in said[start:])), None)


def is_side_request(run: Run, request: ModelRequest) -> bool:
    """Such as a coding agent's request for a title, whose answer steers nothing."""
    if request.tools or request.continues or not run.uses_tools:
        return False
    return not any(item.role in ("assistant", "call") for item in request.history)


def is_title_request(request: ModelRequest) -> bool:
    return not request.tools and any(asks_for_title(item.text) for item in request.history[:2])


def agent_key(request: ModelRequest) -> int:
    """Sub-agents differ in the task that opens their history. 0 if the request doesn't show it."""
    key = 0
    for item in () if request.continues else request.history:
        if item.role == "user":
            key = short_hash(item.text, key)
        elif item.role != "system":
            break
    return key


def goes_on(run: Run, history: list[Item], first_new: int) -> bool:
    """Whether the run has seen the result before this step, whatever became of the opening."""
    earlier = (at for at in range(first_new - 1, -1, -1) if history[at].role == "result")
    return (at := next(earlier, None)) is not None and _mark(history, at, "") in run.seen_steps


def item_before(history: list[Item], index: int, *, skip: tuple[str, ...]) -> Item | None:
    for at in range(index - 1, -1, -1):
        if history[at].role not in skip:
            return history[at]
    return None


def reply_mark(text: str, calls: list[RawCall], before: str) -> tuple[str, bool]:
    """What a reply is known by when it comes back, and whether no other reply can share that."""
    if calls and is_unique(calls[0].id):
        return digest("call", calls[0].id), True
    return _text_mark(text, calls, before), False


def item_marks(item_ids: list[str]) -> list[str]:
    return [digest("item", item_id) for item_id in item_ids if is_unique(item_id)]


def _text_mark(text: str, calls: list[RawCall], before: str) -> str:
    return digest("turn", text.strip(), before, *(call.name for call in calls))


def reply_traits(history: list[Item], calls: list[RawCall]) -> list[int]:
    """What tells apart replies that share a mark: the task, the lead-up and the arguments.

    They only break ties, since a client may have trimmed or rewritten any of them.
    """
    opening = _opening(history)
    lead_up = [item.text for item in history[-_LEAD_UP:] if item.role in ("user", "result")]
    return [
        _number(opening[:4000], opening[-4000:]),
        _number(*(text[:2000] + text[-2000:] for text in lead_up)),
        _number(
            *(parse_call(call).fingerprint for call in calls[:8] if len(call.arguments) < 16_384)
        ),
    ]


def newest_traits(history: list[Item]) -> list[int]:
    """`reply_traits` of the model's latest turn in a history."""
    end = len(history)
    while end and history[end - 1].role not in ("assistant", "call"):
        end -= 1
    start = end
    while start and history[start - 1].role in ("assistant", "call"):
        start -= 1
    return reply_traits(history[:start], [item.call for item in history[start:end] if item.call])


def is_midway(history: list[Item]) -> bool:
    """A job may open with examples of earlier turns, but not with a tool's result."""
    return bool(history) and history[-1].role == "result"


def last_message(history: list[Item], end: int | None = None) -> str:
    earlier = (history[at] for at in range((len(history) if end is None else end) - 1, -1, -1))
    return next((item.text for item in earlier if item.role in ("user", "result")), "")


def carried_replies(history: list[Item], most: int, *, renamed: bool = False) -> list[str]:
    """The marks of the model's latest turns in a history, newest first.

    Some clients make up an id for a call that came without one. With `renamed`, each turn also
    has the mark that it would have without ids.
    """
    marks: list[str] = []
    end = len(history)
    while end and len(marks) < most:
        start = end
        while start and history[start - 1].role in ("assistant", "call"):
            start -= 1
        if start == end:
            end -= 1
            call = history[end].call
            if call and not call.name and is_unique(call.id):  # only its result is left
                marks.append(digest("call", call.id))
            continue
        turn = history[start:end]
        calls = [item.call for item in turn if item.call]
        text = "".join(item.text for item in turn)
        before = last_message(history, start)
        mark, unique = reply_mark(text, calls, before)
        marks += [mark, _text_mark(text, calls, before)] if unique and renamed else [mark]
        end = start
    return marks


def _opening(history: list[Item]) -> str:
    for item in history:
        if item.role == "user":
            return item.text
    return ""


def _mark(history: list[Item], index: int, salt: str) -> int:
    item = history[index]
    call = item.call
    if call and is_unique(call.id):
        # Without the text, which clients trim in old results.
        return _number(call.id, str(history[max(0, index - MAX_NEW_STEPS) : index].count(item)))
    repeats, text = 0, item.text
    for other in history[max(0, index - _LOOKBACK) : index]:  # whatever their media, often dropped
        if other.text == text and other.call == call and other.role == item.role:
            repeats += 1
    if call:
        return _number(call.id, call.name, call.arguments, item.text, str(repeats), salt)
    return _number(item.text, str(repeats), salt)


def _came_again(call: RawCall | None, released: ReleasedCall | None) -> bool:
    """With a trimmed history and ids that repeat, only having released the call anew shows it."""
    if call is None or released is None or released.counted:
        return False
    return parse_call(call).fingerprint == released.fingerprint


def _number(*parts: str) -> int:
    return int(digest(*parts)[:12], 16)
