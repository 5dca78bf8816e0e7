"""Browser sessions. Each is signed with its reviewer's token, so any replica can check it, and
changing the token ends it."""

import hmac
import secrets
from urllib.parse import quote, unquote

from proxy.review.access import Access, Reviewers

LIFETIME_SECONDS = 7 * 86400


def new_session(access: Access, now: float) -> str:
    claim = f"{quote(access.name, safe='')}:{int(now + LIFETIME_SECONDS)}:{secrets.token_hex(8)}"
    return f"{claim}:{_signed(access, 'session', claim)}"


def verify_session(session: str, reviewers: Reviewers, now: float) -> Access | None:
    if not session.isascii() or session.count(":") != 3:
        return None
    name, ends_at, _, signature = session.split(":")
    access = reviewers.by_name.get(unquote(name))
    claim = session.rpartition(":")[0]
    if access and hmac.compare_digest(signature, _signed(access, "session", claim)):
        return access if now < int(ends_at) else None
    return None


def csrf_token(access: Access, session: str) -> str:
    return _signed(access, "csrf", session)


def _signed(access: Access, purpose: str, text: str) -> str:
    return hmac.digest(access.secret, f"{purpose} {text}".encode(), "sha256").hex()
