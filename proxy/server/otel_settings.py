"""Whether the standard `OTEL_*` variables ask for spans. Only then is OpenTelemetry imported."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from proxy.server.spans import Spans

log = logging.getLogger(__name__)


def asks_for_spans(environ: Mapping[str, str]) -> bool:
    if environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    if exporters := environ.get("OTEL_TRACES_EXPORTER"):
        return "otlp" in exporters.lower().replace(",", " ").split()
    return bool(_otlp_setting(environ, "ENDPOINT"))


def open_spans(environ: Mapping[str, str]) -> "Spans | None":
    """The variables may be meant for the agent beside it, so Mayday serves in any case."""
    if not asks_for_spans(environ):
        return None
    if _otlp_setting(environ, "PROTOCOL") not in ("", "http/protobuf"):
        log.warning("No spans are exported: the only OTLP protocol is http/protobuf (port 4318)")
        return None
    try:
        from proxy.server.spans import Spans

        return Spans()
    except ModuleNotFoundError:
        log.warning("No spans are exported: OTEL_* asks for them, so install mayday-proxy[otel]")
    except ValueError as error:
        log.warning("No spans are exported: an OTEL_* variable is not valid: %s", str(error))
    return None


def _otlp_setting(environ: Mapping[str, str], name: str) -> str:
    names = (f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}")
    return next(filter(None, map(environ.get, names)), "").strip()
