"""What import-linter can't check of the layout."""

import ast
from collections import Counter
from pathlib import Path

import pytest

from proxy.core.run import Run

SOURCE = Path(__file__).parent.parent / "proxy"
TREES = {path.relative_to(SOURCE): ast.parse(path.read_text()) for path in SOURCE.rglob("*.py")}
MUTATORS = {"append", "extend", "insert", "remove", "pop", "clear", "update", "setdefault", "sort"}


def changes_to_a_run(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            changed = node.value if isinstance(node, ast.Subscript) else node
        elif isinstance(node, ast.Attribute) and node.attr in MUTATORS:
            changed = node.value
        else:
            continue
        owner, _, name = ast.unparse(changed).rpartition(".")
        if owner.rpartition(".")[2] == "run" and name in Run.__struct_fields__:
            yield node.lineno


@pytest.mark.parametrize(
    "code", ["run.tokens += 1", "ctx.run.holds[a] = b", "self._ctx.run.released.append(a)"]
)
def test_a_change_to_a_run_is_noticed(code):
    assert list(changes_to_a_run(ast.parse(code))) == [1]


def test_a_run_is_changed_only_by_its_own_methods():
    assert [(path, line) for path, tree in TREES.items() for line in changes_to_a_run(tree)] == []


def test_no_class_name_means_two_things():
    classes = (node for tree in TREES.values() for node in tree.body)
    names = Counter(node.name for node in classes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_rules_are_synchronous():
    rules = (tree for path, tree in TREES.items() if path.parts[0] in ("core", "wire"))
    assert not any(type(node) is ast.AsyncFunctionDef for tree in rules for node in ast.walk(tree))
