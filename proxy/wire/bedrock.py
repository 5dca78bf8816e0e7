"""What Amazon Bedrock's formats share: the model is in the path, and streams are binary."""

import re
from typing import Any
from urllib.parse import quote, unquote

from proxy.core.conversation import ModelRequest
from proxy.wire.aws import aws_error
from proxy.wire.format import Format
from proxy.wire.framing import Framing
from proxy.wire.framing.aws_event_stream import AwsEventStreamFraming
from proxy.wire.json_access import Json

# A model may be named by an ARN, which has slashes once the path is decoded.
MODEL = "(?:[^/]+|arn:[^/]+(?:/[^/]+){1,3})"
_MODEL_IN_PATH = re.compile(rf"(?<=/model/){MODEL}(?=/[\w-]+/?\Z)")


class BedrockFormat(Format):
    vendor = "bedrock"

    def framing(self, request: ModelRequest) -> type[Framing[Any]]:
        return AwsEventStreamFraming

    def path_with_model(self, path: str, model: str) -> str:
        if unquote(model_in(path)) == model:
            return path
        return _MODEL_IN_PATH.sub(lambda _: quote(model, safe=""), path, count=1)

    def error_body(self, problem: Json) -> Json:
        return aws_error(problem)


def model_in(path: str) -> str:
    found = _MODEL_IN_PATH.search(path)
    return found[0] if found else ""


def asks_for_stream(path: str) -> bool:
    return path.rstrip("/").endswith("-stream")


def path_to(model: str, operation: str) -> str:
    return f"/model/{quote(model, safe='')}/{operation}"
