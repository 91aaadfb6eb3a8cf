"""A version's Monitor tab."""

from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from fastapi import APIRouter, Request, Response

from app.api.services import ServicesDep
from app.console.dependencies import ShownVersion
from app.console.pages import CONSOLE, page
from app.monitoring.schemas import PeriodLength
from app.storage.offload import in_storage_thread

router = APIRouter(prefix=f"{CONSOLE}/models/{{name}}")


class _Span(NamedTuple):
    words: str
    back: timedelta
    """How long before now its first period is under way."""
    by: PeriodLength


SPANS = {
    "day": _Span("24 hours", timedelta(hours=23), "hour"),
    "week": _Span("7 days", timedelta(days=6), "day"),
    "month": _Span("30 days", timedelta(days=29), "day"),
    "quarter": _Span("13 weeks", timedelta(weeks=12), "week"),
    "year": _Span("12 months", timedelta(days=334), "month"),
}


@router.get("/monitor")
@in_storage_thread
def show_monitor(
    request: Request,
    services: ServicesDep,
    shown: ShownVersion,
    span: Literal["day", "week", "month", "quarter", "year"] = "week",
) -> Response:
    from app.console.charts.distributions import distribution_charts
    from app.console.charts.monitor import period_charts

    state = services.registry.models.state(shown.model)
    since = datetime.now(UTC) - SPANS[span].back
    report = services.monitor.report(shown.model, str(shown.version), since, None, SPANS[span].by)
    return page(
        request,
        "monitor",
        version=shown,
        model=state.describe(),
        monitoring=state.monitoring,
        spans=SPANS,
        span=span,
        report=report,
        charts=period_charts(report, shown.metrics),
        distributions=distribution_charts(report),
    )
