"""Reloading a changed policy. One process does it, so that its workers never disagree."""

import logging
import time
from operator import attrgetter

from proxy.cli.settings import Settings
from proxy.config.errors import PolicyError
from proxy.config.policy import Policy
from proxy.core.redaction import remember_secrets

WATCH_SECONDS = 1
SETTLE_SECONDS = 0.2
_RESTART_ONLY = attrgetter("listen", "admin.listen", "store", "tokenizer")

log = logging.getLogger(__name__)


class Reloader:
    def __init__(self, settings: Settings, policy: Policy) -> None:
        self.policy = policy  # the last good one
        self._settings = settings
        self._has_file = bool(settings.path and settings.path.is_file())

    def poll(self, requested: bool) -> Policy | None:
        """The new policy, if it is good and was edited or a reload was `requested`. This blocks."""
        if not (self._has_file and (requested or self._was_edited())):
            return None
        try:
            policy = self._settings.load()
            fault = self._reload_error(policy)
        except PolicyError as error:
            fault = "; ".join(map(str, error.problems))
        if fault:
            remember_secrets(self.policy.secrets())  # the workers' parent has no guard to do it
            log.error("Keeping the last good policy: %s", fault)
            return None
        self.policy = policy
        return policy

    def _was_edited(self) -> bool:
        """Wait until the files stop changing: a half-written policy can be valid but lack gates."""
        if (contents := self._settings.contents()) == self._settings.loaded:
            return False
        time.sleep(SETTLE_SECONDS)
        return self._settings.contents() == contents

    def _reload_error(self, policy: Policy) -> str | None:
        path = self._settings.path
        if path and not (self._settings.contents().get(path) or b"").strip():
            return f"{path} is empty"
        if _RESTART_ONLY(policy) != _RESTART_ONLY(self.policy):
            return "a change to listen, admin.listen, store or tokenizer needs a restart"
        return None
