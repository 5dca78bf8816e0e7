"""The policy's regular expressions. RE2 takes linear time, so none can stall the proxy."""

from functools import lru_cache
from typing import Any


@lru_cache(maxsize=2048)
def compile_re2(
    pattern: str, ignore_case: bool = False, error_prefix: str = "not a valid RE2 pattern"
) -> Any:
    import re2

    options = re2.Options()
    options.case_sensitive = not ignore_case
    options.log_errors = False
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        cause = error.args[0]
        cause = cause.decode(errors="replace") if isinstance(cause, bytes) else cause
        raise ValueError(f"{error_prefix}: {cause}") from None
