"""Writing a response whose body is all in memory."""

from aiohttp import web

_PIECE = 128 * 1024


async def write_whole(request: web.BaseRequest, response: web.Response) -> None:
    """aiohttp would copy a large body, and keep it for as long as the connection then idles."""
    body = response.body
    await response.prepare(request)
    if isinstance(body, bytes) and len(body) > _PIECE:
        response.body = None
        for start in range(0, len(body), _PIECE):
            await request.writer.write(body[start : start + _PIECE])
    await response.write_eof()
