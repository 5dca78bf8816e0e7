"""Clients of clouds and APIs. They have too many subcommands to list, so their verbs decide."""

import re
from collections.abc import Callable
from itertools import pairwise

from proxy.core.effects.shell.syntax import Command
from proxy.core.effects.vocabulary import WRITE_VERBS, wordset

_CHANGES = (WRITE_VERBS - wordset("configure generate exec execute evaluate eval")) | wordset("""
    deploy start stop resize scale patch import rb mb mv up upgrade submit change authorize
    deregister associate disassociate release failover swap drain
""")
_READS = wordset("list ls describe get show read logs tail wait validate help")
# These groups change only the client's own settings.
_LOCAL = wordset("config configure auth components extension account bicep sso")
_AWS_VALUES = wordset("--region --profile --output --endpoint-url --query")
_REMOTE = re.compile(r"[\w@.\0-]+:")
_LOCAL_URL = re.compile(r"\b(?:localhost|127\.0\.0\.1|0\.0\.0\.0)\b|\[::1\]")


def _operands(command: Command) -> list[str]:
    pairs = pairwise(command.words)
    return [w for before, w in pairs if not w.startswith("-") and before not in _AWS_VALUES]


def _copies_to_remote(command: Command) -> bool:
    return any(_REMOTE.match(word) for word in _operands(command)[-1:])


def _cloud_changes(command: Command) -> bool:
    operands = _operands(command)
    if _LOCAL.intersection(operands[:1]):
        return False
    if command.words[0] == "aws":  # the service comes first, and may be named like a verb
        operands = operands[1:] if operands[:1] == ["s3"] else operands[1:2]
    elif command.words[0] in ("gcloud", "az"):
        operands = operands[1:]
    for position, word in enumerate(operands):
        verb = word.removeprefix("batch-").partition("-")[0]
        if word in ("cp", "sync", "rsync", "copy"):
            return any("://" in path or _REMOTE.match(path) for path in operands[position + 2 :])
        if verb in _READS or word in ("start-query", "update-kubeconfig"):
            return False
        if verb in _CHANGES or word.startswith("run-"):
            return True
    return False


def _method(words: list[str]) -> str:
    found = re.search(r"\s(?:-[a-zA-Z]{0,8}X|--request|--method)[ =]?(\w+)", " ".join(words))
    return found[1].upper() if found else ""


def _curl_changes(command: Command) -> bool:
    """A POST is as often a query."""
    is_local = any(map(_LOCAL_URL.search, command.words))
    return _method(command.words) in ("DELETE", "PUT", "PATCH") and not is_local


def _forge_api_changes(command: Command) -> bool:
    words = command.words
    if words[1:2] != ["api"]:
        return False
    if "graphql" in words:
        return any(re.match(r"query=\s*mutation\b", word) for word in words)
    has_body = {"-f", "-F", "--field", "--raw-field", "--input"}.intersection(words)
    return (_method(words) or ("POST" if has_body else "GET")) != "GET"


_CLOUDS = wordset("aws gcloud gsutil az doctl hcloud linode-cli oci eksctl kops s3cmd rclone")

CHECKS: dict[str, Callable[[Command], bool]] = {
    **dict.fromkeys(_CLOUDS, _cloud_changes),
    **dict.fromkeys(("scp", "rsync"), _copies_to_remote),
    "curl": _curl_changes,
}
PUBLISH_CHECKS: dict[str, Callable[[Command], bool]] = dict.fromkeys(
    ("gh", "glab"), _forge_api_changes
)
