"""The `--preset` option of the commands that run a policy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from proxy.cli.common import load
from proxy.cli.policy import Preset, preset_path

if TYPE_CHECKING:
    from proxy.config.policy import Policy

PresetOption = Annotated[
    Preset | None, typer.Option(help="Rules to start from. A policy file's go over them.")
]


def with_preset(policy: Policy, preset: str | None) -> Policy:
    return policy.over(load(preset_path(preset)).defaults) if preset else policy
