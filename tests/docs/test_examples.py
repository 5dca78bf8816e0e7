"""Every page opens with its purpose and an example, and every console block does what it shows.

The YAML in a page's opening is `mayday.yaml`, and a Mayday is serving it. Its upstreams lead to the
scripted ones below. `$ cat FILE` gives a file its text, and `sig_…` in a command is the last signal
id that was printed. A block marked `sh` is a pattern to adapt, and is not run.
"""

import io
import re

import pytest
from ruamel.yaml import YAML

from tests.docs import shell
from tests.docs.pages import PAGES, README, agrees, blocks, name, opening, steps
from tests.support.model import Turn
from tests.support.tool import Answer

# Three have tests of their own, and one is about the source rather than a task.
MANUAL = [
    page
    for page in PAGES
    if page != README and page.stem not in ("tutorial", "multi-tenant", "architecture")
]


def script(model, tool):
    model.always(Turn("Hello to you."))
    tool.always("POST /orders", Answer(drop="after"))
    tool.always("GET /orders", Answer(body=[{"id": 1, "sku": "A-1"}]))
    tool.always("PATCH /accounts/42", Answer(422, {"error": "Account 42 is locked"}))


def on_loopback(text):
    policy = YAML(typ="safe").load(text) or {}
    for upstream in policy.get("upstreams", {}).values():
        upstream["url"] = "{model}" if upstream["kind"] == "model" else "{tool}"
    return dumped(policy) if policy else ""


def dumped(policy):
    yaml, text = YAML(), io.StringIO()
    yaml.dump(policy, text)
    return text.getvalue()


@pytest.mark.parametrize("page", MANUAL, ids=name)
def test_a_page_opens_with_its_purpose_and_an_example(page):
    title, purpose, *_ = opening(page).split("\n\n")
    assert title.startswith("# ")
    assert not purpose.startswith(("```", "|", "-")) and purpose.endswith((".", ":"))
    assert any(shown for command, shown in steps(opening(page)) if not command.startswith("cat "))


@pytest.mark.parametrize("page", MANUAL, ids=name)
async def test_a_pages_commands_print_what_it_shows(
    page, mayday, model, tool, tmp_path, monkeypatch
):
    text = "".join(blocks(opening(page), "yaml"))
    for variable in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(variable, f"the-value-of-{variable}")
    script(model, tool)
    m = await mayday(on_loopback(text))
    serving = YAML(typ="safe").load(m.policy_path) | {"listen": m.url.removeprefix("http://")}
    (tmp_path / "mayday.yaml").write_text(dumped(serving))
    reviewer = {"MAYDAY_REVIEW_URL": m.review_url, "MAYDAY_TOKEN": m.token}

    def here(text):
        return text.replace("http://127.0.0.1:8787", m.url).replace(
            "http://127.0.0.1:8788", m.review_url
        )

    signal = ""
    for command, shown in steps(here(page.read_text())):
        if command.startswith("cat "):
            (tmp_path / command.removeprefix("cat ")).write_text(shown)
            continue
        process = await shell.start(command.replace("sig_…", signal), tmp_path, **reviewer)
        printed = await shell.output(process)
        assert agrees(shown, printed), f"$ {command}\n{printed}"
        signal = [signal, *re.findall(r"sig_\w+", printed)][-1]


@pytest.mark.parametrize(
    ("shown", "printed", "same"),
    [
        ('{"a": 1, …}', '{"a":1,"b":2}', True),
        ('{"a": 1, …}', '{"a":2,"b":2}', False),
        ("200", "200 and more", False),
        ("", "an error", False),
    ],
)
def test_output_is_compared_in_full(shown, printed, same):
    assert agrees(shown, printed) == same
