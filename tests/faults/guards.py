"""Guards with no sockets around them, on a store that can lose a commit's reply."""

from proxy.core.call import Call, fingerprint_of
from proxy.core.caller import Caller
from proxy.core.conversation import ModelReply, ModelRequest, RawCall, Usage
from proxy.core.model.call import ModelCall
from proxy.core.routes import HttpReply, HttpRequest, classify_http, classify_transport
from proxy.store.protocol import StoreUnavailable


class Deaf:
    """While `deaf`, the next commit that changes what it read is made, and reported as failed."""

    def __init__(self, store):
        self.deaf = False
        self._store = store

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def commit(self, commit):
        outcome = await self._store.commit(commit)
        if self.deaf and not (outcome.stale or outcome.over) and commit.puts and commit.expect:
            self.deaf = False
            raise StoreUnavailable("The reply was lost.")
        return outcome


def call(method, path):
    name = f"crm {method} {path}"
    where = {"upstream": "crm", "origin": "http", "method": method, "path": path}
    return Call(name, {}, fingerprint_of({}), request_key=name, **where)


def outcome(status, method="POST"):
    """With no status, the connection broke."""
    if status is None:
        return classify_transport("connection_terminated", writes=True)
    request = HttpRequest(method, writes=method != "GET")
    return classify_http(request, HttpReply(status), None, 0)


def turn(guard, run, most):
    """A model call that reserves exactly `most` tokens."""
    request = ModelRequest(document={}, model="m", output_limit=most)
    return guard.reserve_model(Caller("default", run), ModelCall(request, "openai"))


def reply(tokens, number):
    call = RawCall(f"call_{number}", "delete_account", f'{{"id": {number}}}')
    return ModelReply(calls=[call], usage=Usage(0, tokens))
