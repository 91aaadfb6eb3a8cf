"""How much of the positive class the top of the ranking holds."""

from app.console.charts.axis import Axis
from app.console.charts.plot import Plot
from app.console.charts.series import series_of
from app.console.charts.svg import Chart
from app.training.metrics import Metrics


def gains(metrics: Metrics) -> Chart | None:
    if len(metrics.curves) != 1:
        return None
    name, style, curves, _ = next(series_of(metrics))
    plot = Plot(Axis("Share of rows, highest scores first"), Axis(f"Share of {name} found"))
    plot.line([0, 1], [0, 1], "guide")
    shares, captured = [t.share for t in curves.lift], [t.captured for t in curves.lift]
    plot.line([0, *shares], [0, *captured], style)
    for top in curves.lift:
        plot.dot(top.share, top.captured, f"{style} point", f"Lift {top.lift:.1f}")
    fifth = min(curves.lift, key=lambda top: abs(top.share - 0.2))
    caption = f"The top {fifth.share:.0%} of rows by score hold {fifth.captured:.0%} of {name}."
    return Chart("gains", "Gains", caption, plot.svg())
