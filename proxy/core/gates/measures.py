"""Numbers that tools report, such as coverage, remembered for the gates on later steps."""

import re

from proxy.config.base import string_list
from proxy.config.gates import Measure
from proxy.config.patterns import compile_re2
from proxy.config.rules import Rules
from proxy.core.call import Call
from proxy.core.effects.known_tools import command_argument, shell_command_of
from proxy.core.gates.commands import matching_command
from proxy.core.gates.state import MAX_MEASURES, GateState
from proxy.core.gates.values import number_in, values_at
from proxy.core.globs import first_match
from proxy.core.hashing import digest
from proxy.core.result_data import parse_documents

MAX_SEARCHED = 262_144  # characters from the end of a result, where totals stand

_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def record_measures(state: GateState, call: Call, text: str, rules: Rules) -> None:
    for rule in rules.require_approval:
        measure = rule.measure
        if measure is None or not _is_source(measure, call):
            continue
        if (number := _extract_number(measure, text)) is not None:
            state.measured.pop(_key(measure), None)
            state.measured[_key(measure)] = number
            if len(state.measured) > MAX_MEASURES:
                del state.measured[next(iter(state.measured))]


def measure_violation(state: GateState, measure: Measure) -> str | None:
    """Why the gate is closed, or None where it is open."""
    number = state.measured.get(_key(measure))
    if number is None:
        return f"{measure.name} has not been measured" if measure.required else None
    if measure.below is not None and number < measure.below:
        return f"{measure.name} is {number:g}, under {measure.below:g}"
    if measure.above is not None and number > measure.above:
        return f"{measure.name} is {number:g}, over {measure.above:g}"
    return None


def _is_source(measure: Measure, call: Call) -> bool:
    if measure.tool and not first_match(string_list(measure.tool), call.names):
        return False
    if not measure.command:
        return True
    line = shell_command_of(call) or command_argument(call)
    return matching_command(string_list(measure.command), call, line) is not None


def _extract_number(measure: Measure, text: str) -> float | None:
    if measure.pattern:
        searched = _COLOUR.sub("", text[-MAX_SEARCHED:]).encode(errors="replace")
        matches = compile_re2(measure.pattern).finditer(searched)
        found = [(match.group(1) or b"").decode(errors="replace") for match in matches]
    else:
        documents = reversed(parse_documents(text))
        found = [value for one in documents for value in values_at(one, measure.field or "")]
    for value in reversed(found):
        number = number_in(_normalize_number(value) if isinstance(value, str) else value)
        if number is not None and number.adjusted() < 300:
            return float(number)
    return None


def _normalize_number(text: str) -> str:
    """`1,250` is grouped; `79,5%` has a decimal comma."""
    return re.sub(r",(?=\d{3}\b)", "", text).replace(",", ".").rstrip("% ")


def _key(measure: Measure) -> str:
    return digest(repr((measure.pattern, measure.field, measure.tool, measure.command)))
