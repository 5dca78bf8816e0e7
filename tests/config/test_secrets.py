import hashlib

import pytest

from proxy.cli.run_environment import without_tokens
from proxy.config.errors import PolicyError
from proxy.config.loader import load_policy, parse_policy
from proxy.core import redaction

KEY, TOKEN = "acme-0123456789-abcdef", "ada-0123456789-abcdef"
KEY_HASH, TOKEN_HASH = (
    f"sha256:{hashlib.sha256(one.encode()).hexdigest()}" for one in (KEY, TOKEN)
)
HASHED = f"""
tenants: {{acme: {{keys: ["{KEY_HASH.upper()}"], require_approval: [{{tool: "* POST /refunds"}}]}}}}
admin: {{reviewers: {{ada: {{token: "{TOKEN_HASH}"}}}}}}
"""


async def test_a_hashed_key_works_and_is_neither_forwarded_nor_stored(mayday, tool):
    m = await mayday(HASHED)
    m.token = TOKEN
    for header in ("Mayday-Key", "Authorization", "x-api-key"):
        assert (await m.get("/crm/orders", headers={header: KEY})).status == 200
        assert (await m.get("/t/acme/crm/orders", headers={header: KEY_HASH})).status == 401
    assert (await m.get(f"/crm/orders?key={KEY}")).status == 200
    assert len(tool.requests) == 4 and KEY not in repr(tool.requests)

    await m.post("/crm/refunds", {"note": f"for {KEY}"}, headers={"Mayday-Key": KEY})
    assert (await m.signal())["blocked_calls"][0]["arguments"] == {"note": "for [redacted]"}
    m.token = TOKEN_HASH
    assert (await m.review("GET", "/signals")).status == 401


def test_an_agent_is_not_handed_a_token_whose_hash_is_in_the_policy():
    given = {"MINE": TOKEN, "OTHER": "x"}
    assert without_tokens(parse_policy(HASHED), given) == {"OTHER": "x"}


@pytest.mark.parametrize(
    ("key", "problem"),
    [
        ("sha256:abc", "expected 64 hex digits"),
        (f"sha256:{hashlib.sha256().hexdigest()}", "hash of an empty key"),
        (KEY, "also a key of the tenant `acme`"),
        (TOKEN, "also the token of the reviewer `ada`"),
    ],
)
def test_a_bad_or_reused_hash_is_refused(key, problem):
    with pytest.raises(PolicyError, match=problem):
        parse_policy(HASHED.replace("]}}", f']}}, bolt: {{keys: ["{key}"]}}}}', 1))


def with_file(folder, data):
    if data is not None:
        (folder / "value").write_bytes(data)
    (folder / "p.yaml").write_text('defaults: {paused: {message: "<${file:value}>"}}')
    return load_policy(folder / "p.yaml")


@pytest.mark.parametrize(
    ("data", "value"),
    [
        (b"a ${B}: [", "a ${B}: ["),
        (b"one\n", "one"),
        (b"\xef\xbb\xbfone\r\n", "one"),
        (b"one\ntwo\n\n", "one\ntwo\n"),
    ],
)
def test_a_file_gives_its_text_without_the_last_newline(tmp_path, data, value):
    policy = with_file(tmp_path, data)
    assert policy.defaults.paused.message == f"<{value}>"
    assert policy.secrets() == [value]


@pytest.mark.parametrize(
    ("data", "problem"),
    [(None, "No such file"), (b"\n", "empty"), (b"\xe9", "not UTF-8"), (b"x" * 70_000, "64 KB")],
    ids=range(4),
)
def test_a_file_that_will_not_do_is_named_and_watched(tmp_path, data, problem):
    with pytest.raises(PolicyError, match=f"p.yaml:1: .*file value.*{problem}") as caught:
        with_file(tmp_path, data)
    assert tmp_path / "value" in caught.value.files


def test_a_variable_named_file_keeps_its_default():
    policy = parse_policy("defaults:\n  fallback_model: ${file:-small}", environ={})
    assert policy.defaults.fallback_model == "small"


def test_thousands_of_keys_are_all_redacted(monkeypatch):
    for name in ("_known", "_longest_known", "_known_by_ending"):
        monkeypatch.setattr(redaction, name, getattr(redaction, name))
    redaction.remember_secrets(f"{n}/plum-{n % 7}x" for n in range(1000, 6000))
    said = redaction.redact("1001/plum-0x, 1001/plum-1x, 1002%2Fplum-1x and 5999/plum-0x")
    assert said == "[redacted], 1001/plum-1x, [redacted] and [redacted]"
