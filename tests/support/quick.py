"""Marks `quick` each test that needs no event loop, store or other process."""

import inspect

import pytest

SLOW_NAMES = {"asyncio", "subprocess", "RedisServer", "store_url"}


def names_in(code):
    nested = [names_in(each) for each in code.co_consts if inspect.iscode(each)]
    return {*code.co_names, *code.co_varnames}.union(*nested)


def is_slow(function, seen=()):
    """Whether it is async or names something slow, itself or through other functions of tests."""
    function = inspect.unwrap(getattr(getattr(function, "hypothesis", 0), "inner_test", function))
    if not inspect.isfunction(function) or function in seen:
        return False
    if not function.__module__.startswith("tests."):
        return False
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        return True
    names = names_in(function.__code__)
    used = (function.__globals__[name] for name in names & function.__globals__.keys())
    return bool(names & SLOW_NAMES) or any(is_slow(each, (*seen, function)) for each in used)


def pytest_itemcollected(item):
    fixtures = [each[-1].func for each in item._fixtureinfo.name2fixturedefs.values()]
    if not any(map(is_slow, [item.function, *fixtures])):
        item.add_marker(pytest.mark.quick)
