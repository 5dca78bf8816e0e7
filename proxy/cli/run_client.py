"""One run, through the agents' API, since the proxy may be in another process."""

import os
from typing import Any
from urllib.parse import quote

import aiohttp

from proxy.cli.run_history import StartedRun
from proxy.config.access_keys import key_digest, written_digest
from proxy.config.policy import Policy

FAILURES = (aiohttp.ClientError, TimeoutError, ValueError)

JsonObject = dict[str, Any]


class RunError(Exception):
    pass


class RunClient:
    def __init__(self, http: aiohttp.ClientSession, url: str, policy: Policy, run: StartedRun):
        self.id, self.tenant = run.id, run.tenant or "default"
        prefix = f"/t/{quote(run.tenant)}" if run.tenant else ""
        self.url = f"{url}{prefix}/r/{quote(run.id, safe='', errors='replace')}"
        entry = policy.tenant(self.tenant)
        self._headers = {"Mayday-Key": _key_among(entry.keys)} if entry and entry.keys else {}
        self._http = http

    async def request(self, method: str, path: str, body: JsonObject | None = None) -> JsonObject:
        url = f"{self.url}/mayday/v1{path}"
        try:
            async with self._http.request(method, url, json=body, headers=self._headers) as reply:
                view: JsonObject = await reply.json(content_type=None)
        except FAILURES as error:
            raise RunError(f"Mayday did not answer: {str(error) or 'it timed out'}") from None
        if reply.status != 200:
            raise RunError(f"Mayday refused the run: {view.get('detail')}")
        return view


def _key_among(written: list[str]) -> str:
    """If the policy has only hashes, the key is in the environment, for the command to send."""
    digests = set(map(written_digest, written))
    for key in (*written, *os.environ.values()):
        if key_digest(key) in digests:
            return key.strip()
    raise RunError("The policy has only a hash of the tenant's key. Put the key in MAYDAY_KEY.")
