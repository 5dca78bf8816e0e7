"""Secrets planted in a running Mayday turn up in no store, log or notification.

Set MAYDAY_LEAK_EXAMPLES for a longer search.
"""

import asyncio
import json
import os
import random
import re
import string
from itertools import count
from typing import NamedTuple

import re2
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from tests.ops.scenes import POLICY, SCENES, Stage, words_for_the_agent
from tests.ops.steps import raw_store
from tests.support.mayday import until
from tests.support.model import FORMATS

EXAMPLES = int(os.environ.get("MAYDAY_LEAK_EXAMPLES", "2"))
OWN_KEY = "qvzhtkwmplxrbndfjgcs"  # the policy's, which only its being there gives away
PIECE = 10  # characters of a secret that count as a leak

fresh = random.Random(0)  # a value is planted once, so that a leak is traced to its own example


class Planted(NamedTuple):
    text: str
    secret: str  # the part of it that must not be found
    may_be_stored: bool = False


def noise(length):
    return "".join(fresh.choices(string.ascii_letters + string.digits, k=length - 2)) + "7Q"


def within(template, length=32):
    def make():
        secret = noise(length)
        return Planted(template.format(secret), secret)

    return make


def card(separator):
    def make():
        digits = [4, *fresh.choices(range(10), k=14)]
        total = sum(sum(divmod(d * (2 - i % 2), 10)) for i, d in enumerate(digits))
        number = "".join(map(str, [*digits, -total % 10]))
        text = separator.join(number[i : i + 4] for i in range(0, 16, 4))
        return Planted(text, text)

    return make


def address():
    name = noise(14).lower()
    return Planted(f"{name}@example.com", name, may_be_stored=True)


KINDS = {
    "openai key": within("sk-proj-{}"),
    "github token": within("ghp_{}", 36),
    "stripe key": within("sk_live_{}"),
    "jwt": within("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{}"),
    "bearer token": within("Authorization: Bearer {}"),
    "password": within("password={}", 14),
    "password in json": within('{{"password": "{}"}}', 14),
    "password in a url": within("postgres://app:{}@db/main", 14),
    "key in a url": within("https://api.example/v1?api_key={}"),
    "the policy's key": lambda: Planted(OWN_KEY, OWN_KEY),
    "card": card(""),
    "spaced card": card(" "),
    "dashed card": card("-"),
    "address": address,
}


def leaks(planted, haystack):
    """Each planted secret of which a piece is there, with what stands around it."""
    owners = {}
    for scene, one in planted:
        secret = one.secret.lower()
        width = PIECE + 2 * (not secret.isalnum())
        for piece in (secret[at : at + width] for at in range(len(secret) - width + 1)):
            for space in (" ", "%20", "+"):
                owners[piece.replace(" ", space).encode()] = f"{scene}: {one.text or 'its own key'}"
    options = re2.Options()
    options.max_mem, options.encoding = 1 << 28, re2.Options.Encoding.LATIN1
    haystack = haystack.lower()
    found = re2.finditer(b"|".join(map(re.escape, owners)), haystack, options)
    return {owners[hit[0]]: haystack[max(0, hit.start() - 120) : hit.end() + 50] for hit in found}


async def test_no_planted_secret_is_kept_or_told(mayday, store_url, model, tool, hook):
    m = await mayday(
        POLICY, hook=hook.url, own_key=OWN_KEY, process=True, options=("--log-level", "debug")
    )
    loop, runs = asyncio.get_running_loop(), count()

    async def nothing_pending():
        headers = {"Authorization": f"Bearer {m.token}"}
        async with m.http.get(f"{m.review_url}/metrics", headers=headers) as reply:
            return "mayday_pending_notifications 0.0" in await reply.text()

    async def play(kinds, padding, format, stream):
        log_start, planted = len(m.log), []
        hook.requests.clear()
        for scene in SCENES:
            here = [KINDS[kind]() for kind in kinds]
            words = ("so then it " * 60)[:padding]
            text = " ".join([words, *(one.text for one in here), "failed"]).strip()
            if scene is words_for_the_agent:  # it gets them as written, so they wait in the store
                here = [one._replace(may_be_stored=one.secret != OWN_KEY) for one in here]
            run, credential = f"job-{next(runs)}", noise(24)
            await scene(Stage(m, model, tool, run, text, format, stream, credential))
            assert await m.signals(run_id=run, tenant="default"), f"{scene.__name__}: no signal"
            planted += [(scene.__name__, one) for one in (*here, Planted("", credential))]
        await until(nothing_pending)
        assert len(hook.requests) >= len(SCENES)
        places = {
            "store": raw_store(store_url),
            "log": json.dumps(m.log[log_start:]).encode(),
            "notifications": b"\n".join(request.body for request in hook.requests),
        }
        found = []
        for place, haystack in places.items():
            assert leaks([("no secret", Planted("", "crm POST /refunds"))], haystack), place
            sought = [(s, one) for s, one in planted if place != "store" or not one.may_be_stored]
            found += [f"In the {place}: {leak}" for leak in leaks(sought, haystack).items()]
        assert not found, "\n".join(found)

    @settings(
        max_examples=EXAMPLES,
        database=None,
        derandomize="MAYDAY_LEAK_EXAMPLES" not in os.environ,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(
        kinds=st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=4),
        padding=st.integers(0, 520),  # so that secrets straddle the places where text is cut
        format=st.sampled_from(FORMATS),
        stream=st.booleans(),
    )
    @example(kinds=list(KINDS), padding=0, format="chat", stream=False)
    @example(kinds=list(KINDS)[::-1], padding=0, format="responses", stream=True)
    @example(kinds=["address"], padding=147, format="messages", stream=True)
    @example(kinds=["spaced card"], padding=184, format="gemini", stream=False)
    def holds(kinds, padding, format, stream):
        asyncio.run_coroutine_threadsafe(play(kinds, padding, format, stream), loop).result()

    await asyncio.to_thread(holds)
