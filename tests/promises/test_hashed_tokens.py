"""Whoever can read a token's hash in the policy is no reviewer."""

import time

from proxy.config.access_keys import hashed, key_digest
from proxy.core.hosts import SESSION_COOKIE
from proxy.review.access import Access
from proxy.review.sessions import new_session, new_sign_in_code
from tests.support.mayday import TOKEN

POLICY = f"admin: {{reviewers: {{ops: {{token: '{hashed(TOKEN)}'}}}}}}"


async def test_a_hash_signs_no_session_and_the_token_signs_in_on_every_replica(mayday):
    one, other = await mayday(POLICY), await mayday(POLICY)

    async def status_with(session):
        headers = {"Cookie": f"{SESSION_COOKIE}={session}"}
        return (await other.review("GET", "/signals", headers=headers)).status

    from_the_hash = Access("ops", key_digest(TOKEN))
    assert await status_with(new_session(from_the_hash, time.time())) == 401
    link = f"{one.review_url}/sign-in/{new_sign_in_code(from_the_hash, time.time())}/runs"
    async with one.http.get(link, allow_redirects=False) as reply:
        assert (reply.status, list(reply.cookies)) == (303, [])

    url = f"{one.review_url}/sign-in"
    async with one.http.post(url, data={"token": TOKEN}, allow_redirects=False) as reply:
        assert await status_with(reply.cookies[SESSION_COOKIE].value) == 200
