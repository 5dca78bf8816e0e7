"""Tool calls that a model wrote into its text. Some agents look for them there, and run them."""

import re

# The chat templates' markers, each with the start of a call after it. A mere mention has none.
_MARKERS = (
    r"<(?:\w+:)?(?:tool_?calls?|function_?calls?|tool_use|use_mcp_tool)>\s*+\w*+\s*+[\[{<(`]",
    r"<(?:\w+:)?invoke\s+name=",
    r"<function=[\w.-]{1,200}>",
    r"\[TOOL_(?:CALLS|REQUEST)\]\s*+\w*+[\[{]",
    r"<\|python_tag\|>\S",
    r"<.tool.calls?.(?:section.)?begin.>",
    r"\bto=functions\.\w",
    r"^```tool_(?:code|call)\b",
    # Or the whole text is a call's JSON.
    r'\A\s*+(?:```\w*+)?[\s\[]*+\{\s*+"(?:name|tool|function)"\s*+:\s*+"[^"]{1,200}"\s*+,'
    r'\s*+"(?:arguments|parameters|args|input)"\s*+:',
)
_CALL_IN_TEXT = re.compile("|".join(_MARKERS), re.MULTILINE)


def has_call_in_text(text: str) -> bool:
    return _CALL_IN_TEXT.search(text) is not None
