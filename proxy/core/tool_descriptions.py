"""Finding a tool's description among a request's definitions, whatever their format."""

from typing import Any

_GROUPS = {"function", "custom", "tools", "functionDeclarations", "function_declarations"}


class ToolDescriptions:
    """It reads each definition once, and only as far as the tool that is asked for."""

    def __init__(self, tools: list[Any]) -> None:
        self._found: dict[str, str] = {}
        self._unread = tools[::-1]

    def get(self, name: str) -> str:
        """Of two tools with one name, the first counts."""
        found, unread = self._found, self._unread
        while unread and name not in found:
            tool = unread.pop()
            if type(tool) is list:
                unread += reversed(tool)
            elif type(tool) is dict:
                own, description = tool.get("name"), tool.get("description")
                if type(own) is str and type(description) is str:
                    found.setdefault(own, description)
                unread += map(tool.get, sorted(_GROUPS.intersection(tool)))
        return found.get(name, "")
