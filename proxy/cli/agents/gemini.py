"""Gemini CLI. It follows GOOGLE_GEMINI_BASE_URL only when it signs in with an API key."""

import os
import re
from pathlib import Path

from proxy.cli.agents.base import Agent, NotRoutable, read_text

_API_KEY = "gemini-api-key"
# Its settings are JSON with comments.
_SELECTED = re.compile(r'^(?!\s*//).*"selected(?:Auth)?Type"\s*:\s*"([^"]+)"', re.MULTILINE)
_OTHER_LOGINS = ("GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI")


class Gemini(Agent):
    uses_tools = True

    def read_settings(self) -> None:
        folders = (self.folder("GEMINI_CLI_HOME", ""), Path())
        settings = "\n".join(read_text(one / ".gemini" / "settings.json") for one in folders)
        selected = _SELECTED.findall(settings)
        chosen = selected or [name for name in _OTHER_LOGINS if self.environ.get(name) == "true"]
        for login in set(chosen) - {_API_KEY, "gateway"}:
            raise NotRoutable(f"it signs in by {login}. Choose a Gemini API key in its /auth menu")
        # With a base URL and no login chosen, it refuses to start unattended. At a terminal it
        # asks, and would save an override with the user's settings.
        is_unattended = self.has_option("-p", "--prompt") or not os.isatty(0)
        self._needs_login = is_unattended and not selected
        if not (selected or is_unattended):
            self.notes.append("Sign in with a Gemini API key: any other login goes around Mayday.")

    def route(self, environment: dict[str, str], scratch: Path) -> list[str]:
        if self._needs_login:
            environment["GEMINI_CLI_AUTH_OVERRIDE"] = _API_KEY
        return self.arguments
