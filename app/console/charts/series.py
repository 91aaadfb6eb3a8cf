"""How the curves of several classes are told apart."""

from collections.abc import Iterator
from typing import NamedTuple

from app.console.charts.svg import colour
from app.training.metrics import ClassMetrics, Curves, Metrics
from app.values import as_text

PLAIN = 6
"""Past this many, colour alone no longer tells lines apart."""


class Series(NamedTuple):
    name: str
    style: str
    curves: Curves
    figures: ClassMetrics


def series_of(metrics: Metrics) -> Iterator[Series]:
    """A class has the same colour in every chart."""
    positions = {figures.label: k for k, figures in enumerate(metrics.per_class)}
    for curves in sorted(metrics.curves, key=lambda curves: positions[curves.label]):
        k = positions[curves.label]
        style = f"line {colour(k)}" + " dashed" * (k // PLAIN % 2)
        style += " thin" * (len(metrics.curves) > PLAIN)
        yield Series(as_text(curves.label), style, curves, metrics.per_class[k])
