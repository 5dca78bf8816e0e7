import re

from proxy.config.policy import Policy
from scripts.policy_reference import PAGE, Reference

SCHEMA = Policy.model_json_schema()
FIELDS = [
    (block["title"], key, field)
    for block in (SCHEMA, *SCHEMA["$defs"].values())
    for key, field in block["properties"].items()
]


def test_every_key_has_a_description():
    assert not [(block, key) for block, key, field in FIELDS if not field.get("description")]


def test_the_page_is_what_the_models_give():
    assert PAGE.read_text() == Reference().text(), "Run: python scripts/policy_reference.py"


def test_the_page_has_every_key():
    paths = re.findall(r"^(?:\||##) `(.+?)`", PAGE.read_text(), re.MULTILINE)
    assert {key for _, key, _ in FIELDS} <= set(re.findall(r"\w+", " ".join(paths)))
