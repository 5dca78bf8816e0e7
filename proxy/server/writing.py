"""Writing much to a client, without the copy that aiohttp makes of each write."""

from aiohttp import web

from proxy.server.memory_budget import SMALL


async def write_whole(request: web.BaseRequest, response: web.Response) -> None:
    """The response lets go of a large body, since an idle connection keeps its last response."""
    body = response.body
    await response.prepare(request)
    if isinstance(body, bytes) and len(body) > SMALL:
        response.body = None
        await write_pieces(request, body)
    await response.write_eof()


async def write_pieces(request: web.BaseRequest, data: bytes) -> None:
    for start in range(0, len(data), SMALL):
        await request.writer.write(data[start : start + SMALL])
