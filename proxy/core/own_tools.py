"""The tools that Mayday itself offers an agent, and how to recognise a call to one."""

_TAG = "Mayday tool."  # each description starts with it
DESCRIPTIONS = {
    "ask_for_help": (
        f"{_TAG} Pause this run and ask a person, when you are stuck, lack authority or must "
        "choose. Reads still work. Then call run_status with `wait` for the answer, before you act."
    ),
    "run_status": (
        f"{_TAG} Whether this run is active or paused, the budget it has left, and the latest "
        "answer of a reviewer."
    ),
    "declare_plan": (
        f"{_TAG} Declare the files that this task will change, before you change any. You may "
        "narrow the plan later. Widening it takes a reviewer's approval."
    ),
}
_NAMES = tuple(DESCRIPTIONS)


def own_tool(name: str, description: str = "") -> str | None:
    """Which of these tools it is, if any. Clients prefix it with their name for the server."""
    if not name.endswith(_NAMES):
        return None
    if name in _NAMES or "mayday" in name.lower() or _TAG in description[:200]:
        return next(tool for tool in _NAMES if name.endswith(tool))
    return None
