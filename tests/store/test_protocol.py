"""Both stores keep the protocol, in the same way."""

import asyncio
import math
import random
from types import MappingProxyType

import pytest

from proxy.store.protocol import (
    ABSENT,
    Add,
    Commit,
    CommitResult,
    Count,
    Put,
    Record,
    StoreUnavailable,
)
from tests.store.commits import commit, listed, values

ODD_TEXT = [
    "",
    "a*",
    "a?",
    "a[bc]",
    "a\\",
    "a/b",
    "a%",
    "a_",
    "a b\r\n",
    "a\0b",
    "é",
    "😀",
    "'; --",
]


async def test_an_empty_store_has_nothing(store):
    await store.ping()
    assert await store.get(["a"]) == [None]
    assert await store.versions(["a"]) == [ABSENT]
    assert await store.counts(["a"]) == [Count(0, 0)]
    assert await store.page("a", limit=5) == []
    assert await store.size("a") == await store.sweep(1e12, 5) == await store.purge("") == 0
    assert await store.get([]) == await store.versions([]) == await store.counts([]) == []
    assert await store.commit(commit()) == CommitResult()


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize("value", [b"", bytes(range(256)), b"x" * 3_000_000], ids=len)
async def test_a_record_takes_its_commits_id_as_version(store, value, durable):
    first = commit(Put("a", value), expect={"a": ABSENT}, durable=durable)
    assert await store.commit(first) == CommitResult()
    record = Record("a", value, first.id)
    assert await store.get(["a", "b", "a"]) == [record, None, record]


async def test_versions_that_differ_only_in_the_last_bit_are_told_apart(store):
    await store.commit(Commit(2**62, puts=[Put("a", b"1")]))
    assert await store.versions(["a"]) == [2**62]
    assert (await store.commit(commit(Put("a", b"2"), expect={"a": 2**62 - 1}))).stale
    assert not (await store.commit(commit(Put("a", b"2"), expect={"a": 2**62}))).stale


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize("expect", [{"a": ABSENT}, {"a": 8}, {"a": 7, "missing": 7}])
async def test_a_stale_commit_changes_nothing(store, expect, durable):
    await store.commit(Commit(7, puts=[Put("a", b"1")]))
    changes = Put("a", None), Put("b", b"2", lists={"l": 1}), Add("n", used=1)
    outcome = await store.commit(commit(*changes, expect=expect, durable=durable))
    assert outcome == CommitResult(stale=True)
    assert await values(store, "a", "b") == [b"1", None]
    assert await store.counts(["n"]) == [Count()]
    assert await store.size("l") == 0


async def test_a_commit_may_only_check(store):
    await store.commit(Commit(7, puts=[Put("a", b"1")]))
    check = commit(expect={"a": 7, "b": ABSENT})
    assert await store.commit(check) == CommitResult()
    await store.commit(commit(Put("b", b"2")))
    assert (await store.commit(check)).stale


async def test_a_counter_may_reach_its_limit_and_not_pass_it(store):
    outcome = await store.commit(commit(Add("n", used=6, held=4, limit=10), Add("m", used=1)))
    assert outcome == CommitResult(counts={"n": Count(6, 4), "m": Count(1, 0)})
    adds = Add("m", used=1), Add("n", held=1, limit=10), Add("z", used=1, limit=0)
    outcome = await store.commit(commit(Put("a", b"1"), *adds))
    assert outcome == CommitResult(over="n", counts={"n": Count(6, 4)})
    assert await store.counts(["m", "n", "z"]) == [Count(1, 0), Count(6, 4), Count()]
    assert await values(store, "a") == [None]


async def test_stale_is_reported_before_over(store):
    outcome = await store.commit(commit(Add("n", used=2, limit=1), expect={"a": 5}))
    assert outcome == CommitResult(stale=True)


