"""A span for each request, in its caller's trace. Only a server that traces uses this.

A span has the route's pattern and not its URL, which may hold the id of a row.
"""

from fastapi import FastAPI
from opentelemetry import propagate
from opentelemetry.trace import SpanKind, StatusCode, Tracer
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.http.middleware import RequestContext, RequestMiddleware
from app.settings import Settings

UNTRACED_PATHS = ("/health/", "/v2/health/", "/metrics", "/static/")


class TracingMiddleware(RequestMiddleware):
    def __init__(self, inner: ASGIApp, app: FastAPI, settings: Settings, tracer: Tracer) -> None:
        super().__init__(inner, app, settings)
        self._tracer = tracer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if scope["type"] != "http" or path.startswith(UNTRACED_PATHS):
            return await super().__call__(scope, receive, send)
        headers = {key.decode("latin-1"): text.decode("latin-1") for key, text in scope["headers"]}
        with self._tracer.start_as_current_span(
            scope["method"],
            propagate.extract(headers),
            SpanKind.SERVER,
            {"http.request.method": scope["method"], "url.scheme": scope["scheme"]},
            record_exception=False,
            set_status_on_exception=False,
        ) as scope["span"]:
            return await super().__call__(scope, receive, send)

    def _record(self, context: RequestContext, scope: Scope) -> None:
        super()._record(context, scope)
        if not ((span := scope.get("span")) and span.is_recording()):
            return
        attributes = {
            "http.route": context.pattern,
            "http.response.status_code": context.status,
            "classifyd.request_id": context.id.decode(),
            "classifyd.error_code": scope.get("code"),
        }
        if context.status < 400:  # Until then the name is any text that the caller sent.
            attributes["classifyd.model"] = scope.get("path_params", {}).get("name")
        if context.status >= 500:
            attributes["error.type"] = str(context.status)
            span.set_status(StatusCode.ERROR)
        span.set_attributes({name: value for name, value in attributes.items() if value})
        if context.pattern:
            span.update_name(f"{scope['method']} {context.pattern}")
