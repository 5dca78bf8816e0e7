import json
import subprocess
import sys

import msgspec
import pytest

from proxy.core.triggers import TriggerState, reset_after_resume
from tests.triggers.watched import Watched

LOCKED = "Error: the account is locked by another process"
DIFFERENT = ["no such account", "bad date format", "disk quota", "wrong region", "gateway down"]


def test_the_same_call_with_the_same_error_pauses_on_the_third():
    run = Watched()
    assert [run.fails("update_account", LOCKED, id=7) for _ in range(3)] == [[], [], ["same_error"]]
    (finding,) = run.findings
    assert (finding.type, finding.action) == ("tool_failure", "pause")
    assert finding.reason == "update_account failed 3 times with the same error"
    assert [evidence.summary for evidence in finding.evidence] == [LOCKED]


@pytest.mark.parametrize("count", [2, 3, 5, 12, 20])
def test_same_error_fires_on_exactly_its_count_with_text_and_reads_between(count):
    run = Watched(same_error={"count": count, "similarity": 0.8})
    for turn in range(count):
        assert not run.fired
        run.user("continue")
        run.reads("get_account", "unchanged")
        run.result("update", LOCKED, {"plan": turn}, effect="write", failed=True)
    assert run.fired == ["same_error"]


@pytest.mark.parametrize(("similarity", "fired"), [(0.8, ["same_error"]), (0.9, [])])
def test_similarity_is_the_share_of_words_in_common(similarity, fired):
    run = Watched(same_error={"count": 2, "similarity": similarity})
    run.fails("pay", "one two three four five six seven eight nine")
    assert run.fails("pay", "one two three four five six seven eight ten") == fired


def test_request_ids_and_clocks_do_not_make_an_error_new():
    run = Watched()
    for n in range(3):
        run.fails("pay", f"2027-01-15T08:00:0{n}Z declined after {n}1 ms, request id: ab-{n}")
    assert run.fired == ["same_error"]


@pytest.mark.parametrize(
    "text", ["An error occurred while running the tool. Please try again.", ""]
)
def test_an_error_that_says_nothing_needs_the_same_call(text):
    run = Watched()
    for account in range(3):
        assert not run.fails("update", text, id=account)
    run = Watched()
    assert [run.fails("update", text, id=1) for _ in range(3)][-1] == ["same_error"]


def test_a_success_or_an_edit_starts_the_count_again():
    run = Watched()
    for attempt in range(3):
        run.fails("bash", "Exit code 1\n1 failed", command="pytest")
        run.writes("edit", "done", new=attempt)
    assert not run.fired
    run = Watched()
    for _ in range(2):
        run.fails("ping", LOCKED)
        run.fails("ping", LOCKED)
        run.reads("ping", "pong")
    assert not run.fired


def test_editing_and_testing_in_a_shell_is_no_streak():
    run = Watched()
    for attempt, error in enumerate(DIFFERENT):
        run.writes("edit", "done", new=attempt)
        run.fails("bash", f"Exit code 1\n{error}", command="pytest")
    assert not run.fired


def test_misses_scattered_through_a_batch_are_not_one_error():
    run = Watched()
    for user in range(30):
        failed = user % 4 == 0
        text = "Error: user not found" if failed else f"user {user}"
        run.result("get_user", text, {"id": user}, effect="read", failed=failed)
    assert not run.fired


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_tool_failures_fires_on_exactly_its_count(count):
    run = Watched(tool_failures={"count": count})
    for n in range(count):
        assert not run.fired
        run.reads("look", f"page {n}", page=n)
        run.result("update", DIFFERENT[n], {}, effect="write", failed=True, error_class=str(n))
    assert run.fired == ["tool_failures"]


def test_a_success_ends_a_tools_streak():
    run = Watched(tool_failures={"count": 3})
    for n, error in enumerate(DIFFERENT[:4]):
        run.fails("update", error, n=n)
        if n == 1:
            run.writes("update", "saved")
    assert not run.fired


def test_ignoring_same_error_is_not_overruled_by_other_defaults():
    run = Watched(same_error={"action": "ignore"})
    for _ in range(30):
        run.fails("update", LOCKED)
    assert not run.fired


