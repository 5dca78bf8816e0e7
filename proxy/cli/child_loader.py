"""Loading a policy in a process of its own. In a thread, a large one would delay requests."""

import gc
import multiprocessing
from multiprocessing.connection import Connection
from pathlib import Path

from proxy.config.errors import Issue, PolicyError, SourceLocation
from proxy.config.loader import load_policy
from proxy.config.policy import Policy


def load_in_child(path: Path | None) -> Policy:
    context = multiprocessing.get_context("spawn")  # a fork would copy other threads' locks
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_send_policy, args=(path, theirs), daemon=True)
    try:
        with ours:
            with theirs:
                child.start()
            loaded: Policy | PolicyError = ours.recv()
    except (EOFError, OSError):
        problem = Issue(SourceLocation(str(path)), "the process that was to read it failed")
        raise PolicyError([problem], [path] if path else []) from None
    child.join()
    if isinstance(loaded, PolicyError):
        raise loaded
    return loaded


def _send_policy(path: Path | None, pipe: Connection) -> None:
    gc.disable()  # it ends at once, and scanning the nodes would take a third of its time
    try:
        pipe.send(load_policy(path))
    except PolicyError as error:
        pipe.send(error)
