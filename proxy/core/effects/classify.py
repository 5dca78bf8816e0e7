"""Classify a call as a read or a write. The first source with an answer wins."""

from proxy.config.rules import Tools
from proxy.core.calls import ToolUse
from proxy.core.effects.arguments import classify_arguments
from proxy.core.effects.classification import Classification, read, write
from proxy.core.effects.http import classify_request
from proxy.core.effects.known_tools import classify_known_tool
from proxy.core.effects.names import classify_name
from proxy.core.globs import first_match


def effect_of(use: ToolUse, tools: Tools) -> Classification:
    return (
        _by_policy(use, tools)
        or _by_declaration(use)
        or classify_arguments(use)
        or classify_known_tool(use)
        or classify_name(use.name, use.description)
    )


def _by_policy(use: ToolUse, tools: Tools) -> Classification | None:
    names = use.names
    if pattern := first_match(tools.write, names):
        return write(f"the policy's tools.write has {pattern}")
    if pattern := first_match(tools.read, names):
        return read(f"the policy's tools.read has {pattern}")
    if pattern := first_match(tools.final, names):
        return read(f"the policy's tools.final has {pattern}")
    return None


def _by_declaration(use: ToolUse) -> Classification | None:
    if use.opaque:
        return write("the call could not be read")
    if use.contract_effect:
        return Classification(use.contract_effect, "the upstream's contract says so")
    if use.method:
        return classify_request(use.method, use.name, use.arguments)
    if use.read_only_hint is None:
        return None
    return (
        read("its readOnlyHint is true") if use.read_only_hint else write("readOnlyHint is false")
    )
