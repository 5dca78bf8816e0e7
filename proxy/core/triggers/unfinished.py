"""The trigger for a final answer that comes while tests fail, or tasks are still open."""

import re

from proxy.config.rules import Rules
from proxy.core.call import Call
from proxy.core.findings import Evidence
from proxy.core.hashing import short_hash
from proxy.core.redaction import excerpt
from proxy.core.triggers.error_detection import EDGE, failed_test_summary, shows_content
from proxy.core.triggers.state import ToolResult, TriggerMatch, TriggerState

_MAX_TASKS = 50
_RUNS_TESTS = re.compile(
    r"(?:^|[;&|(\n] *|\b(?:run|exec|npx|python[\d.]*|-m|timeout \d+) +)(?:\w+=\S* +)*(?:\S*/)?"
    r"(?:pytest|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|run_?tests\S*"
    r"|(?:npm|pnpm|yarn|bun|deno|go|cargo|make|mvnw?|gradlew?|dotnet|mix|swift|manage\.py)"
    r" (?:run )?test)\b"
)
_PASSED = re.compile(r"\b\d+ pass(?:ed|ing)\b|^OK\b|test result: ok", re.MULTILINE)
_TASK_TOOL = re.compile(r"todo|update_plan|task_?(?:tracker|create|update)", re.IGNORECASE)
_LISTS = ("todos", "plan", "todoList", "task_list")
_OPEN = ("pending", "in_progress", "in-progress", "not-started", "todo")
_CREATED = re.compile(r"Task #(\w+) created")


def record_work(state: TriggerState, result: ToolResult, command: str | None) -> None:
    if command is None and _TASK_TOOL.search(result.tool[:EDGE]):
        if not result.failed:
            record_tasks(state, result.call, result.text)
    elif not shows_content(command) if command is not None else _may_run_tests(result):
        _record_tests(state, result, command or "")


def record_tasks(state: TriggerState, call: Call, text: str = "") -> None:
    """From a call that writes the agent's own task list, or one item of it."""
    arguments = call.arguments
    if not (isinstance(arguments, dict) and _TASK_TOOL.search(call.name[:EDGE])):
        return
    items = next((arguments[key] for key in _LISTS if key in arguments), None)
    if isinstance(items, list):
        statuses = {
            one.get("id", at) if isinstance(one.get("id"), str) else at: one.get("status")
            for at, one in enumerate(items[:_MAX_TASKS])
            if isinstance(one, dict)
        }
        state.open_tasks = state.open_tasks if arguments.get("merge") else []
    elif created := _CREATED.match(text):
        statuses = {created[1]: "pending"}
    elif "taskId" in arguments and "status" in arguments:
        statuses = {str(arguments["taskId"]): arguments["status"]}
    else:
        return
    is_open = dict.fromkeys(state.open_tasks, True)
    is_open |= {short_hash(str(key)): status in _OPEN for key, status in statuses.items()}
    state.open_tasks = [task for task, still in is_open.items() if still][-_MAX_TASKS:]


def unfinished(state: TriggerState, rules: Rules) -> TriggerMatch | None:
    causes = ["the last test run had failed"] if state.failed_tests else []
    if count := len(state.open_tasks):
        causes.append(f"the task list had {count} open item{'s' * (count > 1)}")
    if state.was_sent_back or not causes:
        return None
    evidence = (Evidence("tool_error", state.failed_tests),) if state.failed_tests else ()
    return TriggerMatch("answer", f"the final answer came while {' and '.join(causes)}", evidence)


def _may_run_tests(result: ToolResult) -> bool:
    """A tool for tests, or one whose arguments only the provider holds."""
    return "test" in result.tool.lower() or (result.effect == "write" and not result.call.arguments)


def _record_tests(state: TriggerState, result: ToolResult, command: str) -> None:
    if result.text.startswith("Process running"):
        return
    if summary := failed_test_summary(result.text):
        state.failed_tests = excerpt(summary, 120)
    elif _RUNS_TESTS.search(command[:EDGE]):
        state.failed_tests = state.steps[-1].summary if result.failed else ""
    elif state.failed_tests and not result.failed and _PASSED.search(result.text[-EDGE:]):
        state.failed_tests = ""
