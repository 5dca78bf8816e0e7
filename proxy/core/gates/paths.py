"""Paths as agents write them, against the policy's globs.

Mayday does not know the agent's working directory, so a relative glob matches at any depth.
"""

import posixpath
import re
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

MAX_PATH = 4096

_DRIVE = re.compile(r"^(?:file://)?/?[A-Za-z]:(?=/)|^file://")
_WILDCARD = re.compile(r"[*?\[{]")


def normalize_path(path: str) -> str:
    text = path.strip().encode(errors="replace").decode().replace("\\", "/")
    return posixpath.normpath(re.sub("^/+", "/", _DRIVE.sub("", text)))


def is_same_file(one: str, other: str) -> bool:
    """An absolute path is taken for the relative one that it ends with."""
    short, long = sorted((one, other), key=len)
    return short == long or (long.startswith(("/", "~/")) and long.endswith(f"/{short}"))


def matches(pattern: str, path: str) -> bool:
    """Whether a normalised path is, or is inside, something that the glob names."""
    if len(path) > MAX_PATH:
        return True
    rooted = "/" + re.sub(r"^(?:\.\./)+|^/", "", path)
    if pattern.startswith("/") and not path.startswith(("/", "../")):
        return False
    return bool(_matcher(pattern).match(_with_wildcards_filled(rooted, pattern)))


def certainly_matches(pattern: str, path: str) -> bool:
    """The same, where doubt must not count: a long path, or one with wildcards."""
    return len(path) <= MAX_PATH and matches(pattern, _WILDCARD.sub("_", path))


def contains_match(pattern: str, directory: str) -> bool:
    """Whether removing the directory removes what the glob names: `db` for `db/schema/**`."""
    parts = normalize_path(pattern).lower().removeprefix("**/").split("/")
    parents = ("/".join(parts[:end]) for end in range(1, len(parts)))
    return any(f"/{directory.lower()}".endswith(f"/{parent}") for parent in parents if parent)


@lru_cache(maxsize=1024)
def _matcher(pattern: str) -> Any:
    from wcmatch import glob

    body = normalize_path(pattern).removeprefix("~/").removesuffix("/**").removeprefix("**/")
    body = body if body.startswith("/") else f"/**/{body}"
    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.IGNORECASE | glob.FORCEUNIX
    return glob.compile([body, f"{body}/**"], flags=flags)


def _with_wildcards_filled(path: str, pattern: str) -> str:
    """The shell turns `migr*/a.sql` into `migrations/a.sql`. A bare `*` names nothing special."""
    if not _WILDCARD.search(path):
        return path
    names = [name for name in pattern.split("/") if name and not _WILDCARD.search(name)]
    return "/".join(
        next((name for name in names if part.strip("*") and fnmatchcase(name, part)), part)
        for part in path.split("/")
    )
