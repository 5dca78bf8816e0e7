"""Commands that make and check a policy file."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from proxy.cli.common import DEFAULT_POLICY, fail, printable

_MAX_LISTED = 50
_PACKAGE = Path(__file__).resolve().parent.parent


class Preset(StrEnum):
    chat = "chat"
    coding = "coding"
    batch = "batch"


def preset_path(name: str) -> Path:
    """A wheel has the presets inside the package, and a checkout has them beside it."""
    if name not in Preset.__members__:
        fail(f"There is no preset named {name!r}. Choose from: {', '.join(Preset)}.")
    home = _PACKAGE if (_PACKAGE / "policies").is_dir() else _PACKAGE.parent
    return home / "policies" / f"{name}.yaml"


def init(
    file: Annotated[Path, typer.Argument(help="Where to write it.")] = DEFAULT_POLICY,
    preset: Annotated[Preset, typer.Option(help="The kind of agent.")] = Preset.coding,
) -> None:
    """Write a policy file to start from."""
    text = preset_path(preset).read_bytes()
    try:
        with file.open("xb") as target:
            target.write(text)
    except FileExistsError:
        fail(f"{file} already exists, and was left as it is. Name another file.")
    except OSError as error:
        fail(f"{file}: can't be written: {error.strerror}")
    print(printable(f"Wrote {file} from the {preset} preset."))


def check(
    file: Annotated[
        Path, typer.Argument(envvar="MAYDAY_POLICY", help="The policy file.")
    ] = DEFAULT_POLICY,
    no_secrets: Annotated[
        bool, typer.Option("--no-secrets", help="Let variables and secrets' files be missing.")
    ] = False,
) -> None:
    """Check a policy file, and name the line and cause of each problem or warning."""
    from proxy.config.errors import PolicyError
    from proxy.config.loader import read_policy
    from proxy.config.unmatchable import unmatchable_rules

    try:
        loaded = read_policy(file, needs_secrets=not no_secrets)
    except PolicyError as error:
        fail(str(error))
    policy, unset = loaded.policy, loaded.unset_rules
    warnings = [one._replace(cause=f"not checked: {one.cause}") for one in unset] or [
        loaded.issue(path, f"can never match: {cause}") for path, cause in unmatchable_rules(policy)
    ]
    for warning in sorted(warnings, key=lambda one: one.location):
        print(printable(f"warning: {warning}"), file=sys.stderr)
    print(printable(f"{file} is valid."))
    print(printable(f"upstreams: {', '.join(policy.upstreams) or 'none'}"))
    tenants = [*policy.tenants] or ["default"]
    more = f", and {len(tenants) - _MAX_LISTED:,} more" if len(tenants) > _MAX_LISTED else ""
    print(printable(f"tenants: {', '.join(tenants[:_MAX_LISTED])}{more}"))


def new_key(
    reviewer: Annotated[
        bool, typer.Option("--reviewer", help="Make a reviewer's token instead.")
    ] = False,
) -> None:
    """Print a new key for a tenant, and the line for the policy, which has only its hash."""
    import secrets

    from proxy.config.access_keys import hashed

    key = f"mayday_{secrets.token_hex(32)}"
    print(key)
    print(f'token: "{hashed(key)}"' if reviewer else f'keys: ["{hashed(key)}"]')


def schema() -> None:
    """Print the policy file's JSON Schema, for editors."""
    from proxy.config.schema import policy_schema

    print(json.dumps(policy_schema(), indent=2))
