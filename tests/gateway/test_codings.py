import gzip
import sys
import tracemalloc
import zlib
from contextlib import suppress

import brotli
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.core.errors import BadInput, TooLarge
from proxy.wire.codings import Decoder, decode, decode_start

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CODINGS = [
    ("gzip", gzip.compress),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ("br", lambda data: brotli.compress(data, quality=1)),
    ("zstd", zstd.compress),
    ("GZIP, identity, zstd", lambda data: zstd.compress(gzip.compress(data))),
]
each_coding = pytest.mark.parametrize(("name", "compress"), CODINGS)
TEXT = b"".join(b"line %d\n" % number for number in range(90_000))


@each_coding
@pytest.mark.parametrize("size", [1, 999, 10**7])
def test_pieces_of_any_size_decode_alike(name, compress, size):
    text = TEXT[:3000] if size == 1 else TEXT + bytes(2**20)
    packed, decoder = compress(text), Decoder(name, len(text))
    pieces = [decoder.feed(packed[at : at + size]) for at in range(0, len(packed), size)]
    decoder.finish()
    assert b"".join(pieces) == text


@pytest.mark.parametrize(("name", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_every_member_counts(name, compress):
    assert decode(compress(b"one ") + compress(b"two"), name, 100) == b"one two"


@each_coding
def test_a_bomb_is_refused_before_it_is_expanded(name, compress):
    bomb = compress(bytes(40 * 2**20))
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge, match="1,000,000 bytes"):
            decode(bomb, name, 10**6)
        assert tracemalloc.get_traced_memory()[1] < 5 * 2**20
    finally:
        tracemalloc.stop()
    assert decode_start(bomb, name, 1000) == (bytes(1000), False)


@each_coding
def test_a_body_that_stops_short_is_not_whole(name, compress):
    cut = compress(TEXT)[:-20]
    with pytest.raises(BadInput, match="breaks off"):
        decode(cut, name, 10**7)
    start, whole = decode_start(cut, name, 10**7)
    assert TEXT.startswith(start) and not whole


def test_unknown_and_endlessly_stacked_codings_are_named():
    with pytest.raises(BadInput, match="not gzip, deflate, br or zstd"):
        decode(b"x", "compress", 100)
    with pytest.raises(TooLarge, match="more than 4"):
        decode(b"x", "gzip," * 5, 100)


@settings(max_examples=300)
@given(st.sampled_from(CODINGS), st.integers(0, 60), st.binary(max_size=20))
def test_damage_is_bad_input_and_nothing_else(coding, at, noise):
    name, compress = coding
    packed = compress(TEXT[:100])
    with suppress(BadInput):
        assert len(decode(packed[:at] + noise + packed[at:], name, 1000)) <= 1000
