"""Triggers: pure functions that tell when a run needs a person. Start reading at `table`."""

from proxy.core.triggers.error_detection import looks_failed
from proxy.core.triggers.state import Step, ToolResult, TriggerState, reset_after_resume
from proxy.core.triggers.table import (
    check_confidence,
    check_finished,
    check_retry,
    check_task,
    observe_answer,
    observe_reply,
    observe_result,
    observe_turn,
    observe_user,
)

__all__ = [
    "Step",
    "ToolResult",
    "TriggerState",
    "check_confidence",
    "check_finished",
    "check_retry",
    "check_task",
    "looks_failed",
    "observe_answer",
    "observe_reply",
    "observe_result",
    "observe_turn",
    "observe_user",
    "reset_after_resume",
]
