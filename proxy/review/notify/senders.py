"""One attempt at sending a packet: to a webhook, to Slack, or to a command."""

import asyncio
import json
import os
import signal
import tempfile
from contextlib import suppress
from datetime import UTC, datetime

import aiohttp

from proxy.config.review import Destination, signing_key
from proxy.review.notify.messages import Payload, slack_message

_MAX_ERROR_BYTES = 2000


class DeliveryError(Exception):
    """Its message never holds the URL, which is a secret."""

    def __init__(self, cause: str, *, final: bool = False) -> None:
        super().__init__(cause)
        self.final = final


async def send(http: aiohttp.ClientSession, to: Destination, id_: str, payload: Payload) -> None:
    body = json.dumps(slack_message(payload) if to.slack else payload)
    try:
        async with asyncio.timeout(to.timeout):
            if to.command:
                await _run(to.command, id_, body)
            elif to.slack:
                await _post(http, to.slack, body, {})
            elif to.webhook:
                await _post(http, to.webhook, body, _signed(to.secret, id_, body))
    except TimeoutError:
        raise DeliveryError(f"It did not finish within {to.timeout:g} s.") from None


def _signed(secret: str | None, id_: str, body: str) -> dict[str, str]:
    from standardwebhooks import Webhook

    now = datetime.now(UTC)
    headers = {"webhook-id": id_, "webhook-timestamp": str(int(now.timestamp()))}
    if secret:
        headers["webhook-signature"] = Webhook(signing_key(secret)).sign(id_, now, body)
    return headers


async def _post(http: aiohttp.ClientSession, url: str, body: str, headers: dict[str, str]) -> None:
    headers = headers | {"Content-Type": "application/json"}
    try:
        async with http.post(url, data=body, headers=headers, allow_redirects=False) as response:
            status = response.status
    except aiohttp.ClientConnectorError as error:
        raise DeliveryError(f"No connection: {error.strerror or type(error).__name__}.") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise DeliveryError(f"No answer: {type(error).__name__}.") from None
    if not 200 <= status < 300:
        raise DeliveryError(f"It answered {status}.", final=status == 410)


async def _run(command: list[str], id_: str, body: str) -> None:
    # Files, since a pipe would stall on a program that doesn't read or that leaves a child behind.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as errors:
        given.write(f"{body}\n".encode())
        given.seek(0)
        try:
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=given,
                stdout=asyncio.subprocess.DEVNULL,
                stderr=errors,
                env=os.environ | {"MAYDAY_MESSAGE_ID": id_},
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise DeliveryError(f"{command[0]} could not be started: {cause}.") from None
        try:
            status = await process.wait()
        except asyncio.CancelledError:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
            raise
        if status:
            errors.seek(0)
            stderr = errors.read(_MAX_ERROR_BYTES).decode(errors="replace")
            raise DeliveryError(f"{command[0]} ended with status {status}. {stderr}")
