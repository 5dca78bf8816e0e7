"""A late answer may hold secrets, so it is stored under a key that only its request gives."""

import os
from contextlib import suppress
from hashlib import blake2b

from proxy.core.json import canonical
from proxy.guard.tools.attempts import Answer, Attempt
from proxy.guard.txn import decode, encode

_NONCE = 12


def seal(answer: Answer, key: bytes) -> bytes:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    nonce = os.urandom(_NONCE)
    return nonce + AESGCM(key).encrypt(nonce, encode(answer), None)


def unseal(sealed: bytes, attempt: Attempt, user: str | None) -> Answer | None:
    """None for a request with other credentials, or for another user."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    for identity in filter(None, (attempt.identity, attempt.former_identity)):
        with suppress(InvalidTag):
            cipher = AESGCM(key_of(attempt, identity, user))
            return decode(cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], None), Answer)
    return None


def key_of(attempt: Attempt, identity: str, user: str | None) -> bytes:
    request = [identity, attempt.credentials, attempt.use.name, *([user] if user else [])]
    return blake2b(canonical(request), digest_size=32, person=b"late answer").digest()
