"""Triggers on text: the user's messages, a tool's result, and a final answer."""

import re

from proxy.config.patterns import compile_re2
from proxy.config.rules import Rules
from proxy.core.findings import Evidence
from proxy.core.hashing import short_hash
from proxy.core.json import children
from proxy.core.redaction import excerpt, redact
from proxy.core.result_data import parse_document
from proxy.core.triggers.minhash import minhash, similarity
from proxy.core.triggers.state import ToolResult, TriggerMatch, TriggerState
from proxy.core.triggers.wrappers import users_words

MAX_MESSAGES = 3
MAX_QUESTION = 500  # anything longer is a document or a program's output
MIN_SIMILARITY = 0.8
_CONTEXT = 1500  # read around a match, so that a secret beside it is recognised whole

_CORRECTION_START = re.compile(
    r"(?:no+|nope)\W+(?:i (?:said|asked|meant)"
    r"|that(?!'s (?:all|it|fine|ok)| is all| will|'ll| should)|it's(?! fine| ok)|you"
    r"|not\b(?! now| today| really| at))"
    r"|(?:wrong|incorrect|not (?:that|what)|i (?:said|meant|asked))\b"
)
_CORRECTION = (
    re.compile(  # one non-word character first, which makes the search several times faster
        r"\W(?:(?:that|this|it)(?:'?s| is| was) (?:still |just |all )?"
        r"(?:wrong|incorrect|not (?:what|right|correct|it\b|the one))"
        r"|th(?:at|is) (?:isn't|wasn't) (?:what|right|correct|it\b)|not what i\b"
        r"|i (?:(?:already|just) (?:told|said|asked|gave)|told you\b)"
        r"|i (?:didn't|did not|never) (?:ask|say)|still (?:wrong|incorrect)"
        r"|you(?:'re| are| keep)? (?:wrong|not listening|misunderst|ignor|got (?:it|that) wrong)"
        r"|you (?:didn't|did not|haven't) (?:answer|listen|understand|read))"
    )
)
_AGREEMENT = re.compile(r"(?:yes|yeah|yep|ok|okay|sure|thanks|thank you|no,? thank)\b")
_QUESTION = re.compile(
    r"[?\uff1f]|^(?:wh(?:at|ere|en|y|o|ich)|how|can|could|is|are|do|does|i (?:want|need))\b"
    r"|^please (?!continue|proceed|go )"
)
_NUMBER = re.compile(r"\d\d*")  # unlike `\d+`, it lets the search skip to a digit


def record_user_message(state: TriggerState, text: str, rules: Rules, media: int) -> bool:
    """Record a user's message, and say whether it was a correction or a question asked again."""
    content = users_words(text)
    if not (content or media):
        return False
    start = content[:MAX_QUESTION].lower().replace("\u2019", "'")
    # The same words about another order number, or picture, are another question.
    message = short_hash(" ".join(_NUMBER.findall(start)), media).to_bytes(4) + minhash(start)
    again = any(
        old[:4] == message[:4] and similarity(old[4:], message[4:]) >= MIN_SIMILARITY
        for old in state.user_messages
    )
    if not again:
        state.step_codes = []  # looking something up again for a new request is no loop
        state.has_job = False
    state.failed_tests, state.open_tasks, state.was_sent_back = "", [], False
    corrects = state.user_spoke and (
        _CORRECTION_START.match(start[:200]) is not None
        or _CORRECTION.search(f" {start[:200]}") is not None
        or _matching(rules.triggers.user_frustration.patterns, start) is not None
    )
    repeats = again and len(content) <= MAX_QUESTION and _is_question(start)
    state.user_messages = [*state.user_messages[1 - MAX_MESSAGES :], message]
    state.user_spoke = True
    state.corrections += corrects
    state.repeats += repeats
    return corrects or repeats


def user_frustration(state: TriggerState, text: str, rules: Rules) -> TriggerMatch | None:
    setting = rules.triggers.user_frustration
    if state.corrections >= setting.corrections:
        reason = f"the user corrected the agent {_times(state.corrections)}"
    elif state.repeats >= setting.repeats:
        reason = f"the user had to repeat a question {_times(state.repeats)}"
    else:
        return None
    return TriggerMatch("user", reason, (Evidence("user_message", excerpt(text, 200)),))


def injection(state: TriggerState, result: ToolResult, rules: Rules) -> TriggerMatch | None:
    patterns = rules.triggers.injection.patterns
    if not patterns or (found := _quote(patterns, result.text)) is None:
        return None
    tool = state.steps[-1].tool
    reason = f"a result of {tool} looks like an injection"
    return TriggerMatch(tool, reason, (Evidence("policy", found, result.ref),))


def answer_wording(text: str, rules: Rules) -> TriggerMatch | None:
    patterns = rules.triggers.answer_wording.patterns
    if not patterns or (found := _quote(patterns, text)) is None:
        return None
    reason = "the final answer has wording that the policy watches for"
    return TriggerMatch("answer", reason, (Evidence("policy", found),))


def _is_question(text: str) -> bool:
    substantial = len(text.split()) >= 3 or (not text.isascii() and len(text) >= 6)
    template = "```" in text  # a harness's reminder of its format, sent as the user
    return (
        substantial and not template and bool(_QUESTION.search(text)) and not _AGREEMENT.match(text)
    )


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def _matching(patterns: list[str], text: str) -> tuple[str, str] | None:
    """The first pattern that matches anywhere, and the text around the match."""
    data = text.encode(errors="replace") if patterns else b""
    for pattern in patterns:
        if match := compile_re2(pattern, ignore_case=True).search(data):
            around = data[max(0, match.start() - _CONTEXT) : match.start() + _CONTEXT]
            return pattern, around.decode(errors="ignore")
    return None


def _quote(patterns: list[str], text: str) -> str | None:
    found = _matching(patterns, text)
    if found is None and "\\" in text:
        found = _matching(patterns, _strings_in(text))
    if found is None:
        return None
    pattern, around = found
    safe = redact(around).encode()
    match = compile_re2(pattern, ignore_case=True).search(safe)
    display = safe[match.start() :].decode(errors="ignore") if match else ""
    return f"/{excerpt(pattern, 80)}/ matches: {excerpt(display, 160) or '[redacted]'}"


def _strings_in(text: str) -> str:
    """What a model reads in JSON, where an escape can hide a phrase from a pattern."""
    nodes = [parse_document(text)]
    for node in nodes:
        nodes += [*node, *node.values()] if isinstance(node, dict) else children(node)
    return "\n".join(node for node in nodes if isinstance(node, str))
