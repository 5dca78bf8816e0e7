"""Claude Code. The `env` of its settings goes over the environment, and `--settings` over that."""

import json
from pathlib import Path

from proxy.cli.agents.base import (
    Agent,
    NotRoutable,
    json_object,
    read_text,
    split_option,
    table_at,
)

_URL = "ANTHROPIC_BASE_URL"
_OTHER_PROVIDERS = [f"CLAUDE_CODE_USE_{name}" for name in ("BEDROCK", "VERTEX", "FOUNDRY")]


class ClaudeCode(Agent):
    uses_tools = True

    def read_settings(self) -> None:
        self.refuse_options("--cloud", "--bg", "--background")
        given, self.arguments = split_option(self.arguments, ["--settings"])
        text = given[-1] if given else "{}"
        text = text if text.lstrip().startswith("{") else read_text(Path(text))
        self._given = json_object(text)
        if not self._given and "".join(text.split()) != "{}":
            raise NotRoutable("its --settings is neither a JSON object nor a file with one")
        user = self.folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json"
        project = [Path(".claude", name) for name in ("settings.json", "settings.local.json")]
        layers = [json_object(read_text(file)) for file in (user, *project)]
        own = [table_at(layer, "env") for layer in (*layers, self._given)]
        variables = {name: value for env in (self.environ, *own) for name, value in env.items()}
        for name in _OTHER_PROVIDERS:
            if str(variables.get(name, "")).lower() in ("1", "true", "yes", "on"):
                raise NotRoutable(f"{name} is set, so it ignores {_URL}")
        # A repository's settings must not choose where the user's key is sent.
        if url := own[-1].get(_URL) or own[2].get(_URL) or own[0].get(_URL):
            self.base_urls["anthropic"] = (f"{_URL} in Claude Code's settings", str(url))
        elif own[1].get(_URL):
            raise NotRoutable(f"{project[0]} sets {_URL}. To use it, give that file as --settings")

    def route(self, environment: dict[str, str], scratch: Path) -> list[str]:
        env = table_at(self._given, "env") | {_URL: environment[_URL]}
        file = scratch / "settings.json"  # not an argument, since the user's may hold a key
        file.write_text(json.dumps(self._given | {"env": env}))
        return ["--settings", str(file), *self.arguments]
