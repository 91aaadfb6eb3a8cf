"""A model's Monitor tab: all that callers got, or with `?version=` what one version served."""

from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from fastapi import APIRouter, Request, Response

from app.api.routes.monitoring import get_monitoring
from app.api.services import ServicesDep
from app.console.dependencies import ShownVersion
from app.console.model_page import model_page
from app.console.pages import CONSOLE
from app.monitoring.extent import Extent, find_extent
from app.monitoring.monitor import ALL_VERSIONS
from app.monitoring.periods import most_periods
from app.monitoring.schemas import MonitorReport, PeriodLength
from app.registry.versions import Version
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
ALL_TIME = "all"


@router.get("/monitor")
@in_storage_thread
def show_monitor(
    request: Request,
    services: ServicesDep,
    shown: ShownVersion,
    span: Literal["day", "week", "month", "quarter", "year", "all"] | None = None,
) -> Response:
    from app.console.charts.distributions import distribution_charts
    from app.console.charts.monitor import period_charts

    now, state = datetime.now(UTC), services.registry.models.state(shown.model)
    extent = find_extent(services.database, services.log, state) or Extent(now, now)
    spans = SPANS | {ALL_TIME: _all_time(now - extent.first, len(shown.classes))}
    name = span or _default_span(shown, now - extent.latest)
    selector = str(shown.version) if "version" in request.query_params else ALL_VERSIONS
    since, by = now - spans[name].back, spans[name].by
    report = services.monitor.report(shown.model, selector, since, None, by)
    report = _without_empty_ends(report) if name == ALL_TIME else report
    return model_page(
        request,
        services,
        "monitor",
        shown,
        monitoring=get_monitoring(shown.model, request, services),
        spans=spans,
        span=name,
        report=report,
        charts=period_charts(report, shown.metrics),
        distributions=distribution_charts(report),
    )


def _all_time(age: timedelta, n_classes: int) -> _Span:
    by = next((span for span in SPANS.values() if age <= span.back), SPANS["year"]).by
    longest = timedelta(days=30 * (most_periods(n_classes) - 2))
    return _Span("All time", min(max(age, SPANS["day"].back), longest), by)


def _default_span(version: Version, age: timedelta) -> str:
    """The shortest that holds the latest rows and outcomes, but for a model of dated rows all."""
    fitting = (name for name, span in SPANS.items() if name != "day" and age <= span.back)
    return ALL_TIME if version.time_column else next(fitting, ALL_TIME)


def _without_empty_ends(report: MonitorReport) -> MonitorReport:
    filled = [at for at, one in enumerate(report.periods) if one.rows or one.outcomes]
    periods = report.periods[filled[0] : filled[-1] + 1] if filled else report.periods
    return report.model_copy(update={"periods": periods})
