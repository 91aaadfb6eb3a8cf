"""The curves of each class: ROC, precision-recall, calibration and gains."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from app.console.charts.bars import Z_95
from app.console.charts.plot import Axis, Plot
from app.console.charts.svg import COLOURS, GREY, Chart, ClassName, LegendEntry, class_names, colour
from app.console.formatting import figure
from app.evaluation.schemas import ClassMetrics, Curves, Metrics

PLAIN = 6
"""Past this many, colour alone no longer tells lines apart."""

WEAKEST = 5
"""How many classes are coloured, once there are more classes than colours."""

BINS = 10


class Series(NamedTuple):
    name: ClassName
    style: str
    curves: Curves
    figures: ClassMetrics


def class_series(metrics: Metrics) -> Iterator[Series]:
    """A class has the same colour in every chart."""
    positions = {figures.label: k for k, figures in enumerate(metrics.per_class)}
    names = class_names(positions)
    for curves in sorted(metrics.curves, key=lambda curves: positions[curves.label]):
        k = positions[curves.label]
        style = f"line {colour(k)}" + " dashed" * (k // PLAIN % 2)
        style += " thin" * (len(metrics.curves) > PLAIN)
        yield Series(names[k], style, curves, metrics.per_class[k])


def roc(metrics: Metrics) -> Chart | None:
    if not metrics.curves:
        return None
    plot = Plot(Axis("False positive rate"), Axis("True positive rate"))
    plot.line([0, 1], [0, 1], "guide")
    series, legend, note = _with_legend(metrics, _roc_area)
    for name, style, curves, _ in series:
        plot.line(curves.roc.false_positive_rate, curves.roc.true_positive_rate, style, name.full)
    caption = "Nearer the top left is better, and the diagonal is guessing. In brackets, the area."
    if any(figure(_roc_area(one)) != figure(one.figures.roc_auc) for one in series):
        caption += " The curve pools the folds, and the table's ROC AUC is their mean."
    return Chart("roc", "ROC curve", caption + note, plot.svg(), legend)


def _roc_area(series: Series) -> float:
    roc = series.curves.roc
    return float(np.trapezoid(roc.true_positive_rate, roc.false_positive_rate))


def precision_recall(metrics: Metrics) -> Chart | None:
    if not metrics.curves:
        return None
    plot = Plot(Axis("Recall: share of the class found"), Axis("Precision: share of calls right"))
    series, legend, note = _with_legend(metrics, lambda one: one.figures.average_precision)
    if len(series) == 1:
        share = series[0].figures.support / sum(each.support for each in metrics.per_class)
        plot.line([0, 1], [share] * 2, "guide", "Guessing")
    for name, style, curves, _ in series:
        recall, precision = curves.precision_recall.recall, curves.precision_recall.precision
        plot.line([0, *recall], [*precision[:1], *precision], style, name.full)
    caption = "Nearer the top right is better. In brackets, the average precision."
    return Chart("precision-recall", "Precision and recall", caption + note, plot.svg(), legend)


def _with_legend(
    metrics: Metrics, area: Callable[[Series], float | None]
) -> tuple[list[Series], list[LegendEntry], str]:
    """The lines from back to front, their legend, and what the caption must add."""
    named, others, note = list(class_series(metrics)), [], ""
    if len(metrics.per_class) > COLOURS and len(named) > WEAKEST:
        ranked = sorted(named, key=lambda one: area(one) or 0)
        named = [one._replace(style=f"line {colour(n)}") for n, one in enumerate(ranked[:WEAKEST])]
        others = [one._replace(style=f"line thin faint {GREY}") for one in ranked[WEAKEST:]]
        note = f" In colour, the weakest {WEAKEST} of the {len(ranked)} largest classes."
    legend = [LegendEntry(one.style, f"{one.name.full} ({figure(area(one))})") for one in named]
    return others + named, legend, note


def calibration(metrics: Metrics) -> Chart | None:
    """Classes are pooled: apart, their middle bins hold too few rows to mean anything."""
    found = [(one, curve) for one in class_series(metrics) if (curve := one.curves.calibration)]
    if not found:
        return None
    said, came, rows = np.hstack([np.array([c.predicted, c.observed, c.rows]) for _, c in found])
    bins = np.minimum(said * BINS, BINS - 1).astype(int)
    sums = np.array([np.bincount(bins, rows * each) for each in (1, said, came)])
    rows, said, came = sums[:, sums[0] > 0]
    only = found[0][0] if len(found) == 1 else None
    subject, style = (_in_an_axis(only.name), only.style) if only else ("a class", "line c0")
    plot = Plot(Axis(f"Predicted probability of {subject}"), Axis("How often it came true"))
    plot.line([0, 1], [0, 1], "guide")
    # Summed weights would make an interval look surer than the rows behind it allow.
    is_counted = metrics.weighted_confusion is None
    for x, y, count in zip(said / rows, came / rows, rows, strict=True):
        tip = f"{count:,.0f} forecasts of about {x:.0%}; {y:.0%} came true"
        if is_counted:
            plot.line([x, x], _wilson(y, count), f"{style} faint")
        plot.dot(x, y, f"{style} point", tip, 3.5 + 3 * (count / rows.max()) ** 0.5)
    caption = "On the diagonal, probabilities mean what they say."
    caption += " Lines are 95% intervals." * is_counted
    legend = [LegendEntry(style, only.name.full)] if only and not only.name.fits else []
    return Chart("calibration", "Calibration", caption, plot.svg(), legend)


def _in_an_axis(name: ClassName) -> str:
    return name.full if name.fits else "the class"


def _wilson(share: float, count: float) -> list[float]:
    extra = Z_95**2 / count
    reach = (extra * share * (1 - share) + extra**2 / 4) ** 0.5
    return [(share + extra / 2 + side * reach) / (1 + extra) for side in (-1, 1)]


def gains(metrics: Metrics) -> Chart | None:
    if len(metrics.curves) != 1:
        return None
    name, style, curves, _ = next(class_series(metrics))
    short = _in_an_axis(name)
    plot = Plot(Axis("Share of rows, highest scores first"), Axis(f"Share of {short} found"))
    plot.line([0, 1], [0, 1], "guide")
    shares, captured = [t.share for t in curves.lift], [t.captured for t in curves.lift]
    plot.line([0, *shares], [0, *captured], style)
    for top in curves.lift:
        plot.dot(top.share, top.captured, f"{style} point", f"Lift {top.lift:.1f}")
    fifth = min(curves.lift, key=lambda top: abs(top.share - 0.2))
    caption = (
        f"The top {fifth.share:.0%} of rows by score hold {fifth.captured:.0%} of {name.full}."
    )
    return Chart("gains", "Gains", caption, plot.svg())
