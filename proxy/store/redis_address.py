"""From a URL to a connection, straight to Redis or to the primary that Sentinel names."""

import asyncio
import re
from collections import deque
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from redis import exceptions
from redis.asyncio.connection import AbstractConnection, Connection, parse_url

from proxy.store.protocol import StoreUnusable

_SENTINEL_PORT = 26379
_SENTINEL_SECONDS = 0.7  # for each, so that one that is silent leaves time to ask the others
_SENTINEL_URL = re.compile(
    r"(?P<scheme>rediss?)\+sentinel://(?P<login>[^/?#]*@)?(?P<hosts>[^/?#@]+)"
    r"/(?P<name>[^/?#@]+)(?P<rest>[/?].*)?"
)


class RedisAddress:
    def __init__(self, url: str) -> None:
        """Raises StoreUnusable. Nothing is connected yet."""
        self._sentinels: deque[AbstractConnection] = deque()
        self._primary_name = ""
        if "+sentinel://" in url.partition("?")[0]:
            options = self._read_sentinel_url(url)
        else:
            options = _options_of(url)
            where = options.get("path") or urlsplit(url).netloc.rpartition("@")[2]
            self.label = f"Redis at {where}"  # it holds no password
        if not re.fullmatch(r"[0-9]{1,2}", wait := options.pop("wait_for_replicas", "0")):
            raise StoreUnusable("In the store's URL, wait_for_replicas must be from 0 to 99.")
        self.wait_for_replicas = int(wait)
        self.connection = _connection(options)

    @property
    def has_sentinels(self) -> bool:
        return bool(self._sentinels)

    async def connect(self) -> None:
        if self._sentinels:
            assert isinstance(self.connection, Connection)
            self.connection.host, self.connection.port = await self._find_primary()
        await self.connection.connect()  # type: ignore[no-untyped-call]

    async def disconnect(self) -> None:
        await _disconnect(self.connection)

    def _read_sentinel_url(self, url: str) -> dict[str, Any]:
        if not (parts := _SENTINEL_URL.fullmatch(url)):
            raise StoreUnusable(
                "The store's Sentinel URL must look like "
                "redis+sentinel://host1:26379,host2:26379/PRIMARY_NAME/0."
            )
        self._primary_name = unquote(parts["name"])
        for host in parts["hosts"].split(","):
            options = _options_of(
                f"{parts['scheme']}://{parts['login'] or ''}{host}{parts['rest'] or ''}"
            )
            own = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
            sentinel = {"port": _SENTINEL_PORT} | options | own | {"db": 0}
            sentinel.pop("wait_for_replicas", None)
            self._sentinels.append(_connection(sentinel))
        self.label = f"Redis {self._primary_name} of the Sentinels at {parts['hosts']}"
        return options

    async def _find_primary(self) -> tuple[str, int]:
        """Each time from the next Sentinel, since one that is cut off names an old primary."""
        failure: Exception = exceptions.ConnectionError("no Sentinel answers")
        for _ in range(len(self._sentinels)):
            sentinel = self._sentinels[0]
            self._sentinels.rotate(-1)
            try:
                async with asyncio.timeout(_SENTINEL_SECONDS):
                    found = await execute(
                        sentinel, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._primary_name
                    )
                if found:
                    return found[0].decode(), int(found[1])
                failure = StoreUnusable(f"{self.label}: no Sentinel knows a primary of that name.")
            except (exceptions.AuthenticationError, exceptions.ResponseError) as error:
                failure = StoreUnusable(f"{self.label}: a Sentinel refuses: {error}")
            except (exceptions.RedisError, OSError):
                pass
            finally:
                await _disconnect(sentinel)
        raise failure


async def execute(connection: AbstractConnection, *command: str | bytes | float) -> Any:
    await connection.send_command(*command)
    return await connection.read_response()


async def _disconnect(connection: AbstractConnection) -> None:
    with suppress(exceptions.RedisError, OSError):
        await connection.disconnect(nowait=True)


def _options_of(url: str) -> dict[str, Any]:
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
    return options


def _connection(options: dict[str, Any]) -> AbstractConnection:
    # Callers have their own timeouts, and read replies as RESP2 bytes.
    options = options | {"socket_timeout": None, "protocol": 2, "decode_responses": False}
    try:
        connection: AbstractConnection = options.pop("connection_class", Connection)(**options)
    except (TypeError, ValueError, exceptions.RedisError) as error:
        raise StoreUnusable(f"The store's Redis URL has a bad option: {error}.") from None
    return connection
