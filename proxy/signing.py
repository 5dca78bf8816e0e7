"""AWS Signature Version 4, by botocore, which is imported when the first request is signed."""

import asyncio
import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any
from urllib.parse import parse_qsl

from proxy.config.policy import AwsSigning

CREDENTIALS_SECONDS = 20

# Of its own, so that a slow source of credentials holds up only the requests that need it.
_thread = ThreadPoolExecutor(1, thread_name_prefix="signing")

log = logging.getLogger(__name__)


class SigningFailed(OSError):
    pass


async def signature_headers(
    aws: AwsSigning, method: str, url: str, headers: Mapping[str, str], body: bytes
) -> dict[str, str]:
    """The fields to set. The signature covers `Host`, `Content-Type` and each `X-Amz-*`."""
    covered = {
        name: value
        for name, value in headers.items()
        if name.lower() in ("host", "content-type") or name.lower().startswith("x-amz-")
    }
    loop = asyncio.get_running_loop()
    try:
        async with asyncio.timeout(CREDENTIALS_SECONDS):
            return await loop.run_in_executor(_thread, _sign, aws, method, url, covered, body)
    except SigningFailed:
        raise
    except Exception as error:  # each source of credentials fails in a way of its own
        log.warning("No AWS credentials could be fetched. %s: %s", type(error).__name__, error)
        raise SigningFailed("Mayday could not fetch AWS credentials (its log says why)") from None


def _sign(
    aws: AwsSigning, method: str, url: str, headers: dict[str, str], body: bytes
) -> dict[str, str]:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    if (credentials := _session().get_credentials()) is None:
        raise SigningFailed("Mayday found no AWS credentials to sign the request with")
    url, _, query = url.partition("?")
    request = AWSRequest(method, url, headers, body, parse_qsl(query, keep_blank_values=True))
    SigV4Auth(credentials.get_frozen_credentials(), aws.service, aws.region).add_auth(request)
    return dict(request.headers.items())


@cache
def _session() -> Any:
    """It keeps the credentials, and refreshes them before they expire."""
    from botocore.session import Session

    return Session()
