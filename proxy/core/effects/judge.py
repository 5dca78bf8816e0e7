"""The order in which evidence is heard. The first that speaks wins."""

from proxy.config.rules import Tools
from proxy.core.calls import ToolUse
from proxy.core.effects.general import judge_arguments
from proxy.core.effects.http import judge_request
from proxy.core.effects.known_tools import judge_known
from proxy.core.effects.names import judge_name
from proxy.core.effects.verdict import Judged, read, write
from proxy.core.globs import first_match


def effect_of(use: ToolUse, tools: Tools) -> Judged:
    return (
        _by_policy(use, tools)
        or _by_declaration(use)
        or judge_arguments(use)
        or judge_known(use)
        or judge_name(use.name, use.description)
    )


def _by_policy(use: ToolUse, tools: Tools) -> Judged | None:
    names = use.names
    if pattern := first_match(tools.write, names):
        return write(f"the policy's tools.write has {pattern}")
    if pattern := first_match(tools.read, names):
        return read(f"the policy's tools.read has {pattern}")
    if pattern := first_match(tools.final, names):
        return read(f"the policy's tools.final has {pattern}")
    return None


def _by_declaration(use: ToolUse) -> Judged | None:
    if use.opaque:
        return write("the call could not be read")
    if use.contract_effect:
        return Judged(use.contract_effect, "the upstream's contract says so")
    if use.method:
        return judge_request(use.method, use.name, use.arguments)
    if use.read_only_hint is None:
        return None
    return (
        read("its readOnlyHint is true") if use.read_only_hint else write("readOnlyHint is false")
    )
