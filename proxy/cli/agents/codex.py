"""Codex. It ignores OPENAI_BASE_URL, and `-c` goes over each of its configuration files."""

import json
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from proxy.cli.agents.base import Agent, NotRoutable, read_text, split_option, table_at

_CHATGPT_URL = "https://chatgpt.com/backend-api/codex"


class Codex(Agent):
    uses_tools = True

    def read_settings(self) -> None:
        self.refuse_options("--cloud", "--remote", "--oss", "--local-provider")
        # Mayday's go after the user's, and Codex takes them before any subcommand.
        self._overrides, self.arguments = split_option(self.arguments, ["-c", "--config"])
        provider = self._setting("model_provider") or "openai"
        self._own: dict[str, str] = {"model_provider": provider}
        self._url_key = f"model_providers.{provider}.base_url"
        if provider == "openai":
            self._use_builtin_provider()
        elif url := self._setting(self._url_key):
            self.base_urls["openai"] = (f"Codex's {self._url_key}", url)
        else:
            raise NotRoutable(f"its provider {provider!r} has no base_url in its config.toml")

    def route(self, environment: dict[str, str], scratch: Path) -> list[str]:
        own = self._own | {self._url_key: environment["OPENAI_BASE_URL"]}
        overrides = self._overrides + [f"{key}={json.dumps(value)}" for key, value in own.items()]
        return [word for one in overrides for word in ("-c", one)] + self.arguments

    def _use_builtin_provider(self) -> None:
        self._url_key = "openai_base_url"
        login = self.ask("login", "status")
        has_exec_key = self.environ.get("CODEX_API_KEY") and "exec" in self.arguments
        if url := self._setting(self._url_key):
            self.base_urls["openai"] = (f"Codex's {self._url_key}", url)
        elif "using ChatGPT" in login.stdout + login.stderr and not has_exec_key:
            self.base_urls["openai"] = ("Codex's ChatGPT login", _CHATGPT_URL)
        if login.returncode and self.environ.get("OPENAI_API_KEY") and not has_exec_key:
            # The built-in provider takes a key only from a login.
            self._url_key = "model_providers.mayday.base_url"
            self._own = {
                "model_provider": "mayday",
                "model_providers.mayday.name": "mayday",
                "model_providers.mayday.env_key": "OPENAI_API_KEY",
            }

    def _setting(self, dotted: str) -> str | None:
        home = self.folder("CODEX_HOME", ".codex")
        names = [] if self.has_option("--ignore-user-config") else ["config.toml"]
        names += [f"{profile}.config.toml" for profile in self.values_of("-p", "--profile")]
        layers = [_toml(read_text(home / name)) for name in names]
        for key, _, value in (one.partition("=") for one in self._overrides):
            layers.append(_toml(f"{key}={value}") or _toml(f"{key}={json.dumps(value)}"))
        *path, last = dotted.split(".")
        found = (table_at(layer, *path).get(last) for layer in reversed(layers))
        return next((value for value in found if isinstance(value, str)), None)


def _toml(text: str) -> dict[str, Any]:
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(text)
    return {}
