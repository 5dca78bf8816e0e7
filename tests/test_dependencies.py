"""pyproject.toml declares what the code imports, and nothing else."""

import ast
import re
import sys
import tomllib
from functools import cache
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
RUNTIME, DEV = PROJECT["dependencies"], PROJECT["optional-dependencies"]["dev"]
EXTRAS = PROJECT["optional-dependencies"]["aws"] + PROJECT["optional-dependencies"]["otel"]
# zstd is `backports.zstd` before Python 3.14, and `compression.zstd` from then on.
ZSTD = {"backports": ["backports.zstd"], "compression": ["backports.zstd"]}
NEEDS_NO_PACKAGE = {
    *sys.stdlib_module_names,
    "proxy",
    "tests",
    "benchmarks",
    "scripts",
} - ZSTD.keys()


def names(requirements):
    return {re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", each)[0]).lower() for each in requirements}


@cache
def providers():
    return packages_distributions() | ZSTD


@cache
def imports(folder):
    """Each third-party module that is imported, even in a function, with the packages it is in."""
    modules = set()
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    needed = modules - NEEDS_NO_PACKAGE
    return {module: names(providers().get(module, [module])) for module in needed}


def undeclared(folder, requirements):
    declared = names(requirements)
    return {module for module, packages in imports(folder).items() if not packages & declared}


def test_every_import_is_declared():
    assert undeclared("proxy", RUNTIME + EXTRAS) == set()


def test_every_import_of_the_tests_and_benchmarks_is_declared():
    assert undeclared("tests", RUNTIME + DEV) | undeclared("benchmarks", RUNTIME + DEV) == set()


def test_every_dependency_is_imported():
    assert names(RUNTIME + EXTRAS).difference(*imports("proxy").values()) == set()


def test_every_dependency_is_pinned():
    pins = (ROOT / "constraints.txt").read_text().splitlines()
    assert names(RUNTIME + DEV) - names(pin for pin in pins if "==" in pin) == set()
