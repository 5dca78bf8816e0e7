"""The server's log: one JSON object a line, with secrets redacted and addresses masked."""

import json
import logging
import sys
from datetime import UTC, datetime

from proxy.core.redaction import excerpt, mask_addresses

# What a call to the log may pass in `extra`.
FIELDS = ("tenant", "run_id", "signal_id", "trace_id", "upstream", "status", "route", "problem")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _redact(record.getMessage()),
        }
        for name in FIELDS:
            if (value := getattr(record, name, None)) is not None:
                entry[name] = value if isinstance(value, int) else _redact(str(value))
        if record.exc_info:
            entry["error"] = _redact(self.formatException(record.exc_info), 8000)
        return json.dumps(entry)


def log_to_stderr(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("proxy").setLevel(level.upper())
    logging.captureWarnings(True)


def _redact(text: str, limit: int = 2000) -> str:
    return mask_addresses(excerpt(text, limit))
