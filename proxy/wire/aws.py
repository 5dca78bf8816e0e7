"""What AWS's SDKs read of an error."""

from typing import Any


def aws_error(problem: dict[str, Any]) -> dict[str, Any]:
    error = problem["error"]
    return {**problem, "__type": error["code"], "message": error["message"]}
