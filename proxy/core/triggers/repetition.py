"""The trigger for a model that says the same thing over and over."""

from proxy.config.rules import Rules
from proxy.core.conversation import ModelReply
from proxy.core.findings import Evidence
from proxy.core.hashing import short_hash
from proxy.core.redaction import excerpt
from proxy.core.triggers.sameness import stable_text
from proxy.core.triggers.state import TriggerMatch, TriggerState
from proxy.core.triggers.waiting import says_to_wait

MIN_REPEATED = 4000  # characters; less is as likely a table or test data
_MIN_WORDS = 3  # fewer are padding or data. Some scripts have no spaces, and go by length
_MAX_PASSAGE = 4000
_PROBE = 1000  # the end of a text, whose last earlier copy shows the passage's length
_MAX_PROBES = 16


def turn_hash(text: str) -> int:
    return short_hash(stable_text(text).strip()) or 1


def record_turn(state: TriggerState, said: str | None, answer: str, rules: Rules) -> bool:
    """A turn with no call, and the message that answered it. False if the turn can't count.

    `said` is None where the provider holds the history.
    """
    if said is None and not state.last_reply:
        return False
    if said and (said.endswith(rules.paused.message) or says_to_wait(said)):
        return False
    turn = short_hash(stable_text(answer), state.last_reply if said is None else turn_hash(said))
    state.turns = [*state.turns[1 - 2 * rules.triggers.repetition.count :], turn]
    return True


def repetition(state: TriggerState, said: str | ModelReply, rules: Rules) -> TriggerMatch | None:
    """Checks the turn that was recorded last, or else the inside of a reply."""
    if isinstance(said, ModelReply):
        passage = repeated_passage(said, rules)
        if passage is None:
            return None
        reason = "the model repeated one passage over and over in its reply"
        return TriggerMatch("model", reason, (Evidence("trace", excerpt(passage, 160) or "blank"),))
    repeats = state.turns.count(state.turns[-1])
    if repeats < rules.triggers.repetition.count:
        return None
    reason = f"the model gave the same reply {repeats} times, with no tool call"
    quoted = excerpt(said, 160)
    return TriggerMatch("model", reason, (Evidence("trace", quoted),) if quoted else ())


def repeated_passage(reply: ModelReply, rules: Rules) -> str | None:
    copies = rules.triggers.repetition.passages
    for text in (reply.text, reply.other_text):
        step = max(MIN_REPEATED // 2, len(text) // _MAX_PROBES)
        for end in range(len(text), MIN_REPEATED - 1, -step):
            start = end - _PROBE
            earlier = text.rfind(text[start:end], max(0, start - _MAX_PASSAGE), end - 1)
            length = start - earlier
            first = end - max(MIN_REPEATED, copies * length)
            if min(earlier, first) < 0 or text[first : end - length] != text[first + length : end]:
                continue
            # Twice over, since it may begin in the middle of a word.
            passage = text[end - 2 * length : end]
            if len(set(passage.split()[1:-1])) >= _MIN_WORDS or (
                length > 8 and not passage.isascii()
            ):
                return passage
    return None
