"""Browser sessions. Each is signed with its reviewer's token, so any replica can check it, and
changing the token ends it."""

import hmac
import re
import secrets
from urllib.parse import quote, unquote

from proxy.review.access import Access, Reviewers

LIFETIME_SECONDS = 7 * 86400
CODE_SECONDS = 600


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


def new_sign_in_code(access: Access, now: float) -> str:
    """Stands in for the token in a link. It is short, so that the link fits a terminal's line."""
    claim = f"{int(now + CODE_SECONDS):08x}{secrets.token_hex(3)}"
    return claim + _signed(access, "sign-in", claim)[:24]


class SignInCodes:
    """Takes each code once. Another replica, or this one restarted, relies on its expiry."""

    def __init__(self) -> None:
        self._used: dict[str, int] = {}  # with when each expires

    def redeem(self, code: str, reviewers: Reviewers, now: float) -> Access | None:
        self._used = {used: ends_at for used, ends_at in self._used.items() if now < ends_at}
        if not re.fullmatch("[0-9a-f]{38}", code) or code in self._used:
            return None
        claim, signature, ends_at = code[:14], code[14:], int(code[:8], 16)
        for access in reviewers.by_name.values() if now < ends_at else ():
            if hmac.compare_digest(signature, _signed(access, "sign-in", claim)[:24]):
                self._used[code] = ends_at
                return access
        return None


def csrf_token(access: Access, session: str) -> str:
    return _signed(access, "csrf", session)


def _signed(access: Access, purpose: str, text: str) -> str:
    return hmac.digest(access.salt + access.secret, f"{purpose} {text}".encode(), "sha256").hex()
