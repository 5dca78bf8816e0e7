"""Tenants' keys and reviewers' tokens. The policy has each in clear, or as `sha256:HEX`."""

import hashlib
import re

HASHED = "sha256:"


def key_digest(key: str) -> bytes:
    """Of a key as it is presented. A presented hash is hashed again, and so is no key."""
    return hashlib.sha256(key.strip().encode(errors="backslashreplace")).digest()


def written_digest(written: str) -> bytes:
    """Of the key that a value in the policy stands for."""
    if written.startswith(HASHED):
        return bytes.fromhex(written.removeprefix(HASHED))
    return key_digest(written)


def hashed(key: str) -> str:
    return HASHED + key_digest(key).hex()


def checked_hash(written: str) -> str:
    """Anything else that looks like one would be a key in clear, which any reader could use."""
    if not written.lower().startswith(HASHED):
        return written
    if not re.fullmatch(f"{HASHED}[0-9a-f]{{64}}", written := written.lower()):
        raise ValueError("expected 64 hex digits after `sha256:`; `mayday new-key` makes them")
    if written == hashed(""):
        raise ValueError("this is the hash of an empty key")
    return written