async def test_counters_are_exact_up_to_where_they_stop(store):
    top = 2**53
    await store.commit(commit(Add("n", used=top - 1), Add("m", used=3, held=-5)))
    assert await store.counts(["n", "m"]) == [Count(top - 1, 0), Count(3, -5)]
    assert (await store.commit(commit(Add("n", used=1, limit=top)))).counts == {"n": Count(top, 0)}
    assert (await store.commit(commit(Add("n", held=1, limit=top)))).over == "n"
    outcome = await store.commit(commit(Add("n", used=10**30, limit=10**40)))
    assert outcome.counts == {"n": Count(top, 0)}
    assert (await store.commit(commit(Add("n", used=1 - top)))).counts == {"n": Count(1, 0)}


async def test_a_repeated_commit_is_applied_once_even_after_later_ones(store):
    first = commit(Put("a", b"1"), Add("n", used=5), expect={"a": ABSENT})
    outcome = await store.commit(first)
    await store.commit(commit(Put("a", b"2"), Add("n", used=1)))
    assert await store.commit(first) == outcome == CommitResult(counts={"n": Count(5, 0)})
    assert await values(store, "a") == [b"2"]
    assert await store.counts(["n"]) == [Count(6, 0)]


async def test_a_refused_commit_may_be_tried_again(store):
    await store.commit(commit(Add("n", held=1)))
    second = commit(Add("n", held=1, limit=1))
    assert (await store.commit(second)).over == "n"
    await store.commit(commit(Add("n", held=-1)))
    assert await store.commit(second) == CommitResult(counts={"n": Count(0, 1)})


async def test_lists_are_kept_replaced_and_left(store):
    await store.commit(commit(Put("a", b"1", lists=MappingProxyType({"x": 1, "y": 2}))))
    kept = commit(Put("a", b"2"))
    await store.commit(kept)
    [item] = await store.page("y", limit=5)
    assert (item.record, item.score) == (Record("a", b"2", kept.id), 2.0)
    await store.commit(commit(Put("a", b"3", lists={"y": 5, "z": 6})))
    assert [await listed(store, name) for name in "xyz"] == [[], [(5, "a")], [(6, "a")]]
    await store.commit(commit(Put("a", b"4", lists={})))
    assert [await store.size(name) for name in "xyz"] == [0, 0, 0]


async def test_a_deleted_record_comes_back_without_its_lists_or_expiry(store):
    await store.commit(commit(Put("a", b"1", expires_at=1, lists={"x": 1})))
    await store.commit(commit(Put("a", None), Put("never there", None), Put("a", b"2")))
    assert await store.size("x") == await store.sweep(9, 9) == 0
    assert await values(store, "a") == [b"2"]


@pytest.mark.parametrize("score", [1766683082.1234567, 0.1, -3.5, 1e-300, 2.0**53, 1e300, math.inf])
async def test_scores_come_back_exactly(store, score):
    await store.commit(commit(Put("a", b"", lists={"l": score}), Put("b", b"", lists={"l": score})))
    assert await listed(store, "l", until=score) == [(score, "a"), (score, "b")]
    assert await listed(store, "l", after=(score, "a")) == [(score, "b")]
    assert await listed(store, "l", until=math.nextafter(score, -math.inf)) == []


async def test_pages_agree_with_sorting_for_any_cursor(store):
    dice = random.Random(1)
    keys = [*ODD_TEXT, "Z", "\uffff", *(f"k{n}" for n in range(200))]
    entries = sorted((float(dice.randrange(4)), key) for key in keys if dice.random() < 0.8)
    await store.commit(commit(*(Put(key, b"", lists={"l": score}) for score, key in entries)))
    assert await store.size("l") == len(entries)
    for _ in range(400):
        after = dice.choice([None, *[(dice.randrange(-1, 9) / 2, dice.choice(keys))] * 4])
        until, descending = dice.choice([None, -1, 0, 1.5, 2]), dice.random() < 0.5
        limit = dice.choice([0, 1, 7, 1000])
        expected = [
            entry
            for entry in sorted(entries, reverse=descending)
            if (until is None or entry[0] <= until)
            and (after is None or (entry < after if descending else entry > after))
        ]
        found = await listed(store, "l", limit, after=after, until=until, descending=descending)
        assert found == expected[:limit]


