"""Classify a call as a read or a write. The first source with an answer wins."""

from proxy.config.rules import Tools
from proxy.core.call import Call
from proxy.core.effects.arguments import classify_arguments
from proxy.core.effects.classification import Classification, read, write
from proxy.core.effects.http import classify_content, classify_request
from proxy.core.effects.known_tools import classify_known_tool
from proxy.core.effects.names import UNKNOWN, classify_name
from proxy.core.globs import first_match


def effect_of(call: Call, tools: Tools) -> Classification:
    return (
        _by_policy(call, tools)
        or _by_declared_name(call)
        or _by_declaration(call)
        or _by_tool(call)
    )


def _by_tool(call: Call) -> Classification:
    return (
        classify_arguments(call)
        or classify_known_tool(call)
        or classify_name(call.name, call.description)
    )


def _by_policy(call: Call, tools: Tools) -> Classification | None:
    names = call.trusted_names
    if pattern := first_match(tools.write, call.names):
        return write(f"the policy's tools.write has {pattern}")
    if pattern := first_match(tools.read, names):
        return read(f"the policy's tools.read has {pattern}")
    if pattern := first_match(tools.final, names):
        return read(f"the policy's tools.final has {pattern}")
    return None


def _by_declared_name(call: Call) -> Classification | None:
    """It can make any request a write. It makes a read only of a POST that shows nothing else."""
    if not (call.declared_name and call.method) or call.opaque:
        return None
    found = _by_tool(Call(call.declared_name, call.arguments, call.fingerprint))
    if not found.is_read:
        return None if found == UNKNOWN else found
    says_more = call.contract_effect or classify_content(call.method, call.name, call.arguments)
    return found if call.method == "POST" and not says_more else None


def _by_declaration(call: Call) -> Classification | None:
    if call.opaque:
        return write("the call could not be read")
    if call.contract_effect:
        return Classification(call.contract_effect, "the upstream's contract says so")
    if call.method:
        return classify_request(call.method, call.name, call.arguments)
    if call.read_only_hint is None:
        return None
    return (
        read("its readOnlyHint is true") if call.read_only_hint else write("readOnlyHint is false")
    )
