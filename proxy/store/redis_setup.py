"""The scripts, and what is checked each time a connection is made."""

import hashlib
import logging
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

from redis import exceptions
from redis.asyncio.connection import AbstractConnection

from proxy.store.protocol import FORMAT, StoreUnusable, check_format
from proxy.store.redis_address import RedisAddress, execute

log = logging.getLogger(__name__)

FORMAT_KEY = "mayday:format"
IDENTITY_KEY = "mayday:identity"
_RECOMMENDED_SETTINGS = {
    "appendonly": ("yes", "a restart of Redis can lose pauses and decisions"),
    "appendfsync": ("always", "a crash of Redis's machine can lose pauses and decisions"),
    "maxmemory-policy": ("noeviction", "a full Redis can drop pauses and budgets"),
}
_WRONG_MODES = {
    b"cluster": "is a Redis Cluster, which Mayday can't use: a commit spans keys in many slots. "
    "Use one primary, with Sentinel for failover.",
    b"sentinel": "is a Sentinel. Its URL is redis+sentinel://HOST:PORT/PRIMARY_NAME.",
}


@cache
def _source(*names: str) -> bytes:
    folder = files("proxy.store") / "lua"
    return b"".join((folder / f"{name}.lua").read_bytes() for name in ("shared", *names))


_SOURCES = {
    name: _source("check", name)
    for name in ("commit", "read", "versions", "page", "size", "time", "sweep", "remove")
}

# How the command that runs each script begins.
SCRIPTS = {
    name: (b"EVALSHA", hashlib.sha1(source, usedforsecurity=False).hexdigest().encode(), b"0")
    for name, source in _SOURCES.items()
}


async def connect(address: RedisAddress) -> bool:
    """Check the server, which can change behind an address. True if it has a Mayday store."""
    connection, label, about = address.connection, address.label, {}
    try:
        await address.connect()
    except exceptions.ResponseError as error:
        if "cluster mode" in str(error):  # where there is only database 0
            raise StoreUnusable(f"{label} {_WRONG_MODES[b'cluster']}") from None
        raise
    await execute(connection, "PING")  # if a password is missing, this says so plainly
    with suppress(exceptions.ResponseError):  # some hosted services have no HELLO
        hello = await execute(connection, "HELLO", 2)
        about = dict(zip(hello[::2], hello[1::2], strict=True))
    if wrong := _WRONG_MODES.get(about.get(b"mode", b"")):
        raise StoreUnusable(f"{label} {wrong}")
    if address.has_sentinels and about.get(b"role") == b"replica":
        raise exceptions.ConnectionError("Sentinel names a server that is no longer the primary")
    if (found := await execute(connection, "GET", FORMAT_KEY)) is None:
        return False
    if not found.isdigit():
        raise StoreUnusable(f"{label} holds another program's data in {FORMAT_KEY}.")
    check_format(int(found), label)
    return True


async def set_format(connection: AbstractConnection) -> None:
    await execute(connection, "SET", FORMAT_KEY, FORMAT, "NX")


async def load_scripts(connection: AbstractConnection) -> None:
    for source in _SOURCES.values():
        await execute(connection, "SCRIPT", "LOAD", source)


async def run_script(connection: AbstractConnection, name: str, *arguments: Any) -> Any:
    """One that serving doesn't run, so that it goes without `lua/check.lua`."""
    return await execute(connection, "EVAL", _source(name), 0, *arguments)


async def check_settings(address: RedisAddress) -> None:
    label = address.label
    for setting, (wanted, risk) in _RECOMMENDED_SETTINGS.items():
        try:
            found = await execute(address.connection, "CONFIG", "GET", setting)
        except exceptions.ResponseError:  # hosted services often forbid CONFIG
            log.info("%s doesn't show its settings, so they were not checked.", label)
            return
        if found and (value := found[1].decode()) != wanted:
            log.warning("%s has %s %s, not %s: %s.", label, setting, value, wanted, risk)
