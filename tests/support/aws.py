"""Made-up AWS credentials, and a check of Signature Version 4 that shares no code with botocore."""

import hmac
import re
from hashlib import sha256
from urllib.parse import parse_qsl, quote

KEY_ID, SECRET, TOKEN = "AKIDMAYDAYTEST", "a-made-up-secret", "a-made-up-session-token"


def signer_of(received):
    """`key id/region/service` if the request's signature is right, and otherwise None."""
    written = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    key_id, scope, names, given = re.fullmatch(written, received.headers["Authorization"]).groups()
    path, _, query = received.target.partition("?")
    pairs = [(quote(k, safe=""), quote(v, safe="")) for k, v in parse_qsl(query, True)]
    required = {name.lower() for name in received.headers if name.lower().startswith("x-amz-")}
    assert required | {"host"} <= set(names.split(";"))
    canonical = [
        received.method,
        quote(path),
        "&".join(map("=".join, sorted(pairs))),
        "".join(f"{name}:{received.headers[name]}\n" for name in names.split(";")),
        names,
        sha256(received.body).hexdigest(),
    ]
    digest = sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{SECRET}".encode()
    text = f"AWS4-HMAC-SHA256\n{received.headers['X-Amz-Date']}\n{scope}\n{digest}"
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    return "/".join([key_id, *scope.split("/")[1:3]]) if key.hex() == given else None
