"""A kept reply may hold secrets, so it is stored under a key that only its request gives."""

import os
from hashlib import blake2b

from proxy.core.json import canonical
from proxy.core.transaction import Value, decode, encode

_NONCE_BYTES = 12


def derive_key(*secrets: str) -> bytes:
    return blake2b(canonical(list(secrets)), digest_size=32, person=b"late answer").digest()


def encrypt(value: object, key: bytes) -> bytes:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    nonce = os.urandom(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, encode(value), None)


def decrypt(data: bytes, key: bytes, kind: type[Value]) -> Value | None:
    """None with another key."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    try:
        return decode(AESGCM(key).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None), kind)
    except InvalidTag:
        return None
