"""From a URL to a connection, and what is checked and loaded each time it connects."""

import hashlib
import logging
import re
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

from redis import exceptions
from redis.asyncio.connection import AbstractConnection, Connection, parse_url

from proxy.store.protocol import FORMAT, StoreUnusable, check_format

log = logging.getLogger(__name__)

_FORMAT_KEY = "mayday:format"
_RECOMMENDED_SETTINGS = {
    "appendonly": ("yes", "a restart of Redis can lose pauses and decisions"),
    "appendfsync": ("always", "a crash of Redis's machine can lose pauses and decisions"),
    "maxmemory-policy": ("noeviction", "a full Redis can drop pauses and budgets"),
}


def _source(name: str) -> bytes:
    folder = files("proxy.store") / "lua"
    return (folder / "shared.lua").read_bytes() + (folder / f"{name}.lua").read_bytes()


_SOURCES = {name: _source(name) for name in ("commit", "versions", "page", "sweep", "remove")}

# How the command that runs each script begins.
SCRIPTS = {
    name: (b"EVALSHA", hashlib.sha1(source, usedforsecurity=False).hexdigest().encode(), b"0")
    for name, source in _SOURCES.items()
}


def connection_for(url: str) -> tuple[AbstractConnection, str]:
    """The connection, not yet made, and a name for it that holds no password."""
    try:
        options: dict[str, Any] = dict(parse_url(url))
    except ValueError:
        # Its message can quote a part of the password.
        raise StoreUnusable(
            "The store's Redis URL has a bad port or option. In a password, percent-encode "
            "characters such as / # ? and @."
        ) from None
    parts = urlsplit(url)
    if parts.scheme == "unix":
        valid = "path" in options
    else:
        valid = "host" in options and re.fullmatch(r"(/\d*)?/?", parts.path) is not None
    if not valid or parts.fragment:
        raise StoreUnusable(
            "The store's Redis URL must look like redis://host:6379/0 or unix:///redis.sock?db=0."
        )
    # The pipeline has its own timeout, and reads replies as RESP2 bytes.
    options.update(socket_timeout=None, protocol=2, decode_responses=False)
    try:
        connection = options.pop("connection_class", Connection)(**options)
    except (TypeError, ValueError, exceptions.RedisError) as error:
        raise StoreUnusable(f"The store's Redis URL has a bad option: {error}.") from None
    return connection, f"Redis at {options.get('path') or parts.netloc.rpartition('@')[2]}"


async def prepare(connection: AbstractConnection, label: str) -> None:
    """For each new connection, since the server behind an address can change."""
    # Read first: a Redis that is full or read-only refuses even a write that would do nothing.
    while (found := await _execute(connection, "GET", _FORMAT_KEY)) is None:
        await _execute(connection, "SET", _FORMAT_KEY, FORMAT, "NX")
    if not found.isdigit():
        raise StoreUnusable(f"{label} holds another program's data in {_FORMAT_KEY}.")
    check_format(int(found), label)
    for source in _SOURCES.values():
        await _execute(connection, "SCRIPT", "LOAD", source)


async def check_settings(connection: AbstractConnection, label: str) -> None:
    for setting, (wanted, risk) in _RECOMMENDED_SETTINGS.items():
        try:
            found = await _execute(connection, "CONFIG", "GET", setting)
        except exceptions.ResponseError:  # hosted services often forbid CONFIG
            log.info("%s doesn't show its settings, so they were not checked.", label)
            return
        if found and (value := found[1].decode()) != wanted:
            log.warning("%s has %s %s, not %s: %s.", label, setting, value, wanted, risk)


async def _execute(connection: AbstractConnection, *command: str | bytes | int) -> Any:
    await connection.send_command(*command)
    return await connection.read_response()
