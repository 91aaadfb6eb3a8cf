"""The features that have moved furthest from the training rows."""

from collections.abc import Sequence

from app.console.charts.bars import Bar, bar_chart, largest, truncation_note
from app.console.charts.svg import Chart, LegendEntry
from app.evaluation.schemas import Drift

STYLES = {"stable": "c0", "moderate": "c1", "large": "c3"}


def drift(features: Sequence[Drift]) -> Chart:
    bars = [Bar(one.feature, one.psi, STYLES[one.level]) for one in features]
    caption = "How far each feature's spread of values is from that in training."
    svg = bar_chart("Population stability index", largest(bars))
    legend = [LegendEntry(style, level.capitalize()) for level, style in STYLES.items()]
    return Chart("drift", "Drift", caption + truncation_note(bars), svg, legend)
