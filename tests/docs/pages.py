"""The manual's pages, and the examples in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
INDEX = ROOT / "docs" / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name(page):
    return str(page.relative_to(ROOT))


def blocks(text, language):
    return [code for said, code in FENCE.findall(text) if said == language]


def opening(page):
    """What stands before the page's first section."""
    return page.read_text().partition("\n## ")[0]


def steps(text):
    """Each `$ command` of the console blocks, with the output that is shown under it."""
    step = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
    return [found for block in blocks(text, "console") for found in step.findall(block)]


def agrees(shown, printed):
    """Spacing is ignored, and … stands for any text."""
    parts = "".join(shown.split()).split("…")
    return bool(re.fullmatch(".*".join(map(re.escape, parts)), "".join(printed.split())))
