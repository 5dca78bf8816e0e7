"""The README and docs/ agree with the product, and with each other."""

import asyncio
import json
import re

import pytest

from proxy.config.loader import parse_policy
from tests.docs.pages import FENCE, INDEX, PAGES, README, ROOT, blocks, name
from tests.support.model import Turn


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    for path, _, anchor in (target.partition("#") for target in targets if "://" not in target):
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, text in enumerate(blocks(page.read_text(), "yaml"), 1)
        if not text.startswith("scrape_configs:")  # Prometheus's
    ],
)
def test_a_policy_loads(text):
    if text.startswith("lookups:"):
        text = "contracts:\n  shop:\n" + re.sub(r"(?m)^", "    ", text)
    variables = re.findall(r"\$\{(\w+)\}", text)
    environ = {each: f"https://{each.lower().replace('_', '-')}.example" for each in variables}
    assert parse_policy(text, environ=environ).model_fields_set


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_a_pages_links_lead_somewhere(page):
    broken = [
        (str(path), anchor)
        for path, anchor in links(page)
        if path != ROOT / "CONTRIBUTING.md"
        and (not path.exists() or (anchor and anchor not in anchors(path)))
    ]
    assert not broken


@pytest.mark.parametrize("start", [README, INDEX], ids=name)
def test_the_readme_and_the_index_lead_to_every_page(start):
    assert not set(PAGES) - {README, start} - {path for path, _ in links(start)}


async def test_the_readmes_agent_gets_the_refusal_shown(mayday, model, monkeypatch):
    [policy], [agent], [shown] = (
        blocks(README.read_text(), each) for each in ("yaml", "python", "json")
    )
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    m, printed = await mayday(policy), []
    model.says(Turn("", calls=[("refund_order", {"amount": 6000})]))
    agent = agent.replace("http://127.0.0.1:8787", m.url)
    await asyncio.to_thread(exec, agent, {"print": printed.append})
    expected = json.loads(shown) | {"signal_id": (await m.signal())["id"]}
    assert [{key: got.get(key) for key in expected} for got in printed] == [expected]
