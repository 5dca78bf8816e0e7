import asyncio
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import tiktoken
from hypothesis import given
from hypothesis import strategies as st

from proxy.metering.tokens import TokenCounter
from tests.support.needs import require

O200K_FILE = "fb374d419588a4632f3f557e76b4b70aebbca790"  # tiktoken's name for it in the cache


@pytest.fixture(scope="module")
def counter():
    vocabulary = Path(os.environ["TIKTOKEN_CACHE_DIR"], O200K_FILE)
    require(vocabulary.exists(), "no local copy of o200k_base; `make test` gets one")
    counter = TokenCounter("tiktoken")
    counter.start()
    counter._loader.join()
    return counter


def reference(*texts):
    return sum(len(tiktoken.get_encoding("o200k_base").encode_ordinary(text)) for text in texts)


async def test_counts_are_tiktokens_own_the_first_time_and_after(counter):
    texts = ["Hello, world!", "", "日本語のテキスト", "<|endoftext|>", "Hello, world!", "a\ud800b"]
    assert (counter.status, counter.detail) == ("tiktoken", "o200k_base")
    assert await counter.count(iter(texts)) == reference(*texts)
    assert await counter.count([*texts, "one more"]) == reference(*texts, "one more")


@given(st.lists(st.sampled_from([*"aAé日'sS1/.,_ \t\r\n\xa0", "  ", "'ll", "\u0301"])).map("".join))
def test_text_is_split_into_tiktokens_own_tokens(counter, text):
    own = tiktoken.get_encoding("o200k_base").encode_ordinary(text)
    assert counter._encoding.encode_ordinary(text) == own


def test_tiktoken_is_still_built_as_the_loader_assumes(counter):
    own, shared = counter._encoding, tiktoken.get_encoding("o200k_base")
    assert shared._pat_str.count(r"|\s+(?!\S)") == 1, "the pattern is no longer regrouped"
    assert shared._mergeable_ranks and not own._mergeable_ranks, "the table is no longer freed"
    assert own.encode_ordinary("Hello, world!") == shared.encode_ordinary("Hello, world!")


async def test_long_text_is_cut_between_words(counter):
    text = "The quarterly reconciliation found discrepancies. " * 2000
    assert (
        await asyncio.gather(counter.count([text]), counter.count([text])) == [reference(text)] * 2
    )


async def test_a_million_spaces_are_counted(counter):
    assert await counter.count([" " * 1_000_000]) == pytest.approx(
        reference(" " * 8000) * 125, 0.05
    )


async def test_the_cache_is_bounded_and_keeps_no_text(counter):
    text = " ".join(["a private", "prompt"])
    references = sys.getrefcount(text)
    for batch in range(100):
        await counter.count([text, *(f"{batch} {n}" for n in range(1000))])
    assert len(counter._recent) + len(counter._older) <= 65_536
    assert await counter.count([text]) == 3
    assert sys.getrefcount(text) == references


async def test_estimate_counts_bytes_and_says_why(caplog):
    caplog.set_level("INFO")
    counter = TokenCounter("estimate")
    counter.start()
    assert await counter.count(["12345678", "日本語語", "x", ""]) == 2 + 3 + 1
    assert counter.status == "estimate"
    assert "tokenizer: estimate" in counter.detail and counter.detail in caplog.text


@pytest.mark.parametrize("download", ["hangs", "fails"])
def test_without_a_vocabulary_it_estimates_and_can_exit(tmp_path, download):
    """The download goes to a web proxy on loopback, which never answers or is not listening."""
    script = f"""
import asyncio
from proxy.metering.tokens import TokenCounter
counter = TokenCounter("tiktoken")
counter.start()
counter._loader.join({1 if download == "hangs" else None})
print(counter.status, asyncio.run(counter.count(["12345678"])), counter.detail)
"""
    with socket.socket() as web_proxy:
        web_proxy.bind(("127.0.0.1", 0))
        if download == "hangs":
            web_proxy.listen()
        env = {
            "TIKTOKEN_CACHE_DIR": str(tmp_path),
            "https_proxy": f"http://127.0.0.1:{web_proxy.getsockname()[1]}",
            "PYTHONPATH": str(Path(__file__).parent.parent),
        }
        done = subprocess.run(
            [sys.executable, "-c", script], env=env, capture_output=True, text=True, check=True
        )
    assert done.stdout.startswith("estimate 2 ")
    assert ("could not be loaded" in done.stderr) == (download == "fails")
