"""Whether a probability comes true as often as it says."""

import numpy as np

from app.console.charts.axis import Axis
from app.console.charts.bars import Z_95
from app.console.charts.plot import Plot
from app.console.charts.series import series_of
from app.console.charts.svg import Chart
from app.training.metrics import Metrics

BINS = 10


def calibration(metrics: Metrics) -> Chart | None:
    """Classes are pooled: apart, their middle bins hold too few rows to mean anything."""
    found = [(one, curve) for one in series_of(metrics) if (curve := one.curves.calibration)]
    if not found:
        return None
    said, came, rows = np.hstack([np.array([c.predicted, c.observed, c.rows]) for _, c in found])
    bins = np.minimum(said * BINS, BINS - 1).astype(int)
    sums = np.array([np.bincount(bins, rows * each) for each in (1, said, came)])
    rows, said, came = sums[:, sums[0] > 0]
    only = found[0][0] if len(found) == 1 else None
    subject, style = (only.name, only.style) if only else ("a class", "line c0")
    plot = Plot(Axis(f"Predicted probability of {subject}"), Axis("How often it came true"))
    plot.line([0, 1], [0, 1], "guide")
    for x, y, count in zip(said / rows, came / rows, rows, strict=True):
        tip = f"{count:,.0f} forecasts of about {x:.0%}; {y:.0%} came true"
        plot.line([x, x], _wilson(y, count), f"{style} faint")
        plot.dot(x, y, f"{style} point", tip, 3.5 + 3 * (count / rows.max()) ** 0.5)
    caption = "On the diagonal, probabilities mean what they say. Lines are 95% intervals."
    return Chart("calibration", "Calibration", caption, plot.svg())


def _wilson(share: float, count: float) -> list[float]:
    extra = Z_95**2 / count
    reach = (extra * share * (1 - share) + extra**2 / 4) ** 0.5
    return [(share + extra / 2 + side * reach) / (1 + extra) for side in (-1, 1)]
