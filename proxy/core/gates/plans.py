"""The scope that an agent declares. It may narrow it; only a reviewer widens it."""

from collections.abc import Collection
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from proxy.config.gates import ScopeCreep
from proxy.core.findings import Evidence, Finding
from proxy.core.gates.patches import Edit
from proxy.core.gates.paths import is_same_file, normalize_path
from proxy.core.gates.state import MAX_PLANNED, MAX_STORED_PATH, MAX_TOUCHED, GateState, Plan
from proxy.core.hashing import digest
from proxy.core.redaction import excerpt, redact

MAX_SUMMARY = 500


class PlannedFile(BaseModel):
    path: str = Field(pattern=r"\S", max_length=MAX_STORED_PATH, description="The file's path.")
    lines: int | None = Field(None, ge=0, le=10**9, description="About how many will change.")


def _as_file(value: Any) -> Any:
    return {"path": value} if isinstance(value, str) else value


class PlanRequest(BaseModel):
    files: list[
        Annotated[PlannedFile, BeforeValidator(_as_file, json_schema_input_type=PlannedFile | str)]
    ] = Field(max_length=MAX_PLANNED, description="Every file that the task will change.")
    summary: str | None = Field(None, description="What the change is, in a sentence.")


def declare_plan(state: GateState, request: PlanRequest) -> bool:
    """Set the plan or narrow it. False, with nothing changed, where that would widen it."""
    plan = _plan_of(request)
    if state.plan is not None:
        narrowed: dict[str, int | None] = {}
        for path, lines in plan.files.items():
            known = _known_spelling(path, state.plan.files)
            if known not in state.plan.files:
                return False
            before = state.plan.files[known]
            if before is not None and lines is not None and lines > before:
                return False
            narrowed[known] = before if lines is None else lines
        plan = Plan(narrowed, plan.summary or state.plan.summary)
    state.plan = plan
    return True


def force_plan(state: GateState, request: PlanRequest) -> None:
    state.plan = _plan_of(request)


def plan_view(state: GateState) -> dict[str, Any] | None:
    if state.plan is None:
        return None
    return {
        "files": [{"path": path, "lines": lines} for path, lines in state.plan.files.items()],
        "summary": state.plan.summary,
        "touched": [{"path": path, "lines": lines} for path, lines in state.touched.items()],
    }


def record_edits(state: GateState, edits: list[Edit]) -> None:
    for path, lines in _totals(state, edits).items():
        if path in state.touched or len(state.touched) < MAX_TOUCHED:
            state.touched[path] = lines


def scope_creep(state: GateState, edits: list[Edit], rule: ScopeCreep) -> list[Finding]:
    planned = state.plan.files if state.plan else {}
    totals = _totals(state, edits)
    new = [path for path in totals if path not in state.touched]
    count = len(state.touched) + len(new)
    findings = []
    if new and (count * 100 > len(planned) * rule.files_percent or count > MAX_TOUCHED):
        reason = f"it would make {count} changed files, and the plan has {len(planned)}"
        findings.append(_finding(rule, "files", reason, f"New: {', '.join(new[:10])}"))
    for path, lines in totals.items():
        expected = planned.get(_known_spelling(path, planned))
        if expected is not None and expected < rule.planned_under and lines > rule.lines:
            reason = f"it would make {lines} changed lines in {path}, planned at {expected}"
            findings.append(_finding(rule, path, reason, f"The limit is {rule.lines} lines"))
    return findings


def _finding(rule: ScopeCreep, target: str, reason: str, detail: str) -> Finding:
    evidence = (Evidence("policy", detail),)
    return Finding("scope_creep", "policy_block", rule.action, target, reason, evidence=evidence)


def _totals(state: GateState, edits: list[Edit]) -> dict[str, int]:
    """Each edited file's changed lines over the run, these edits included."""
    totals: dict[str, int] = {}
    known = dict(state.touched)
    for edit in edits:
        if len(totals) > MAX_TOUCHED:
            break
        path = _known_spelling(_storable_path(edit.path), known)
        totals[path] = known[path] = known.get(path, 0) + edit.size
    return totals


def _plan_of(request: PlanRequest) -> Plan:
    files: dict[str, int | None] = {}
    for file in request.files:
        files[_known_spelling(_storable_path(normalize_path(file.path)), files)] = file.lines
    return Plan(files, excerpt(request.summary or "", MAX_SUMMARY))


def _known_spelling(path: str, known: Collection[str]) -> str:
    """The spelling under which the file is already known, if it is."""
    if path in known:
        return path
    return max((other for other in known if is_same_file(path, other)), key=len, default=path)


def _storable_path(path: str) -> str:
    if len(path) > MAX_STORED_PATH:
        return digest(path)
    redacted = redact(path)
    return path if redacted == path else f"{redacted}#{digest(path)[:8]}"
