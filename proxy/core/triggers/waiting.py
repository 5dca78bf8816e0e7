"""Tells waiting on a running job from going in circles."""

import re

from proxy.config.rules import Rules
from proxy.core.globs import first_match
from proxy.core.triggers.error_detection import (
    EDGE,
    MAX_SHORT_RESULT,
    head_and_tail,
    mentions_trouble,
)
from proxy.core.triggers.state import ToolResult, TriggerState

_PENDING = (
    r"(?:(?<!not )running|pending|queued|in[ _-]progress|processing|waiting|starting|started"
    r"|building|deploying|provisioning|creating|working(?! tree| dir| copy)|scheduled"
    r"|not (?:yet|ready|done|finished)|input_required)\b"
)
_PENDING_WORD = re.compile(rf"\b{_PENDING}")
_PENDING_STATUS = re.compile(
    rf"(?:status|state|phase|resulttype|still)\W{{1,6}}{_PENDING}"
    r"|\"(?:done|ready|finished|completed?)\": ?false|^process running"
)
_PENDING_ROW = re.compile(
    r"(?:^|\t|  )(?:pending|queued|in_progress|containercreating)(?:\t|  )", re.M
)
_POLLS = re.compile(
    r"poll|wait|sleep|(?:job|task|build|run|command)\w?status|(?:bash|task|terminal)\w?output|tasks/"
)
_WAITS = re.compile(
    r"\b(?:[sS]leep|wait|watch)[ (]|--(?:watch|wait)\b|\btail -[fF]|/tasks/\w+\.output"
    r"|(?:^|[;&|] ?)(?:pgrep|ps|jobs|squeue|qstat|kill -0|tmux capture-pane)\b"
)
_LOG = re.compile(r"\.(?:log|out|output)\b")
_STARTS_JOB = re.compile(r"(?<![&>|])&(?![&>\w])")


def starts_job(result: ToolResult, command: str) -> bool:
    in_background = "&" in command and _STARTS_JOB.search(command[:EDGE]) is not None
    return in_background or result.text.startswith(("Command running in", "Process running"))


def says_to_wait(text: str) -> bool:
    return _WAITS.search(text[-EDGE:]) is not None


def is_waiting(state: TriggerState, result: ToolResult, command: str | None, rules: Rules) -> bool:
    text = head_and_tail(result.text).lower()
    if command is not None and _PENDING_ROW.search(text) and not mentions_trouble(result.text):
        return True  # `gh pr checks` even exits with an error meanwhile
    if result.failed:
        return False
    target = (command or _path_of(result))[:EDGE]
    return bool(
        (len(text) <= MAX_SHORT_RESULT and _PENDING_WORD.search(text))
        or _PENDING_STATUS.search(text)
        or _POLLS.search(result.tool[:EDGE].lower())
        or _WAITS.search(target)
        or (state.has_job and _LOG.search(target))
        or first_match(rules.triggers.loop.polling, result.call.names)
    )


def _path_of(result: ToolResult) -> str:
    arguments = result.call.arguments
    if result.effect != "read" or not isinstance(arguments, dict):
        return ""
    return next((str(value) for key, value in arguments.items() if "path" in key.lower()), "")
