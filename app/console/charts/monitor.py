"""A version in production: its traffic, performance and drift, period by period."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby

from markupsafe import Markup

from app.console.abbreviation import wrap
from app.console.charts.plot import Axis, Plot
from app.console.charts.svg import LINE, WIDTH, Chart, LegendEntry, drawing, room_for, row_name, tag
from app.console.formatting import METRICS, counted, metric
from app.evaluation.lead_metric import lead_metric
from app.evaluation.schemas import Metrics
from app.monitoring.schemas import EstimatedFigure, MonitorReport, Period

MAX_FEATURES = 12
LETTERS = 18
CELL_STYLES = {"stable": "c0 pale", "moderate": "c1", "large": "c3"}


@dataclass(frozen=True)
class PeriodAxis(Axis):
    """Period i is centred on i."""

    names: Sequence[str] = ()

    @classmethod
    def of(cls, report: MonitorReport) -> "PeriodAxis":
        forms = {"hour": "{0:%H:%M}", "month": "{0:%b %Y}"}
        names = [forms.get(report.by, "{0.day} {0:%b}").format(x.since) for x in report.periods]
        return cls(f"{report.by.capitalize()} (UTC)", -0.5, len(names) - 0.5, names=names)

    def ticks(self, most: int = 6) -> dict[float, str]:
        """Counted back from the latest period, so that it is always named."""
        step = -(-len(self.names) // (most - 1))
        return {at: self.names[at] for at in range(len(self.names) - 1, -1, -step)}


def period_charts(report: MonitorReport, validation: Metrics | None) -> list[Chart]:
    across, lead = PeriodAxis.of(report), lead_metric(validation)
    shown = (lead, "roc_auc") if lead == "accuracy" else ("roc_auc", lead)
    charts = [
        *(_performance(report, across, name, validation) for name in shown),
        _traffic(report, across),
        _drift_map(report, across),
    ]
    return list(filter(None, charts))


def _traffic(report: MonitorReport, across: PeriodAxis) -> Chart:
    tallest = max(one.rows + one.dropped.counts for one in report.periods)
    plot = Plot(across, Axis("Rows", 0, max(5, tallest * 1.05)))
    for at, one in enumerate(report.periods):
        parts = [
            (0, one.rows, "c0", "counted"),
            (one.rows, one.dropped.counts, "c3", "served but not counted"),
        ]
        for base, rows, style, what in parts:
            if rows:
                left, top = plot.x(at - 0.4), plot.y(base + rows)
                size = {"width": plot.x(at + 0.4) - left, "height": plot.y(base) - top}
                tip = f"{across.names[at]}: {counted(rows, 'row')} {what}"
                plot.marks.append(
                    tag("rect", x=left, y=top, style=f"solid {style}", tip=tip, **size)
                )
    legend = [LegendEntry("c0", "Counted"), LegendEntry("c3", "Dropped")]
    caption = "The rows that were predicted, in any protocol or scored file."
    return Chart("traffic", "Traffic", caption, plot.svg(), legend if report.dropped.counts else ())


def _performance(
    report: MonitorReport, across: PeriodAxis, name: str, validation: Metrics | None
) -> Chart | None:
    periods = list(enumerate(report.periods))
    expected = {at: found for at, one in periods if (found := _expected(one, name))}
    measured = {
        at: found for at, one in periods if (found := getattr(one.metrics, name, None)) is not None
    }
    if not expected and not measured:
        return None
    baseline = getattr(validation, name, None)
    ends = [end for each in expected.values() for end in (each.low, each.high)]
    ends += [*measured.values(), *([] if baseline is None else [baseline])]
    plot = Plot(across, Axis(METRICS[name], max(0, min(ends) - 0.03), min(1, max(ends) + 0.03)))
    legend = []
    if baseline is not None:
        tip = f"Validation: {metric(baseline, name)}"
        plot.line([across.low, across.high], [baseline] * 2, "line thin dashed c10", tip)
        legend.append(LegendEntry("line dashed c10", "Validation"))
    for at, each in expected.items():
        left, top = plot.x(at - 0.4), plot.y(each.high)
        size = {"width": plot.x(at + 0.4) - left, "height": plot.y(each.low) - top}
        tip = f"{across.names[at]}: {metric(each.low, name)} to {metric(each.high, name)}"
        plot.marks.append(tag("rect", x=left, y=top, rx=2, style="area c0", tip=tip, **size))
    values = {at: each.value for at, each in expected.items() if each.high - each.low < 0.5}
    for words, style, series in ("Expected", "c0", values), ("Measured", "c1", measured):
        legend += [LegendEntry(style, words)] if series else []
        for run in _runs(list(series)):
            plot.line(run, [series[at] for at in run], f"line {style}")
        for at, value in series.items():
            tip = f"{across.names[at]}: {words.lower()} {metric(value, name)}"
            plot.dot(at, value, f"line point {style}", tip, 3.5)
    caption = (
        "Expected comes from the probabilities, with its 95% interval shaded, and no point "
        "where that is too wide to tell. "
        "Measured comes from outcomes, by the time of the prediction."
    )
    return Chart(name, f"{METRICS[name]} over time", caption, plot.svg(), legend)


def _expected(period: Period, name: str) -> EstimatedFigure | None:
    estimated = period.estimated
    return getattr(estimated, name, None) if estimated and estimated.corrected else None


def _runs(positions: list[int]) -> list[list[int]]:
    """Consecutive positions, so that no line crosses a period without rows."""
    runs = groupby(enumerate(positions), lambda pair: pair[1] - pair[0])
    return [[at for _, at in run] for _, run in runs]


def _drift_map(report: MonitorReport, across: PeriodAxis) -> Chart | None:
    cells = [{each.feature: each for each in one.drift} for one in report.periods]
    leading = [each.feature for each in report.distributions]
    drifted = [name for one in cells for name, each in one.items() if each.level != "stable"]
    drifted.sort(key=lambda name: leading.index(name) if name in leading else len(leading))
    if not (names := list(dict.fromkeys([*drifted, *leading]))[:MAX_FEATURES]):
        return None
    lines = wrap(names, LETTERS)
    left = 10 + room_for(chain(*lines.values()))
    pitch = max(min(34, 258 / len(names)), LINE * max(map(len, lines.values())) + 5)
    width, bottom = (WIDTH - 12 - left) / len(cells), pitch * len(names)

    def marks() -> Iterator[Markup]:
        size = {"width": width - min(2, width / 6), "height": pitch - 2, "rx": 2}
        for row, name in enumerate(names):
            y = row * pitch
            yield row_name(name, lines[name], left - 6, y + pitch / 2 - 1)
            for at, one in enumerate(cells):
                if found := one.get(name):
                    style, words = CELL_STYLES[found.level], f"{found.level}, PSI {found.psi:.2f}"
                else:
                    style, words = ("c0 pale", "not listed") if one else ("empty", "no rows")
                tip = f"{name}, {across.names[at]}: {words}"
                yield tag("rect", x=left + at * width, y=y, style=f"solid {style}", tip=tip, **size)
        for tick, text in across.ticks(5).items():
            yield tag("text", text, x=left + (tick + 0.5) * width, y=bottom + 14, style="middle")
        yield tag("text", across.label, x=(left + WIDTH) / 2, y=bottom + 34, style="axis middle")

    caption = "A feature is stable unless its change is both large and beyond chance."
    if len(report.drift) > len(names):
        caption += f" {len(names)} of {len(report.drift):,}: those that drifted come first."
    legend = [LegendEntry(style, level.capitalize()) for level, style in CELL_STYLES.items()]
    svg = drawing("The drift of each feature in each period", bottom + 40, marks())
    return Chart("drift-map", f"Drift by {report.by}", caption, svg, legend)
