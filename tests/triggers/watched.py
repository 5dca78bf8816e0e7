"""A run as the triggers see it. Its watch is stored and read back at every step."""

import msgspec

from proxy.config.rules import Rules
from proxy.core import triggers
from proxy.core.call import Call
from proxy.core.hashing import digest
from proxy.core.json import canonical

NOW = 1_800_000_000.0  # 2027-01-15T08:00:00Z


def parse_call(tool, arguments=None):
    return Call(tool, arguments or {}, digest(canonical(arguments or {})))


class Watched:
    def __init__(self, rules=None, **settings):
        self.rules = Rules.model_validate({**(rules or {}), "triggers": settings})
        self.watch = triggers.TriggerState()
        self.findings = []

    @property
    def fired(self):
        return [finding.trigger for finding in self.findings]

    @property
    def stored(self):
        return msgspec.json.encode(self.watch)

    def reads(self, tool, text, **arguments):
        return self.result(tool, text, arguments, effect="read", failed=False)

    def writes(self, tool, text, **arguments):
        return self.result(tool, text, arguments, effect="write", failed=False)

    def fails(self, tool, text, **arguments):
        return self.result(tool, text, arguments, effect="write", failed=True)

    def result(self, tool, text, arguments, **fields):
        text = text if isinstance(text, str) else msgspec.json.encode(text).decode()
        result = triggers.ToolResult(parse_call(tool, arguments), tool, text=text, **fields)
        return self._keep(triggers.observe_result(self.watch, result, self.rules, NOW))

    def user(self, text):
        return self._keep(triggers.observe_user(self.watch, text, self.rules))

    def calls(self, tool, **arguments):
        before = self.stored
        findings = triggers.check_retry(self.watch, parse_call(tool, arguments), tool, self.rules)
        assert self.stored == before
        return self._keep(findings)

    def _keep(self, findings):
        self.watch = msgspec.json.decode(self.stored, type=triggers.TriggerState)
        self.findings += findings
        return [finding.trigger for finding in findings]
