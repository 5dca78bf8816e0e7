"""OpenCode. OPENCODE_CONFIG_CONTENT goes over its configuration files."""

import json
from pathlib import Path

from proxy.cli.agents.base import Agent, NotRoutable, json_object, read_text, table_at

_CONTENT = "OPENCODE_CONFIG_CONTENT"
# By its name for a provider: the upstream, its variable, and the version that it wants in the URL.
_PROVIDERS = {
    "anthropic": ("anthropic", "ANTHROPIC_BASE_URL", "/v1"),
    "openai": ("openai", "OPENAI_BASE_URL", ""),
    "google": ("gemini", "GOOGLE_GEMINI_BASE_URL", "/v1beta"),
}


class OpenCode(Agent):
    uses_tools = True

    def read_settings(self) -> None:
        self.refuse_options("--attach")
        if self.arguments[:1] == ["attach"]:
            raise NotRoutable("the server that it attaches to makes the model calls")
        self._content = json_object(self.environ.get(_CONTENT, ""))
        if self.environ.get(_CONTENT, "").strip() not in ("", "{}") and not self._content:
            raise NotRoutable(f"{_CONTENT} is not a plain JSON object")
        if not (config := json_object(self.ask("debug", "config").stdout)):
            raise NotRoutable("`opencode debug config` did not print its configuration")
        data = self.folder("XDG_DATA_HOME", ".local/share")
        logins = json_object(read_text(data / "opencode" / "auth.json"))
        self._enabled = [one for one in _PROVIDERS if one in config.get("enabled_providers", [one])]
        if "openai" in self._enabled and table_at(logins, "openai").get("type") == "oauth":
            self._enabled.remove("openai")  # a ChatGPT login has an address of its own
        routed = f"only these of its providers go through Mayday: {', '.join(self._enabled)}"
        model = (self.values_of("-m", "--model") or [config.get("model", "")])[-1]
        if not self._enabled or (model and model.partition("/")[0] not in self._enabled):
            raise NotRoutable(f"its model is {model or 'of another provider'}, and {routed}")
        self.notes.append(f"OpenCode is limited to {', '.join(self._enabled)} for this run.")
        for name in self._enabled:
            upstream, _, version = _PROVIDERS[name]
            if url := table_at(config, "provider", name, "options").get("baseURL"):
                source = f"OpenCode's baseURL for {name}"
                self.base_urls[upstream] = (source, url.rstrip("/").removesuffix(version))

    def route(self, environment: dict[str, str], scratch: Path) -> list[str]:
        providers = table_at(self._content, "provider")
        for name in self._enabled:
            _, variable, version = _PROVIDERS[name]
            url = {"baseURL": environment[variable] + version}
            options = table_at(providers, name, "options") | url
            providers[name] = table_at(providers, name) | {"options": options}
        routed = {"provider": providers, "enabled_providers": self._enabled}
        environment[_CONTENT] = json.dumps(self._content | routed)
        return self.arguments
