"""From a store's URL to the store."""

from proxy.store.protocol import Store, StoreUnusable

SQLITE_PREFIX = "sqlite:///"
_REDIS_PREFIXES = ("redis://", "rediss://", "unix://", "redis+sentinel://", "rediss+sentinel://")


async def open_store(url: str) -> Store:
    """Raises `StoreUnusable` if retrying can't help. A Redis that is only down still opens."""
    if url.startswith(SQLITE_PREFIX) and url != SQLITE_PREFIX:
        from proxy.store.sqlite import SqliteStore

        return await SqliteStore.open(url.removeprefix(SQLITE_PREFIX))
    if url.startswith(_REDIS_PREFIXES):
        from proxy.store.redis import RedisStore

        return await RedisStore.open(url)
    # The URL is left out, since it may hold a password.
    raise StoreUnusable(
        "The store's URL must be sqlite:///relative/file.db, sqlite:////absolute/file.db, "
        "sqlite:///:memory:, redis://host:6379/0, rediss://host:6379/0, unix:///redis.sock "
        "or redis+sentinel://host:26379/PRIMARY_NAME/0."
    )
