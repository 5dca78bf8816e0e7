"""Which of the four routes a reply takes, and what a contract says of a request.

`classify` tries each source of evidence, most specific first. The first `Diagnosis` names a
category, and `categories` maps that to a route for a read or a write.
"""

from proxy.core.routes.advice import next_step
from proxy.core.routes.categories import limit_wait
from proxy.core.routes.classify import (
    classify_http,
    classify_mcp,
    classify_result,
    classify_transport,
)
from proxy.core.routes.contracts import contract_effect, contract_tool_effect, idempotency_key
from proxy.core.routes.lookups import Lookup, lookup_for, read_lookup
from proxy.core.routes.types import HttpReply, HttpRequest, Outcome, Route
