"""Why a process still follows an earlier policy than the one in its file."""

import re
from collections.abc import Sequence

from msgspec import Struct

from proxy.config.errors import Issue, SourceLocation
from proxy.core.redaction import excerpt

_NAMED = re.compile(r"(?<=tenant |viewer |ged for|oken of)( ?)`.*?`")
_MAX_SHOWN = 5


class ReloadFailure(Struct, frozen=True):
    cause: str
    public_cause: str  # with no tenant's or reviewer's name


def reload_failure_of(problems: Sequence[Issue]) -> ReloadFailure:
    shown, more = problems[:_MAX_SHOWN], len(problems) - _MAX_SHOWN
    rest = f"; and {more:,} more" if more > 0 else ""
    causes = ("; ".join(map(str, each)) for each in (shown, map(_without_names, shown)))
    return ReloadFailure(*(excerpt(cause, 1000) + rest for cause in causes))


def _without_names(problem: Issue) -> Issue:
    path, cause = list(problem.path), _NAMED.sub(r"\1…", problem.cause)
    for at, key in enumerate(problem.path[:-1], 1):
        if key in ("tenants", "reviewers"):  # its secret's file may be named after it
            cause = re.sub(rf"(?<![^\W_]){re.escape(str(path[at]))}(?![^\W_])", "…", cause)
            path[at] = "…"
    location = SourceLocation(problem.location.file.rpartition("/")[2], problem.location.line)
    return Issue(location, cause, tuple(path))
