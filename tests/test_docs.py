"""The README and docs/ agree with the product, and with each other."""

import ast
import asyncio
import json
import re
import shutil
import subprocess
import sys
from functools import cache

import pytest
from ruamel.yaml import YAML

from proxy.config.loader import parse_policy
from tests.docs.pages import FENCE, INDEX, PAGES, README, ROOT, blocks, name
from tests.rules.harness import World, post
from tests.support.model import Turn

CONTRIBUTING = ROOT / "CONTRIBUTING.md"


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


@pytest.mark.parametrize("page", [*PAGES, CONTRIBUTING], ids=name)
def test_a_pages_links_lead_somewhere(page):
    broken = [
        (str(path), anchor)
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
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


@cache
def names_in_the_source():
    """What modules define, and `Class.member` for what their classes do."""
    names = set()
    for path in (ROOT / "proxy").rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            names |= defined_by(node)
            if isinstance(node, ast.ClassDef):
                members = set().union(*map(defined_by, ast.walk(node)))
                names |= {f"{node.name}.{member}" for member in members}
    return names


def defined_by(node):
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return {node.name}
        case ast.Assign(targets=[ast.Name(id=one)]) | ast.AnnAssign(target=ast.Name(id=one)):
            return {one}
        case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
            return {node.attr}
    return set()


@pytest.mark.parametrize("page", [ROOT / "docs" / "architecture.md", CONTRIBUTING], ids=name)
def test_the_names_paths_and_targets_that_a_page_cites_exist(page):
    cited = set(re.findall(r"`([^`]+)`", prose(page)))
    names = {one for one in cited if re.fullmatch(r"[\w.]+", one)}
    paths = set(re.findall(r"\b(?:proxy|tests|scripts)/[\w./]*", " ".join(cited)))
    targets = {one.split()[1] for one in cited if one.startswith("make ")}
    assert names and not names - names_in_the_source()
    assert paths and not [path for path in paths if not (ROOT / path).exists()]
    assert targets <= set(re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text()))


def test_the_contributors_trigger_passes_its_test(tmp_path):
    function, row, key, test = blocks(CONTRIBUTING.read_text(), "python")
    copy = shutil.copytree(ROOT / "proxy", tmp_path / "proxy")
    for path, pattern, added in (
        ("core/triggers/text.py", r"\Z", function),
        ("core/triggers/table.py", r"ON_RESULT = \(", f"{row},"),
        ("config/triggers.py", r"class RunTriggers.*\n", f"    {key}"),
    ):
        text = (copy / path).read_text()
        at = re.search(pattern, text).end()
        (copy / path).write_text(text[:at] + added + text[at:])
    (its_name,) = re.findall(r"def (test_\w+)", test)
    script = f"import sys; sys.path.append({str(ROOT)!r})\n{test}\n{its_name}()"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_the_contributors_contract_routes_a_reply():
    [contract] = blocks(CONTRIBUTING.read_text(), "yaml")
    policy = {
        "upstreams": {"crm": {"kind": "http", "url": "http://tool.test", "contract": "shop"}},
        "contracts": {"shop": YAML(typ="safe").load(contract)},
    }
    agent = World(json.dumps(policy)).agent()
    assert agent.send(post("/orders"), 400, {"error": {"code": "stock_locked"}}) == "wait"
