"""Finding a contract by name or by host. A shipped one is read when it is first needed."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from urllib.parse import urlsplit

from proxy.config.contracts import Contract, shipped_files

# Keyed by identity, so each entry keeps its key's contract alive.
_resolved: dict[tuple[str, int], tuple[Contract, Contract]] = {}


def shipped_names() -> list[str]:
    return list(shipped_files())


def contract_named(name: str, own: Mapping[str, Contract]) -> Contract | None:
    """The user's own contract of that name, or else the shipped one."""
    if (written := own.get(name)) is None:
        return _shipped(name) if name in shipped_files() else None
    key = (name, id(written))
    if key not in _resolved:
        _resolved[key] = (written, _resolve(name, written))
    return _resolved[key][1]


def contract_for(name: str | None, url: str, own: Mapping[str, Contract]) -> Contract | None:
    """An upstream's contract: the one it names, or else the one that claims its host."""
    if name is None:
        host = (urlsplit(url).hostname or "").rstrip(".")
        name = _by_host(host, {key: c.hosts for key, c in own.items()}) or _shipped_for(host)
    return contract_named(name, own) if name else None


def _resolve(name: str, written: Contract) -> Contract:
    return written.named(name, _shipped(written.extends) if written.extends else None)


@cache
def _shipped(name: str) -> Contract:
    from ruamel.yaml import YAML

    return _resolve(name, Contract.model_validate(YAML(typ="safe").load(shipped_files()[name])))


@cache
def _shipped_for(host: str) -> str | None:
    return _by_host(host, _shipped_hosts())


@cache
def _shipped_hosts() -> dict[str, list[str]]:
    """Each file's `hosts: [...]` alone: parsing all the YAML would slow every start."""
    lists = {
        name: re.search(r"^hosts: \[(.*?)\]", file.read_text("utf-8"), re.MULTILINE | re.DOTALL)
        for name, file in shipped_files().items()
    }
    return {name: re.findall(r"[\w*.-]+", found[1]) for name, found in lists.items() if found}


def _by_host(host: str, hosts: Mapping[str, list[str]]) -> str | None:
    """The longest glob wins, so Gemini's own host is not taken for any other of Google's."""
    matches = [
        (len(glob), name)
        for name, globs in hosts.items()
        for glob in globs
        if fnmatchcase(host, glob.lower())
    ]
    return max(matches)[1] if matches else None
