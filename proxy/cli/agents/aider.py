"""aider. Its .env files go over the environment, and its options over those."""

import re
from pathlib import Path

from proxy.cli.agents.base import Agent, NotRoutable, read_text, split_option

_PROVIDERS = ("openai", "anthropic", "gemini")
_MODEL_OPTIONS = ("--model", "--weak-model", "--editor-model")
# LiteLLM's variables: the upstream, Mayday's variable, and the version that it wants in the URL.
_VARIABLES = {
    "OPENAI_API_BASE": ("openai", "OPENAI_BASE_URL", ""),
    "OPENAI_BASE_URL": ("openai", "OPENAI_BASE_URL", ""),
    "ANTHROPIC_BASE_URL": ("anthropic", "ANTHROPIC_BASE_URL", ""),
    "ANTHROPIC_API_BASE": ("anthropic", "ANTHROPIC_BASE_URL", ""),
    "GEMINI_API_BASE": ("gemini", "GOOGLE_GEMINI_BASE_URL", "/v1beta"),
}
# A line of a .env file, or a top-level key of .aider.conf.yml.
_SETTING = re.compile(r"""^(?:export )?([\w-]+) *[=:] *["']?([^\s"'#]+)""", re.MULTILINE)


class Aider(Agent):
    def read_settings(self) -> None:
        folders = (Path(self.environ.get("HOME", "")), Path())
        files = [folder / name for name in (".aider.conf.yml", ".env") for folder in folders]
        files += map(Path, self.values_of("--env-file"))
        lines = [*map(read_text, files), *self.values_of("--set-env")]
        self._settings = dict(self.environ) | dict(_SETTING.findall("\n".join(lines)))
        for model in filter(None, map(self._option, _MODEL_OPTIONS)):
            if "/" in model and model.partition("/")[0] not in _PROVIDERS:
                raise NotRoutable(f"{model} is not a model of {', '.join(_PROVIDERS)}")
        for name, (upstream, _, version) in _VARIABLES.items():
            if url := self._settings.get(name):
                self.base_urls[upstream] = (name, url.rstrip("/").removesuffix(version))
        if url := self._option("--openai-api-base"):
            self.base_urls["openai"] = ("aider's openai-api-base", url)
        self.notes.append("Only aider's OpenAI, Anthropic and Gemini models go through Mayday.")

    def route(self, environment: dict[str, str], scratch: Path) -> list[str]:
        urls = {name: environment[ours] + end for name, (_, ours, end) in _VARIABLES.items()}
        given, others = split_option(self.arguments, ["--set-env"])
        others = split_option(others, ["--openai-api-base"])[1]
        settings = given + [f"{name}={url}" for name, url in urls.items()]
        options = [f"--set-env={one}" for one in settings]
        return [*options, f"--openai-api-base={urls['OPENAI_API_BASE']}", *others]

    def _option(self, option: str) -> str | None:
        key = option.removeprefix("--")
        variable = f"AIDER_{key.upper().replace('-', '_')}"
        in_files = self._settings.get(variable) or self._settings.get(key)
        return next(reversed(self.values_of(option)), in_files)
