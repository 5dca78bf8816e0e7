"""The least specific evidence: a status (RFC 9110), or a transport failure (RFC 9209)."""

_STATUSES = {
    101: "ok",
    202: "pending",
    207: "inspect",
    303: "ok",
    304: "ok",
    401: "credentials",
    402: "money",
    403: "permission",
    404: "missing",
    407: "credentials",
    408: "wait",  # the server never had the whole request
    409: "conflict",
    410: "missing",
    412: "conflict",
    421: "wait",
    423: "conflict",
    424: "inspect",
    425: "wait",
    429: "wait",
    451: "policy",
    501: "repair",
    504: "timeout",
    505: "repair",
    506: "decide",
    507: "money",
    508: "decide",
    510: "repair",
    511: "credentials",
}
_FOR_WRITES = {
    300: "decide",  # to choose is to choose what gets changed
    302: "pending",  # servers use it both for "done, see there" and for "not done, log in"
}
_CLASSES = {2: "ok", 3: "moved", 4: "repair"}

# Failures before a connection existed, so that nothing can have been sent. Any other token
# leaves the outcome open.
NEVER_SENT = {
    "dns_timeout": "unavailable",
    "dns_error": "unavailable",
    "destination_unavailable": "unavailable",
    "destination_ip_unroutable": "unavailable",
    "connection_refused": "unavailable",
    "connection_timeout": "unavailable",
    "connection_limit_reached": "unavailable",
    "destination_not_found": "decide",
    "destination_ip_prohibited": "policy",
    "tls_certificate_error": "decide",
    "http_request_denied": "policy",
    "proxy_configuration_error": "decide",
    "proxy_loop_detected": "decide",
}


def status_category(status: int, writes: bool) -> str:
    if writes and status in _FOR_WRITES:
        return _FOR_WRITES[status]
    return _STATUSES.get(status) or _CLASSES.get(status // 100, "uncertain")


def transport_category(error: str) -> str:
    if error == "http_response_body_size":  # the same request would get the same answer
        return "failed"
    return NEVER_SENT.get(error) or ("timeout" if error.endswith("_timeout") else "uncertain")
