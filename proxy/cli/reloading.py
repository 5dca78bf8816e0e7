"""Following the policy's files. One process does it, so that its workers never disagree."""

import logging
import time

from proxy.cli.settings import Settings
from proxy.config.policy import Policy
from proxy.config.problems import PolicyError
from proxy.core.redaction import remember_secrets

WATCH_SECONDS = 1
SETTLE_SECONDS = 0.2

log = logging.getLogger(__name__)


class Reloader:
    def __init__(self, settings: Settings, policy: Policy) -> None:
        self.policy = policy  # the last good one
        self._settings = settings
        self._has_file = bool(settings.path and settings.path.is_file())

    def poll(self, asked: bool) -> Policy | None:
        """The new policy, if it is good and was edited or `asked` for. This blocks."""
        if not (self._has_file and (asked or self._was_edited())):
            return None
        try:
            policy = self._settings.load()
            fault = self._fault_in(policy)
        except PolicyError as error:
            fault = "; ".join(map(str, error.problems))
        if fault:
            remember_secrets(self.policy.secrets())  # the workers' parent has no guard to do it
            log.error("Keeping the last good policy: %s", fault)
            return None
        self.policy = policy
        return policy

    def _was_edited(self) -> bool:
        """Half a policy can be a valid one without its gates, so the writing must have stopped."""
        if not self._settings.changed():
            return False
        contents = self._settings.contents()
        time.sleep(SETTLE_SECONDS)
        return self._settings.contents() == contents

    def _fault_in(self, policy: Policy) -> str | None:
        path = self._settings.path
        if path and not (self._settings.contents().get(path) or b"").strip():
            return f"{path} is empty"
        if _fixed_at_start(policy) != _fixed_at_start(self.policy):
            return "a change to listen, admin.listen, store or tokenizer needs a restart"
        return None


def _fixed_at_start(policy: Policy) -> tuple[str, ...]:
    return policy.listen, policy.admin.listen, policy.store, policy.tokenizer
