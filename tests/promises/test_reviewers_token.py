"""The reviewer's token stays out of git, and is slow to guess."""

import subprocess
import sys

import pytest

NO_REVIEWERS = "admin: {}"
SLOWED = b"answers to it are slowed"


def untracked(folder):
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    listing = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore"]
    return subprocess.check_output(listing, cwd=folder, text=True).split()


@pytest.mark.parametrize(
    ("policy", "store"),
    [
        (NO_REVIEWERS, "sqlite:///.mayday/state.db"),
        (NO_REVIEWERS, "sqlite:///:memory:"),
        ("", "sqlite:///.mayday/state.db"),
        ("", "sqlite:///app/.mayday/stores/state.db"),
    ],
)
async def test_git_does_not_see_mayday_s_folder(mayday, tmp_path, policy, store):
    await mayday(policy, store=store)
    assert len([file for file in tmp_path.glob("**/.mayday/**/*") if file.is_file()]) > 1
    assert untracked(tmp_path) == ["policy-1.yaml"]


async def test_nor_one_that_was_there_already(mayday, tmp_path):
    (tmp_path / ".mayday").mkdir()
    (tmp_path / ".mayday/reviewer-token").write_text("from-an-earlier-start")
    await mayday(store="sqlite:///:memory:")
    assert untracked(tmp_path) == ["policy-1.yaml"]


def test_nor_the_one_that_mayday_run_makes(tmp_path):
    (tmp_path / "mayday.yaml").write_text(
        "listen: 127.0.0.1:0\nadmin: {listen: '127.0.0.1:0'}\ntokenizer: estimate\n"
        "upstreams: {crm: {kind: http, url: 'http://127.0.0.1:9'}}"
    )
    command = [sys.executable, "-m", "proxy", "run", "-c", "mayday.yaml", "--", "true"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / ".mayday/reviewer-token").exists()
    assert untracked(tmp_path) == ["mayday.yaml"]


@pytest.mark.parametrize("store", ["sqlite:///state.db", "sqlite:///data/state.db"])
async def test_the_users_own_folders_are_left_alone(mayday, tmp_path, store):
    await mayday(NO_REVIEWERS, store=store)
    assert not list(tmp_path.rglob(".gitignore"))


async def test_the_users_own_ignore_file_is_kept(mayday, tmp_path):
    (tmp_path / ".mayday").mkdir()
    (tmp_path / ".mayday/.gitignore").write_text("state.db*\n")
    await mayday(store="sqlite:///.mayday/state.db")
    assert (tmp_path / ".mayday/.gitignore").read_text() == "state.db*\n"


async def by_bearer(m, token):
    got = await m.review("GET", "/signals", headers={"Authorization": f"Bearer {token}"})
    return got.status, got.body


async def by_form(m, token):
    url = f"{m.review_url}/sign-in"
    async with m.http.post(url, data={"token": token}, allow_redirects=False) as reply:
        return reply.status, await reply.read()


async def by_cookie(m, token):
    got = await m.review("GET", "/signals", headers={"Cookie": f"mayday_session=ops:1:a:{token}"})
    return got.status, got.body


@pytest.mark.parametrize("guess", [by_bearer, by_form, by_cookie])
async def test_wrong_tokens_are_slowed_and_the_right_one_still_works(mayday, guess):
    m = await mayday()

    answers = [await guess(m, f"guess-{number}") for number in range(6)]

    assert [status for status, _ in answers] == [401] * 6
    assert [SLOWED in body for _, body in answers] == [False] * 5 + [True]
    assert (await by_bearer(m, m.token))[0] == 200
    assert (await by_form(m, m.token))[0] == 303
    assert SLOWED in (await by_bearer(m, "one-more"))[1]


async def test_asking_without_a_token_is_no_guess(mayday):
    m = await mayday()
    for _ in range(6):
        await m.review("GET", "/signals", headers={})
    assert SLOWED not in (await by_bearer(m, "a-slip"))[1]
