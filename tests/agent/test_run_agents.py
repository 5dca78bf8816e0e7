"""Setting coding agents up by name. tests/cli_clients runs the real ones."""

import json
import shlex
from pathlib import Path

import pytest

from proxy.cli.agents import NotRoutable, agent_for

URLS = {
    "OPENAI_BASE_URL": "http://m/openai/v1",
    "ANTHROPIC_BASE_URL": "http://m/anthropic",
    "GOOGLE_GEMINI_BASE_URL": "http://m/gemini",
}
GATEWAY = 'model_provider = "gw"\n[model_providers.gw]\nbase_url = "https://gw.example/v1"'


@pytest.fixture
def set_up(tmp_path, monkeypatch):
    """`reports` is what the agent prints when it is asked about its login or configuration."""
    monkeypatch.chdir(tmp_path)

    def set_up(line, files=(), reports="echo '{\"agent\": {}}'", **environ):
        name, *arguments = shlex.split(line)
        for path, text in {**dict(files), f"bin/{name}": f"#!/bin/sh\n{reports}"}.items():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_text(text)
        Path("bin", name).chmod(0o700)
        agent = agent_for([f"bin/{name}", *arguments], environ | {"HOME": "home"})
        environment = environ | URLS
        routed = agent.route(environment, tmp_path)
        assert all(Path(path).read_text() == text for path, text in dict(files).items())
        return routed, environment, {name: url for name, (_, url) in agent.base_urls.items()}

    return set_up


@pytest.mark.parametrize(
    ("line", "files", "reports", "key", "upstream"),
    [
        ("codex", {}, "true", "openai_base_url", None),
        ("codex exec Go", {}, "false", "model_providers.mayday.base_url", None),
        ("codex", {}, "echo Logged in using ChatGPT", "openai_base_url", "https://chatgpt.com"),
        ("codex exec -c openai_base_url=https://x", {}, "true", "openai_base_url", "https://x"),
        ("codex", {"config": GATEWAY}, "true", "model_providers.gw.base_url", "https://gw."),
        ("codex -pw", {"w.config": GATEWAY}, "true", "model_providers.gw.base_url", "https://gw."),
    ],
)
def test_codex_keeps_its_login_and_mayday_has_the_last_word(
    set_up, line, files, reports, key, upstream
):
    files = {f"home/.codex/{name}.toml": text for name, text in files.items()}
    routed, _, urls = set_up(line, files, reports, OPENAI_API_KEY="k")
    overrides = [routed[at + 1] for at, word in enumerate(routed) if word == "-c"]
    assert overrides[-1] == f'{key}="http://m/openai/v1"'
    assert urls["openai"].startswith(upstream) if upstream else not urls


def test_what_follows_two_dashes_is_the_prompt(set_up):
    assert set_up("codex exec -- --cloud -c")[0][-4:] == ["exec", "--", "--cloud", "-c"]


def test_claude_codes_settings_are_kept_but_for_the_base_url(set_up):
    files = {
        "home/.claude/settings.json": '{"env": {"ANTHROPIC_BASE_URL": "https://gw.example"}}',
        "mine.json": '{"model": "opus", "env": {"KEY": "secret"}}',
    }
    (option, file, *rest), _, urls = set_up("claude -p Go --settings mine.json", files)
    assert (option, rest, urls) == ("--settings", ["-p", "Go"], {"anthropic": "https://gw.example"})
    env = {"KEY": "secret", "ANTHROPIC_BASE_URL": "http://m/anthropic"}
    assert json.loads(Path(file).read_text()) == {"model": "opus", "env": env}


def test_opencode_gets_only_providers_that_can_be_routed(set_up):
    own = json.dumps({"provider": {"anthropic": {"options": {"baseURL": "https://x/v1", "a": 1}}}})
    login = {"home/.local/share/opencode/auth.json": '{"openai": {"type": "oauth"}}'}
    _, environment, urls = set_up("opencode", login, f"echo '{own}'", OPENCODE_CONFIG_CONTENT=own)
    assert urls == {"anthropic": "https://x"}
    assert json.loads(environment["OPENCODE_CONFIG_CONTENT"]) == {
        "enabled_providers": ["anthropic", "google"],
        "provider": {
            "anthropic": {"options": {"baseURL": "http://m/anthropic/v1", "a": 1}},
            "google": {"options": {"baseURL": "http://m/gemini/v1beta"}},
        },
    }


def test_aiders_options_go_over_its_files(set_up):
    files = {".env": "export OPENAI_API_BASE='https://x/v1'"}
    routed, _, urls = set_up("aider --set-env ANTHROPIC_API_BASE=https://y a.py", files)
    assert urls == {"openai": "https://x/v1", "anthropic": "https://y"}
    variables = dict(word.split("=")[1:] for word in routed if word.startswith("--set-env"))
    assert variables["ANTHROPIC_API_BASE"] == "http://m/anthropic"
    assert routed[-2:] == ["--openai-api-base=http://m/openai/v1", "a.py"]


@pytest.mark.parametrize(
    ("line", "files", "cause"),
    [
        ("codex exec --cloud", {}, "--cloud"),
        ("codex -c model_provider=ollama", {}, "'ollama' has no base_url"),
        ("claude --settings gone.json", {}, "--settings"),
        ("claude", {".claude/settings.json": '{"env": {"CLAUDE_CODE_USE_VERTEX": 1}}'}, "VERTEX"),
        ("claude", {".claude/settings.json": '{"env": {"ANTHROPIC_BASE_URL": "x"}}'}, "sets"),
        ("opencode run --model=groq/llama Go", {}, "groq/llama"),
        ("opencode attach http://localhost:4096", {}, "attaches"),
        ("gemini", {"home/.gemini/settings.json": '{"selectedType": "vertex-ai"}'}, "vertex-ai"),
        ("aider", {".aider.conf.yml": "model: deepseek/chat"}, "deepseek/chat"),
    ],
)
def test_an_agent_that_would_go_around_mayday_is_not_started(set_up, line, files, cause):
    with pytest.raises(NotRoutable, match=cause):
        set_up(line, files)
