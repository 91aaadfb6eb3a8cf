"""OpenTelemetry, set up from the standard `OTEL_*` variables. Without them, none of it is loaded.

The tracer is the service's own and not the global one, so that no library adds spans that hold
URLs, statements or the messages of exceptions.
"""

import logging
import os
from functools import cache
from importlib.metadata import entry_points, version
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import Tracer

log = logging.getLogger(__name__)

OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def find_tracer() -> "Tracer | None":
    provider = _provider()
    return provider.get_tracer("classifyd") if provider else None


def flush_spans() -> None:
    if provider := _provider():
        provider.force_flush()


def current_trace() -> dict[str, str]:
    """The W3C headers under which another process continues the current span's trace."""
    headers: dict[str, str] = {}
    if _provider():
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers


@cache
def _provider() -> "TracerProvider | None":
    if not (names := _exporter_names()):
        return None
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource({"service.version": version("classifyd")}).merge(Resource.create())
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "classifyd"}))
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    exporters = entry_points(group="opentelemetry_traces_exporter")
    for name in names:
        if name in exporters.names:
            provider.add_span_processor(BatchSpanProcessor(exporters[name].load()()))
        else:
            remedy = "Install its package, or set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf."
            log.error("No spans go to the exporter %s, which is not installed. %s", name, remedy)
    return provider


def _exporter_names() -> list[str]:
    """The standard's default is OTLP to localhost. Here, tracing is off until it is asked for."""
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return []
    named = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp_option("ENDPOINT") else "")
    protocol = _otlp_option("PROTOCOL") or "http/protobuf"
    names = [name for name in named.lower().replace(",", " ").split() if name != "none"]
    return [OTLP_EXPORTERS.get(protocol, protocol) if name == "otlp" else name for name in names]


def _otlp_option(name: str) -> str | None:
    variables = (f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}")
    return next(filter(None, map(os.environ.get, variables)), None)