async def test_what_expired_is_read_until_it_is_swept(store):
    puts = [Put(f"r{n}", b"1", expires_at=10, lists={"l": n}) for n in range(3)]
    later = Put("later", b"1", expires_at=10.5), Add("later", used=1, expires_at=11)
    await store.commit(commit(*puts, *later, Add("n", used=1, expires_at=9), Put("kept", b"1")))
    assert await store.sweep(8, 100) == await store.sweep(10, 0) == 0
    assert await values(store, "r0") == [b"1"]
    assert [await store.sweep(10, 3) for _ in range(3)] == [3, 1, 0]
    assert await values(store, "r0", "r2", "later", "kept") == [None, None, b"1", b"1"]
    assert await store.counts(["n", "later"]) == [Count(), Count(1, 0)]
    assert await store.size("l") == 0


@pytest.mark.parametrize("expiries", [(10, 20), (30, 20), (None, 20), (10, None, 20), (5, 30, 20)])
async def test_the_last_expiry_counts(store, expiries):
    for expiry in expiries:
        await store.commit(commit(Put("a", b"1", expiry), Add("n", used=1, expires_at=expiry)))
    assert [await store.sweep(now, 9) for now in (15, 19, 20)] == [0, 0, 2]


async def test_without_an_expiry_a_put_clears_it_and_an_add_keeps_it(store):
    await store.commit(commit(Put("a", b"1", expires_at=10), Add("n", used=1, expires_at=10)))
    await store.commit(commit(Put("a", b"2"), Add("n", used=1)))
    assert await store.sweep(1e12, 9) == 1
    assert await values(store, "a") == [b"2"]
    assert await store.counts(["n"]) == [Count()]


@pytest.mark.parametrize("prefix", ODD_TEXT)
async def test_any_text_is_a_key_a_list_name_and_a_literal_prefix(store, prefix):
    keys = [*ODD_TEXT, *(text + "\U0010ffff!" for text in ODD_TEXT), "ab", "A*"]
    for key in keys:
        put = Put(key, key.encode(), expires_at=1, lists={key: 1})
        await store.commit(commit(put, Add(key, used=1, expires_at=1), expect={key: ABSENT}))
    kept = [key for key in keys if not key.startswith(prefix)]
    assert await store.purge(prefix) == 2 * (len(keys) - len(kept))
    for key in keys:
        assert await values(store, key) == [key.encode() if key in kept else None]
        assert await store.counts([key]) == [Count(int(key in kept), 0)]
        assert await listed(store, key) == [(1, key)] * (key in kept)
    assert await store.sweep(1, 1000) == 2 * len(kept)


async def test_thousands_of_keys_at_once(store):
    keys = [f"t/{n}" for n in range(9000)]
    await store.commit(
        commit(*(Put(key, b"1") for key in keys), expect=dict.fromkeys(keys, ABSENT))
    )
    assert await values(store, *keys) == [b"1"] * len(keys)
    assert len(set(await store.versions(keys))) == 1
    assert await store.purge("t/") == len(keys)


async def test_thousands_of_callers_share_a_limit_and_get_their_own_answers(store):
    async def reserve(n):
        outcome = await store.commit(commit(Put(f"k{n}", b"%d" % n), Add("n", held=1, limit=2000)))
        assert await values(store, f"k{n}") == [None if outcome.over else b"%d" % n]
        return outcome.over is None

    assert sum(await asyncio.gather(*map(reserve, range(3000)))) == 2000


async def test_a_cancelled_caller_disturbs_no_other(store):
    await store.commit(commit(*(Put(f"k{n}", b"%d" % n) for n in range(50))))
    calls = [asyncio.create_task(values(store, f"k{n}")) for n in range(50)]
    await asyncio.sleep(0)
    for call in calls[::2]:
        call.cancel()
    assert await asyncio.gather(*calls[1::2]) == [[b"%d" % n] for n in range(1, 50, 2)]


async def test_a_commit_that_cannot_be_encoded_changes_nothing(store):
    with pytest.raises(UnicodeEncodeError):
        await store.commit(commit(Add("n", used=1), Put("a", b"1"), Put("\ud800", b"2")))
    assert await values(store, "a") == [None]
    assert await store.counts(["n"]) == [Count()]


async def test_a_closed_store_is_unavailable(store):
    await store.close()
    with pytest.raises(StoreUnavailable, match="closed"):
        await store.ping()
