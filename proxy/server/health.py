"""The probes, on the agents' listener."""

from aiohttp import web

from proxy.guard import Guard
from proxy.listening.responses import probe


async def answer_probe(guard: Guard, path: str, *, draining: bool) -> web.Response:
    status, document = await probe(guard, path, draining=draining)
    return web.json_response(document, status=status)
