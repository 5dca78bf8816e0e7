"""`mayday tools`: which tools a policy takes for reads, and why."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from proxy.cli.common import JsonOption, PolicyOption, fail, load, print_records, read_json_lines
from proxy.core.call import Call

if TYPE_CHECKING:
    from proxy.core.call import Call

ToolsFile = Annotated[
    Path, typer.Argument(help="JSON Lines: name, description and, optionally, arguments.")
]


def tools(file: ToolsFile, policy: PolicyOption = None, as_json: JsonOption = False) -> None:
    """Say whether each tool is a read or a write, and why."""
    from proxy.core.effects import effect_of

    rules = load(policy).rules_for("default")
    verdicts = []
    for number, line in read_json_lines(file):
        call = _parse_tool(line, f"{file}:{number}")
        judged = effect_of(call, rules.tools)
        verdicts.append({"name": call.name, "effect": judged.effect, "why": judged.why})
    print_records(verdicts, ["name", "effect", "why"], as_json)


def _parse_tool(line: dict[str, Any], where: str) -> "Call":
    from proxy.core.call import Call
    from proxy.core.effects.names import bare_name
    from proxy.core.errors import BadInput
    from proxy.core.json import parse_exact

    name, description = line.get("name"), line.get("description") or ""
    if not isinstance(name, str) or not name.strip():
        fail(f'{where}: "name" must be the name of a tool.')
    if not isinstance(description, str):
        fail(f'{where}: "description" must be text.')
    arguments, opaque = line.get("arguments") or {}, False
    if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
        try:
            arguments = parse_exact(arguments)
        except BadInput:
            opaque = True
    parts = name.split(" ", 2)
    is_http = len(parts) == 3 and parts[1].isupper() and parts[2].startswith("/")
    return Call(
        name,
        arguments,
        fingerprint="",
        aliases=(bare_name(name),),
        method=parts[1] if is_http else None,
        description=description,
        opaque=opaque,
    )
