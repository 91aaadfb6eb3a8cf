"""A span for each attempt at a job, in the trace of the request that submitted it.

The supervisor makes it, so an attempt whose process is killed has one too.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from app.core.errors import NotFound, Unavailable
from app.core.tracing import find_tracer
from app.jobs.job import Job
from app.jobs.leases import Lease
from app.jobs.queue import Queue

if TYPE_CHECKING:
    from opentelemetry.trace import Span


@contextmanager
def job_span(queue: Queue, lease: Lease) -> Iterator[None]:
    if (tracer := find_tracer()) is None:
        yield
        return
    from opentelemetry.trace import SpanKind
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    arguments = json.loads(lease.arguments)
    attributes = {"classifyd.job.id": lease.job_id, "classifyd.job.attempt": lease.attempt}
    for name in ("model", "version"):
        if arguments.get(name):
            attributes[f"classifyd.{name}"] = arguments[name]
    parent = TraceContextTextMapPropagator().extract(arguments.get("trace", {}))
    with tracer.start_as_current_span(
        f"job {lease.kind}",
        parent,
        SpanKind.CONSUMER,
        attributes,  # type: ignore[arg-type]
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        yield
        with suppress(NotFound, Unavailable):
            _describe_ending(span, queue.get(lease.job_id))


def _describe_ending(span: "Span", job: Job) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attribute("classifyd.job.state", job.state)
    if job.summary:
        span.set_attribute("classifyd.rows", job.summary.rows)
    if job.failure:
        span.set_attribute("error.type", job.failure.code)
        span.set_status(StatusCode.ERROR)
