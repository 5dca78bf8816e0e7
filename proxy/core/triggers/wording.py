"""Triggers on what is said: by the user, in a tool's result, and in a final answer."""

import re

from proxy.config.rules import Rules
from proxy.config.triggers import compiled
from proxy.core.findings import Evidence
from proxy.core.redaction import excerpt, redact
from proxy.core.result_data import document_in
from proxy.core.triggers.sketches import overlap, short_hash, sketch
from proxy.core.triggers.watch import Hit, Result, Watch

MESSAGES_KEPT = 3
LONGEST_QUESTION = 500  # anything longer is a document or a program's output
SAME_QUESTION = 0.8
_CONTEXT = 1500  # read around a match, so that a secret beside it is recognised whole

_OPENS_A_CORRECTION = re.compile(
    r"(?:no+|nope)\W+(?:i (?:said|asked|meant)"
    r"|that(?!'s (?:all|it|fine|ok)| is all| will|'ll| should)|it's(?! fine| ok)|you"
    r"|not\b(?! now| today| really| at))"
    r"|(?:wrong|incorrect|not (?:that|what)|i (?:said|meant|asked))\b"
)
_CORRECTS = re.compile(  # one non-word character first, which makes the search several times faster
    r"\W(?:(?:that|this|it)(?:'?s| is| was) (?:still |just |all )?"
    r"(?:wrong|incorrect|not (?:what|right|correct|it\b|the one))"
    r"|th(?:at|is) (?:isn't|wasn't) (?:what|right|correct|it\b)|not what i\b"
    r"|i (?:(?:already|just) (?:told|said|asked|gave)|told you\b)"
    r"|i (?:didn't|did not|never) (?:ask|say)|still (?:wrong|incorrect)"
    r"|you(?:'re| are| keep)? (?:wrong|not listening|misunderst|ignor|got (?:it|that) wrong)"
    r"|you (?:didn't|did not|haven't) (?:answer|listen|understand|read))"
)
_ASSENTS = re.compile(r"(?:yes|yeah|yep|ok|okay|sure|thanks|thank you|no,? thank)\b")
_ASKS = re.compile(
    r"[?\uff1f]|^(?:wh(?:at|ere|en|y|o|ich)|how|can|could|is|are|do|does|i (?:want|need))\b"
    r"|^please (?!continue|proceed|go )"
)
_CLIENT_NOTE = re.compile(r"<system-reminder>.*?(?:</system-reminder>|$)", re.DOTALL)
_NUMBER = re.compile(r"\d\d*")  # unlike `\d+`, it lets the search skip to a digit


def hear(watch: Watch, text: str, rules: Rules, media: int) -> bool:
    """Record a user's message, and say whether it was a correction or a question asked again."""
    said = _CLIENT_NOTE.sub("", text[:20_000]).strip()
    if not (said or media):
        return False
    start = said[:LONGEST_QUESTION].lower().replace("\u2019", "'")
    # The same words about another order number, or picture, are another question.
    message = short_hash(" ".join(_NUMBER.findall(start)), media).to_bytes(4) + sketch(start)
    again = any(
        old[:4] == message[:4] and overlap(old[4:], message[4:]) >= SAME_QUESTION
        for old in watch.said
    )
    if not again:
        watch.marks = []  # looking something up again for a new request is no loop
    corrects = watch.user_spoke and (
        _OPENS_A_CORRECTION.match(start[:200]) is not None
        or _CORRECTS.search(f" {start[:200]}") is not None
        or _matching(rules.triggers.user_frustration.patterns, start) is not None
    )
    repeats = again and len(said) <= LONGEST_QUESTION and _is_question(start)
    watch.said = [*watch.said[1 - MESSAGES_KEPT :], message]
    watch.user_spoke = True
    watch.corrections += corrects
    watch.repeats += repeats
    return corrects or repeats


def user_frustration(watch: Watch, text: str, rules: Rules) -> Hit | None:
    setting = rules.triggers.user_frustration
    if watch.corrections >= setting.corrections:
        reason = f"the user corrected the agent {_times(watch.corrections)}"
    elif watch.repeats >= setting.repeats:
        reason = f"the user had to repeat a question {_times(watch.repeats)}"
    else:
        return None
    return Hit("user", reason, (Evidence("user_message", excerpt(text, 200)),))


def injection(watch: Watch, result: Result, rules: Rules, now: float) -> Hit | None:
    patterns = rules.triggers.injection.patterns
    if not patterns or (found := _quote(patterns, result.text)) is None:
        return None
    tool = watch.steps[-1].tool
    reason = f"a result of {tool} looks like an injection"
    return Hit(tool, reason, (Evidence("policy", found, result.ref),))


def answer_wording(text: str, rules: Rules) -> Hit | None:
    patterns = rules.triggers.answer_wording.patterns
    if not patterns or (found := _quote(patterns, text)) is None:
        return None
    reason = "the final answer has wording that the policy watches for"
    return Hit("answer", reason, (Evidence("policy", found),))


def _is_question(text: str) -> bool:
    substantial = len(text.split()) >= 3 or (not text.isascii() and len(text) >= 6)
    template = "```" in text  # a harness's reminder of its format, sent as the user
    return substantial and not template and bool(_ASKS.search(text)) and not _ASSENTS.match(text)


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def _matching(patterns: list[str], text: str) -> tuple[str, str] | None:
    """The first pattern that matches anywhere, and the text around the match."""
    data = text.encode(errors="replace") if patterns else b""
    for pattern in patterns:
        if match := compiled(pattern).search(data):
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
    match = compiled(pattern).search(safe)
    shown = safe[match.start() :].decode(errors="ignore") if match else ""
    return f"/{excerpt(pattern, 80)}/ matches: {excerpt(shown, 160) or '[redacted]'}"


def _strings_in(text: str) -> str:
    """What a model reads in JSON, where an escape can hide a phrase from a pattern."""
    nodes = [document_in(text)]
    for node in nodes:
        if isinstance(node, dict):
            nodes += [*node, *node.values()]
        elif isinstance(node, list):
            nodes += node
    return "\n".join(node for node in nodes if isinstance(node, str))
