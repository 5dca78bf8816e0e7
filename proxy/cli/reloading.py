"""Reloading a changed policy. One process does it, so that its workers never disagree."""

import logging
import time
from operator import attrgetter

from proxy.cli.child_loader import load_in_child
from proxy.cli.settings import Settings
from proxy.config.errors import Issue, PolicyError, SourceLocation
from proxy.config.loader import load_policy
from proxy.config.policy import Policy
from proxy.core.redaction import remember_secrets
from proxy.core.reload_failure import ReloadFailure, reload_failure_of

WATCH_SECONDS = 1
SETTLE_SECONDS = 0.2
_INLINE_BYTES = 16 * 1024  # read in less time than a process takes to start
_RESTART_ONLY = attrgetter("listen", "admin.listen", "store", "tokenizer")

log = logging.getLogger(__name__)


class Reloader:
    def __init__(self, settings: Settings, policy: Policy) -> None:
        self.policy = policy  # the last good one
        self.failure: ReloadFailure | None = None  # until a reload works
        self._settings = settings
        self._has_file = bool(settings.path and settings.path.is_file())

    def poll(self, requested: bool) -> Policy | ReloadFailure | None:
        """None unless a file was edited or a reload was `requested`. This blocks."""
        if not (self._has_file and (requested or self._was_edited())):
            return None
        size = sum(len(content or b"") for content in self._settings.contents().values())
        try:
            policy = self._settings.load(load_in_child if size > _INLINE_BYTES else load_policy)
            self._check(policy)
        except PolicyError as error:
            remember_secrets(self.policy.secrets())  # the workers' parent has no guard to do it
            self.failure = reload_failure_of(error.problems)
            log.error("Keeping the last good policy: %s", "; ".join(map(str, error.problems)))
            return self.failure
        self.policy, self.failure = policy, None
        return policy

    def _was_edited(self) -> bool:
        """Wait until the files stop changing: a half-written policy can be valid but lack gates."""
        if (contents := self._settings.contents()) == self._settings.loaded:
            return False
        time.sleep(SETTLE_SECONDS)
        return self._settings.contents() == contents

    def _check(self, policy: Policy) -> None:
        path = self._settings.path
        if path and not (self._settings.contents().get(path) or b"").strip():
            cause = "the file is empty"
        elif _RESTART_ONLY(policy) != _RESTART_ONLY(self.policy):
            cause = "a change to listen, admin.listen, store or tokenizer needs a restart"
        else:
            return
        raise PolicyError([Issue(SourceLocation(str(path)), cause)])
