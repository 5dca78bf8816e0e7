"""The gates' state for one run. It is stored with the run, so it is small and redacted."""

from msgspec import Struct

MAX_PLANNED = 200
MAX_TOUCHED = 400
MAX_STORED_PATH = 256
MAX_MEASURES = 64


class Plan(Struct, omit_defaults=True):
    files: dict[str, int | None] = {}  # path to planned lines, where they were given
    summary: str = ""


class GateState(Struct, omit_defaults=True):
    plan: Plan | None = None
    touched: dict[str, int] = {}  # path to lines changed since the first plan was declared
    measured: dict[str, float] = {}  # by a digest of where the number is read
