"""`mayday test`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from proxy.cli.common import DEFAULT_POLICY, PolicyOption, fail, printable

if TYPE_CHECKING:
    from proxy.config.errors import SourceLocation
    from proxy.config.loader import LoadedPolicy
    from proxy.config.policy import Policy
    from proxy.replay.cases import Case


def run_cases(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="YAML lists of cases.")],
    config: PolicyOption = None,
    enforce: Annotated[
        bool, typer.Option("--enforce", help="Judge as if nothing were in shadow mode.")
    ] = False,
) -> None:
    """Check that the policy allows and stops the calls that you expect. It needs no secrets."""
    import asyncio

    from proxy.config.errors import PolicyError
    from proxy.config.loader import read_list, read_policy
    from proxy.replay.cases import Case

    try:
        loaded = read_policy(config or DEFAULT_POLICY, needs_secrets=False)
        listed = {file: read_list(file, Case) for file in files}
    except PolicyError as error:
        fail(str(error))
    if unset := loaded.unset_rules:
        fail("\n".join(f"{one}, and cases are judged by this value" for one in unset))
    for file in (file for file, cases in listed.items() if not cases):
        fail(f"{file}: no cases; write a list such as `- {{tool: refund, expect: stopped}}`")
    if enforce:
        loaded = loaded._replace(policy=loaded.policy.enforcing())
    cases = [one for each in listed.values() for one in each]

    async def count_failures() -> int:
        return sum([not await _passes(loaded, case, location) for case, location in cases])

    failed = asyncio.run(count_failures())
    print(f"{len(cases) - failed} passed, {failed} failed.")
    raise typer.Exit(1 if failed else 0)


async def _passes(loaded: LoadedPolicy, case: Case, location: SourceLocation) -> bool:
    """If it doesn't, it says why."""
    from proxy.config.errors import Issue
    from proxy.core.errors import BadInput
    from proxy.replay.case_reasons import reasons_for
    from proxy.replay.cases import judge_case

    def report(what: str) -> None:
        print(printable(Issue(location, f"{case.name or case.tool or case.model}: {what}")))

    try:
        _check_names(loaded.policy, case)
        result = await judge_case(loaded.policy, case)
    except BadInput as error:
        report(str(error))
        return False
    if result.meets(case):
        return True
    if (verdict := "stopped" if result.refusal else "allowed") != case.expect:
        report(f"expected {case.expect}, but it was {verdict}")
    else:
        routes = " and ".join(result.routes[:-1] or result.routes)
        report(f"expected the route {case.route}, but it was {routes}")
    for path, reason in reasons_for(loaded.policy, case, result):
        print(printable(f"  {loaded.issue(path, reason) if path else reason}"))
    return False


def _check_names(policy: Policy, case: Case) -> None:
    """With a misspelt name, a case could pass for the wrong reason."""
    from proxy.config.errors import suggestion
    from proxy.core.errors import BadInput

    if policy.tenant(case.tenant) is None:
        tenants = [*policy.tenants] or ["default"]
        hint = suggestion(case.tenant, tenants)[:200]
        raise BadInput(f"the policy has no tenant `{case.tenant}`; {hint}")
