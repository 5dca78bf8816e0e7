"""Reading which models a request names, for a policy that has an `allow`."""

import asyncio
import re

from proxy.server.request_context import RequestContext
from proxy.wire.http_bodies import read_body
from proxy.wire.model_names import models_named

# The other requests that run no model may be large uploads, which are not read.
_NAMES_A_MODEL = re.compile(r"(?:tokens|tokenize|/cachedContents)/*\Z", re.IGNORECASE)


async def read_models(ctx: RequestContext, *, runs_model: bool) -> list[str]:
    """An empty name stands for a model that runs without being named."""
    if not ctx.policy.has_allow:
        return []
    document = None
    if runs_model or _NAMES_A_MODEL.search(ctx.path):
        await ctx.reserve_parse_memory(content := await ctx.content())
        kind = ctx.headers.get("Content-Type", "")
        document = (await asyncio.to_thread(read_body, content, kind, "")).document
    names = models_named(ctx.path, ctx.query, document)
    return names or ([""] if runs_model and ctx.method == "POST" else [])