def test_a_trigger_that_notifies_does_not_hide_one_that_pauses():
    run = Watched(same_error={"count": 2, "action": "notify"}, tool_failures={"count": 3})
    fired = [run.fails("update", LOCKED) for _ in range(3)]
    assert fired == [[], ["same_error"], ["tool_failures"]]


@pytest.mark.parametrize(("same_call", "fired"), [(True, ["mixed_errors"]), (False, [])])
def test_retries_that_fail_in_different_ways(same_call, fired):
    run = Watched()
    for n, error in enumerate(["KeyError: 'plan'", "HTTP 503 busy", "OSError: reset by peer"]):
        run.fails("update", error, id=0 if same_call else n)
    assert run.fired == fired


@pytest.mark.parametrize(("one_works", "fired"), [(False, ["tool_hopping"]), (True, [])])
def test_hopping_between_tools(one_works, fired):
    run = Watched()
    for tool, error in zip(["search", "browse", "fetch", "search"], DIFFERENT, strict=False):
        run.result(tool, error, {}, effect="read", failed=not (one_works and tool == "browse"))
    assert run.fired == fired


@pytest.mark.parametrize(("visible", "fired"), [(True, ["timeout"]), (False, [])])
def test_a_timeout_matters_where_a_user_waits(visible, fired):
    run = Watched({"user_visible": visible})
    assert run.result("crm GET /a", "", {}, effect="read", failed=True, timeout=True) == fired
    assert run.fails("search", "Error: the request timed out") == fired
    assert not run.fails("lookup", "Error: no such account")
    assert not run.reads("docs", "What to do when a request timed out")


def test_a_low_trust_tool_standing_in_for_one_that_failed():
    run = Watched({"tools": {"low_trust": ["web_*"]}})
    assert not run.calls("web_search")
    run.fails("crm_lookup", LOCKED)
    assert not run.calls("erp_lookup")
    assert run.calls("web_search") == ["low_trust_fallback"]
    run.reads("crm_lookup", "found")
    run.fails("web_search", "Error: busy")
    assert not run.calls("web_search")
    assert not run.calls("web_fetch")


@pytest.mark.parametrize("length", [1, 2, 3, 5, 8])
def test_a_cycle_of_any_short_length(length):
    run = Watched(loop={"count": 3}, no_progress={"action": "ignore"})
    for step in range(3 * length):
        assert not run.fired
        run.reads("open", f"file {step % length}", path=step % length)
    assert run.fired == ["loop"]
    assert run.findings[0].type == "unknown_blocker"


@pytest.mark.parametrize("length", [1, 2, 3, 8])
def test_the_default_policy_ends_a_cycle(length):
    run = Watched()
    for step in range(5 * length):
        run.writes("toggle", "done", switch=step % length)
    assert (run.findings[0].type, run.findings[0].action) == ("unknown_blocker", "pause")


@pytest.mark.parametrize(("says", "fired"), [("FAIL: no heading", ["loop"]), ("0 failed", [])])
def test_edits_that_never_change_bad_news(says, fired):
    run = Watched()
    for attempt in range(5):
        run.writes("edit", "edited", new=attempt)
        run.writes("bash", says, command="python check.py")
    assert run.fired == fired


@pytest.mark.parametrize(
    ("settings", "says", "tries"),
    [
        ({}, "The printer cannot be reached.", 4),
        ({"count": 6}, "The printer cannot be reached.", 6),
        ({"problems": 2}, "The printer cannot be reached.", 2),
        ({}, "The printer is ready.", None),
        ({}, f"{'A long manual. ' * 20} A printer cannot fax.", None),
    ],
)
def test_a_check_outside_a_shell_that_keeps_saying_no(settings, says, tries):
    run = Watched(loop=settings)
    fired = []
    for attempt in range(1, 8):
        run.writes("change_setting", "changed", setting=attempt)
        fired += [attempt] if run.reads("check_printer", says) else []
    assert next(iter(fired), None) == tries


