"""The curve from which a setting, such as k, was chosen."""

from app.console.charts.plot import Axis, Plot
from app.console.charts.svg import Chart
from app.console.formatting import METRICS
from app.training.report import Tuning


def tuning(curve: Tuning) -> Chart | None:
    as_error = curve.metric == "accuracy"
    scores = {
        value: 1 - score if as_error else score
        for value, score in sorted(zip(curve.values, curve.scores, strict=True))
        if score is not None
    }
    if len(scores) < 2:
        return None
    measure = "Error rate" if as_error else METRICS[curve.metric]
    plot = Plot(_x_axis(curve.setting, list(scores)), Axis.around(measure, scores.values(), 0.12))
    plot.line(scores.keys(), scores.values(), "line c0")
    for value, score in scores.items():
        plot.dot(value, score, "line point c0", f"{curve.setting} = {value:g}: {score:.3f}", 2.5)
    if (best := scores.get(curve.chosen)) is not None:
        plot.dot(curve.chosen, best, "line point c1", radius=6)
        plot.label(curve.chosen, best, f"{curve.chosen:.4g}", above=12)
    how = "leaving out one row at a time" if curve.method == "leave_one_out" else "the folds"
    caption = f"Measured by {how}. The marked value was chosen."
    return Chart("tuning", f"{measure} against {curve.setting}", caption, plot.svg())


def _x_axis(setting: str, values: list[float]) -> Axis:
    if values[0] > 0 and values[-1] > 60 * values[0]:
        return Axis(f"{setting} (log scale)", values[0] / 1.3, values[-1] * 1.3, logarithmic=True)
    return Axis.around(setting, values)
