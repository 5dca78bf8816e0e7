"""Getting the attention of someone whose terminal an agent has taken over."""

import asyncio
import html
import math
import os
import sys
import termios
import time
import tty
from contextlib import suppress

from rich.cells import set_cell_size

from proxy.cli.common import printable
from proxy.cli.review_client import NoToken, default_token
from proxy.config.policy import Policy
from proxy.review.access import Reviewers
from proxy.review.sessions import new_sign_in_code
from proxy.review.wording import duration

_FIRST_REMINDER_SECONDS = 30
_MAX_REMINDER_SECONDS = 300  # shorter than a sign-in link lasts, so the last one always works
_NOTIFYING_TERMINALS = ("iTerm.app", "ghostty", "WezTerm", "xterm-kitty", "foot")  # by OSC 9
_APPLE_SCRIPT = (
    "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend"
)


class Inbox:
    """Links to its pages. They sign in, if it is clear which reviewer the user is."""

    def __init__(self, policy: Policy, url: str) -> None:
        self.url = url
        self._access = None
        with suppress(NoToken):
            token = os.environ.get("MAYDAY_TOKEN") or default_token(policy)
            access = Reviewers(policy, token).find_by_token(token)
            self._access = None if access and access.salt else access  # only the store has that

    @property
    def signs_in(self) -> bool:
        return self._access is not None

    def link(self, path: str) -> str:
        code = self._access and new_sign_in_code(self._access, time.time())
        return f"{self.url}/sign-in/{code}{path}" if code else f"{self.url}{path}"


class Alerts:
    """Announces each stop, and again at growing intervals for as long as it stands."""

    def __init__(self, inbox: Inbox, url_option: str) -> None:
        self._inbox = inbox
        self._url_option = url_option
        self._times: dict[str, tuple[float, float]] = {}  # by signal: first said, and next due
        self._banners: dict[str, list[str]] = {}

    async def update(self, reasons: dict[str, str], now: float) -> None:
        """`reasons` has each signal that stops the run now."""
        had_banner = bool(self._banners)
        self._banners = {key: lines for key, lines in self._banners.items() if key in reasons}
        for signal_id, reason in reasons.items():
            await self._announce(signal_id, reason, now)
        if (had_banner or self._banners) and _is_raw():  # the agent may have drawn over it
            _draw_banner(next(iter(self._banners.values()), []))

    async def _announce(self, signal_id: str, reason: str, now: float) -> None:
        since, due = self._times.get(signal_id, (now, -math.inf))
        if now < due:
            return
        wait = min(max(now - since, _FIRST_REMINDER_SECONDS), _MAX_REMINDER_SECONDS)
        self._times[signal_id] = since, now + wait
        opening = "Stopped" if now == since else f"Still stopped after {duration(now - since)}"
        text = " ".join(printable(f"{opening}: {reason.rstrip('.')}.").split())
        link = self._inbox.link(path := f"/signals/{signal_id}")
        lines = [f"{text} To decide: mayday show {signal_id}{self._url_option}", f"Or open {link}"]
        if _is_raw():
            self._banners[signal_id] = lines
        else:
            log(*lines)
        if not sys.stderr.isatty():
            return
        _write(f"\a\x1b]9;Mayday: {text} {link}\x1b\\")
        if (os.environ.get("TERM_PROGRAM") or os.environ.get("TERM")) not in _NOTIFYING_TERMINALS:
            # Anyone can read a program's arguments, so this link doesn't sign in.
            await _notify_desktop(f"{text} {self._inbox.url}{path}")


def log(*lines: str) -> None:
    """On standard error, so that the command's output stays its own."""
    end = "\r\n" if _is_raw() else "\n"
    _write("".join(printable(f"mayday: {line}") + end for line in lines))


def _is_raw() -> bool:
    """Whether the agent reads keys and draws the screen, where a printed line would be lost."""
    with suppress(OSError, ValueError, termios.error):
        return not termios.tcgetattr(sys.stderr)[tty.LFLAG] & termios.ICANON
    return False


def _draw_banner(lines: list[str]) -> None:
    """On the top three rows: the first line cut to fit, and the link, which may wrap."""
    clear = "".join(f"\x1b[{row};1H\x1b[2K" for row in (3, 2, 1))
    text = ""
    if lines:
        width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        first = set_cell_size(printable(f"mayday: {lines[0]}"), width)
        text = f"\x1b[7m{first}\x1b[2;1H{lines[1]}"
    _write(f"\x1b7\x1b[0m{clear}{text}\x1b[0m\x1b8")  # with the cursor put back


def _write(text: str) -> None:
    with suppress(OSError):  # the terminal may have gone
        print(text, end="", file=sys.stderr, flush=True)


async def _notify_desktop(text: str) -> None:
    if sys.platform == "darwin":
        command = ["osascript", "-e", _APPLE_SCRIPT, "Mayday", text]
    else:
        command = ["notify-send", "Mayday", html.escape(text, quote=False)]  # its body is markup
    nowhere = asyncio.subprocess.DEVNULL
    with suppress(OSError):  # there may be no desktop
        await asyncio.create_subprocess_exec(
            *command, stdin=nowhere, stdout=nowhere, stderr=nowhere
        )