@pytest.mark.parametrize(("tool", "arguments"), [("bash", {"command": "pytest"}), ("test", {})])
def test_a_problem_that_is_fixed_each_time_is_no_loop(tool, arguments):
    run = Watched()
    for feature in range(8):
        run.writes("edit", "done", test=feature)
        run.fails(tool, "1 failed", **arguments)
        run.writes("edit", "done", code=feature)
        run.writes(tool, "all passed", **arguments)
    assert not run.fired


@pytest.mark.parametrize(
    ("tool", "text", "arguments"),
    [
        ("get_job", "running", {}),
        ("get_job", {"status": "running", "log": "x" * 500}, {}),
        ("get_operation", {"done": False}, {}),
        ("get_job_status", "3", {}),
        ("bash", "", {"command": "sleep 5; ls out/"}),
        ("inbox_peek", "[]", {}),
    ],
)
def test_polling_is_no_loop(tool, text, arguments):
    run = Watched(loop={"polling": ["inbox_*"]})
    for _ in range(20):
        run.reads(tool, text, **arguments)
        run.reads("get_log", "nothing new")
    run.reads(tool, "done", **arguments)
    assert not run.fired


def test_paging_and_batch_work_are_no_loops():
    run = Watched()
    for page in range(30):
        run.reads("next_page", f"rows {page}")
        run.reads("get_schema", "id, name")
    for row in range(30):
        run.writes("send_email", "sent", to=row)
        for check in ("lint", "types", "commit"):
            run.writes(check, "ok")
    assert not run.fired


@pytest.mark.parametrize("new_request", [True, False])
def test_a_lookup_for_each_new_request_is_no_loop(new_request):
    run = Watched()
    for turn in range(8):
        run.user(f"And item {turn}?" if new_request else "continue")
        run.reads("get_cart", "two items")
    assert bool(run.fired) is not new_request


@pytest.mark.parametrize(("every", "fired"), [(2, ["no_progress"]), (3, [])])
def test_no_progress(every, fired):
    run = Watched()
    for step in range(16):
        failed = step % every == 1
        run.result(f"tool_{step}", f"text {step}", {}, effect="read", failed=failed)
    assert run.fired == fired


def test_read_failing_edit_failing_test_over_and_over():
    run = Watched()
    for _ in range(3):
        run.reads("read", "def add(a, b): ...", path="a.py")
        run.fails("edit", "Error: old text not found", path="a.py")
        run.fails("bash", "Exit code 1\n1 failed", command="pytest")
    assert run.fired == ["same_error", "same_error"]


def test_after_a_resume_the_count_starts_again_and_the_steps_remain():
    run = Watched()
    for _ in range(3):
        run.fails("update", LOCKED)
    reset_after_resume(run.watch)
    assert [step.summary for step in run.watch.steps] == [LOCKED] * 3
    assert [run.fails("update", LOCKED) for _ in range(3)] == [[], [], ["same_error"]]


def test_the_watch_stays_small_and_holds_no_secret():
    secret = "ghp_" + "a1B2c3D4e5F6" * 3
    run = Watched()
    for step in range(100):
        words = " ".join(f"w{step}x{n}" for n in range(2000))
        run.fails(f"update_customer_record_{step}", f"Error: {secret} {words} \ud800")
        run.user(f"{secret} {words}" if step < 3 else "")
    assert len(run.stored) < 3700
    assert secret not in repr(run.findings) + run.stored.decode()


def test_another_process_remembers_the_same():
    program = (
        "from tests.triggers.watched import Watched; run = Watched(); run.user('Where is it?');"
        "run.fails('update', 'Error: the account is locked', id=7); print(run.stored)"
    )
    outputs = {
        subprocess.check_output([sys.executable, "-c", program], env={"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(outputs) == 1


def test_counts_that_the_first_release_stored_go_on():
    run = Watched()
    for _ in range(2):
        run.fails("update", LOCKED)
    stored = json.loads(run.stored)
    del stored["batch_steps"]
    stored["failures"] = [failure[:6] for failure in stored["failures"]]
    run.watch = msgspec.json.decode(json.dumps(stored), type=TriggerState)
    assert run.fails("update", LOCKED) == ["same_error"]
