"""What agents put around a tool's result and around their user's words."""

import re

from proxy.core.result_data import parse_document

_REMINDER, _REMINDER_END = "<system-reminder>", "</system-reminder>"
_CODEX_HEADER = re.compile(
    r"(?:Chunk ID: \w+\n)?(Exit code: -?\d+\n)?Wall time:? .*\n(Process .*\n)?"
    r"(?:(?:Original token count|Total output lines): \d+\n)?Output:\n?"
)
_MAX_ENVELOPE = 65_536
_CANCELLED = re.compile(
    r"(?:<tool_use_error>|error: )?(?:sibling tool call|cancell?ed: parallel tool call"
    r"|the user doesn't want to|\[request interrupted by user|aborted by user)",
    re.IGNORECASE,
)
_NOT_RUN = re.compile(
    r"\b(?:cancell?ed|skipped|aborted|not (?:run|executed))\b.{0,40}"
    r"\b(?:sibling|parallel|previous|earlier|another|by (?:the )?user)\b"
    r"|^\W*(?:error: )?tool (?:call|execution) (?:was )?(?:cancell?ed|skipped|aborted)",
    re.IGNORECASE,
)

_OPENING_TAG = re.compile(r"\s*(?:# AGENTS\.md[^<]{0,1000})?<([\w-]{4,40})>")
_TASK_TAG = re.compile(
    r"task|feedback|user_?(?:query|request|message)|(?:pr|issue)_description", re.IGNORECASE
)
_TITLE_REQUEST = re.compile(
    r"title generator|title for (?:this|the(?: following)?) (?:conversation|session|chat)"
    r"|new conversation topic|title[^.\n]{0,80} this (?:coding )?session"
)
# Aider's examples of its edit format end with this.
END_OF_EXAMPLES = "I switched to a new code base."
_FROM_HARNESS = re.compile(
    # Aider
    r"I have \*?added these files|I am not sharing any files|Here are (?:summaries of some|some RE)"
    r"|Don't try and edit any existing code|I switched to a new code base|I committed the changes"
    r"|I (?:added these files to the chat|updated the files\.|ran this command:|didn't see any pro)"
    r"|# \d+ SEARCH/REPLACE blocks? failed|# Fix any errors below"
    # Claude Code
    r"|Caveat: The messages below|\[Request interrupted|Stop hook feedback|(?:quota|Warmup)$"
    r"|This session is being continued|Base directory for this skill"
    # Gemini CLI, OpenCode, OpenHands, Cline, mini-swe-agent, ReAct agents
    r"|This is the (?:Gemini CLI|Qwen Code)|System: |Continue if you have next steps"
    r"|Please continue (?:working )?on |\[ERROR\] |<returncode>|Please always provide EXACTLY"
    r"|(?i:observation|execution result of \[\w+\]):"
)


def unwrap_result(text: str) -> str:
    """The tool's own words, after any line with a shell's exit code."""
    text = _without_reminders(text)
    if text.startswith('{"output":') and len(text) <= _MAX_ENVELOPE:
        text = _unwrap_json(text)
    if header := _CODEX_HEADER.match(text):
        return f"{header[1] or header[2] or ''}{text[header.end() :]}"
    return text


def was_cancelled(text: str, failed: bool) -> bool:
    """The agent or its user gave up the call, so its result says nothing about the tool."""
    is_short = failed and len(text) <= 200
    return bool(_CANCELLED.match(text) or (is_short and _NOT_RUN.search(text)))


def users_words(text: str) -> str:
    """What a person wrote of a user message. Empty if the agent's harness wrote all of it."""
    text, start = _without_reminders(text), 0
    if text.lstrip().startswith("<returncode>"):
        return ""
    while (tag := _OPENING_TAG.match(text, start)) and (
        end := text.find(f"</{tag[1]}>", tag.end())
    ) >= 0:
        if _TASK_TAG.fullmatch(tag[1]):
            return text[tag.end() : end].strip()
        if len(tag[1]) < 8:  # such as HTML that the user has pasted
            break
        start = end + len(tag[1]) + 3
    text = text[start:].strip()
    return "" if _FROM_HARNESS.match(text) else text


def asks_for_title(text: str) -> bool:
    start = text[:400]
    return ("title" in start or "topic" in start) and _TITLE_REQUEST.search(start) is not None


def _without_reminders(text: str) -> str:
    if _REMINDER not in text:
        return text
    first, *others = text.split(_REMINDER)
    kept = (part.partition(_REMINDER_END)[2] if _REMINDER_END in part else part for part in others)
    return "".join([first, *kept]).strip()


def _unwrap_json(text: str) -> str:
    match parse_document(text):
        case {"output": str(output), "metadata": {"exit_code": int(code)}}:
            return f"Exit code: {code}\n{output}"
    return text
