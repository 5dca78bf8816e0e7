from itertools import count

from proxy.review.access import Access
from proxy.review.throttle import MAX_ENTRIES, RESET_SECONDS, Throttle

OPS = Access("ops", b"secret")
_numbers = count()


def guess():
    return f"guess-{next(_numbers)}"


def after_guesses(address, throttle=None):
    throttle = throttle or Throttle()
    for _ in range(2000):
        throttle.delay(address, guess(), 0)
    return throttle


def test_the_delay_doubles_up_to_a_limit():
    throttle = Throttle()
    delays = [throttle.delay("192.0.2.1", guess(), 0) for _ in range(11)]
    assert delays == [0] * 5 + [0.125, 0.25, 0.5, 1, 2, 2]


def test_a_right_token_waits_like_a_wrong_one_but_only_once():
    throttle = after_guesses("192.0.2.1")
    assert [throttle.delay("192.0.2.1", who, 0) for who in (OPS, OPS, guess())] == [2, 0, 2]


def test_a_reviewer_who_had_signed_in_never_waits():
    throttle = Throttle()
    throttle.delay("192.0.2.1", OPS, 0)
    assert after_guesses("192.0.2.1", throttle).delay("192.0.2.1", OPS, 0) == 0


def test_addresses_count_apart_except_within_an_ipv6_network():
    throttle = after_guesses("2001:db8::1", after_guesses("::ffff:192.0.2.1"))
    others = ("2001:db8::2", "2001:db8:1::1", "192.0.2.1", "::ffff:192.0.2.2", "fe80::1%eth0", None)
    assert [throttle.delay(address, guess(), 0) for address in others] == [2, 0, 2, 0, 0, 0]


def test_failures_are_forgotten_after_a_quiet_time():
    assert after_guesses("192.0.2.1").delay("192.0.2.1", guess(), RESET_SECONDS + 1) == 0


def test_only_the_latest_addresses_are_remembered():
    throttle = after_guesses("192.0.2.1")
    for number in range(MAX_ENTRIES):
        throttle.delay(f"2001:db8:{number:x}::1", guess(), 0)
    assert throttle.delay("192.0.2.1", guess(), 0) == 0


def test_the_same_wrong_token_again_waits_only_a_little():
    throttle = after_guesses("192.0.2.1")
    assert [throttle.delay("192.0.2.1", "stale", 0) for _ in range(3)] == [2, 0.125, 0.125]
