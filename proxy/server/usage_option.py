"""Some servers reject the `stream_options` with which Mayday asks for a stream's usage."""

from weakref import WeakKeyDictionary

from proxy.server.upstream import Target, UpstreamReply
from proxy.wire.codings import decode_start

_ERROR_READ = 64 * 1024
_MAX_MODELS = 256

# By model, since a gateway has several servers behind it.
_rejected: WeakKeyDictionary[Target, set[int]] = WeakKeyDictionary()


def may_ask(target: Target, model: str) -> bool:
    return target.upstream.ask_for_usage and hash(model) not in _rejected.get(target, ())


async def is_rejection(reply: UpstreamReply) -> bool:
    """The body is left to be read again."""
    if reply.status != 400:
        return reply.status == 422  # a schema's refusal, which may not name the field
    body, _ = decode_start(await reply.peek_start(_ERROR_READ), reply.coding, _ERROR_READ)
    return b"stream_options" in body or b"include_usage" in body


def remember_rejection(target: Target, model: str) -> None:
    models = _rejected.setdefault(target, set())
    if len(models) >= _MAX_MODELS:
        models.clear()
    models.add(hash(model))  # a name may be long
