"""Decision regions over two numeric features, with the others at their example values."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np
from markupsafe import Markup

from app.compute.arrays import Floats, Ints
from app.console.charts.plot import BOTTOM, RIGHT, TOP, Axis, Plot
from app.console.charts.svg import (
    COLOURS,
    GREY,
    Chart,
    ChartOption,
    ClassName,
    LegendEntry,
    class_names,
    colour,
    tag,
)
from app.pipeline.rows import RowFormat
from app.pipeline.schema import Feature
from app.serving.predictor import Predictor

MICROSECONDS = 300_000
"""The time budget for predicting the grid, which sets its resolution."""
COARSEST, FINEST = 16, 150
PROBABILITY_BANDS = (0.7, 0.9)
MAX_OPTIONS = 200
MAX_COLOURED = 10
"""Of more classes than there are colours, so many are coloured, and the rest are grey."""


def regions(
    predictor: Predictor, ranked: Sequence[Feature], x: str | None, y: str | None
) -> Chart | None:
    """An axis that names no numeric feature gets the most important one."""
    spans = {f.name: f.bounds for f in ranked if f.type == "numeric" and f.bounds}
    spans = {name: (low, high) for name, (low, high) in spans.items() if 1e-99 < high - low < 1e99}
    cost = predictor.microseconds(1) + predictor.pipeline.estimator.encoder.layout.n_terms / 50
    side = min(FINEST, math.isqrt(int(MICROSECONDS / cost)))
    if len(spans) < 2 or side < COARSEST:
        return None
    x = x if x in spans else next(name for name in spans if name != y)
    y = y if y in spans and y != x else next(name for name in spans if name != x)
    across, up = Axis(x, *spans[x]), Axis(y, *spans[y])
    classes, sureness = _predict_grid(predictor, across, up, side)
    plot, names = Plot(across, up), class_names(predictor.pipeline.classes)
    shown = np.argsort(-np.bincount(classes.ravel()))[: len(np.unique(classes))].tolist()
    styles = {k: colour(k) for k in shown}
    if len(names) > COLOURS:
        styles = {k: colour(rank) for rank, k in enumerate(shown[:MAX_COLOURED])}
    plot.marks += _region_paths(plot, classes, sureness, names, styles)
    for k in styles:
        row, column = _central_cell(classes == k)
        plot.label(_cell_centres(across, side)[column], _cell_centres(up, side)[row], *names[k])
    options = list(dict.fromkeys([*list(spans)[:MAX_OPTIONS], x, y]))
    choices = [ChartOption("x", "Across", options, x), ChartOption("y", "Up", options, y)]
    legend = [LegendEntry(styles[k], names[k].in_legend) for k in sorted(styles)]
    legend += [LegendEntry(GREY, "Other classes")] * (len(shown) > len(styles))
    caption = _caption(predictor, len(ranked) > 2, len(shown) == 1)
    return Chart("regions", "Decision regions", caption, plot.svg(), legend, choices)


def _caption(predictor: Predictor, has_others: bool, one_answer: bool) -> str:
    return (
        "The answer at each point"
        + ", with the other features at typical values" * has_others
        + "."
        + " Shades deepen at 70% and 90% probability." * predictor.pipeline.probabilistic
        + " These two alone do not change it." * one_answer
    )


def _cell_centres(axis: Axis, side: int) -> Floats:
    return axis.low + (np.arange(side) + 0.5) / side * (axis.high - axis.low)


def _predict_grid(predictor: Predictor, across: Axis, up: Axis, side: int) -> tuple[Ints, Ints]:
    """Each cell's class and band of probability. A line at a time, as a row may be very wide."""
    schema, classes, bands = predictor.pipeline.schema, [], []
    line = predictor.rows.batch([schema.example()], RowFormat())[np.zeros(side, np.int64)]
    line.values[:, schema.names.index(across.label)] = _cell_centres(across, side)
    for height in _cell_centres(up, side):
        line.values[:, schema.names.index(up.label)] = height
        predictions = predictor.pipeline.predict(line)
        chances = predictions.probabilities
        sure = (
            np.full(side, PROBABILITY_BANDS[0])
            if chances is None
            else chances[range(side), predictions.choices]
        )
        classes.append(predictions.choices)
        bands.append(np.digitize(sure, PROBABILITY_BANDS))
    return np.array(classes), np.array(bands)


def _region_paths(
    plot: Plot, classes: Ints, bands: Ints, names: Sequence[ClassName], styles: dict[int, str]
) -> list[Markup]:
    """One path for each class and band, made of the runs of its cells in each line."""
    runs: dict[tuple[int, int], list[str]] = {}
    for row, cells in enumerate(np.dstack([classes, bands]).tolist()):
        column = 0
        for (k, band), run in groupby(cells):
            length = len(list(run))
            runs.setdefault((k, band), []).append(f"M{column} {row}h{length}v1h-{length}z")
            column += length
    paths = [
        tag(
            "path",
            d="".join(parts),
            style=f"region sure{band} {styles.get(k, GREY)}",
            tip=names[k].full,
        )
        for (k, band), parts in runs.items()
    ]
    wide, tall = (RIGHT - plot.left) / len(classes), (TOP - BOTTOM) / len(classes)
    return [tag("g", *paths, transform=f"matrix({wide:.4f} 0 0 {tall:.4f} {plot.left} {BOTTOM})")]


def _central_cell(region: Ints) -> Ints:
    """The region's own cell that is nearest to its centre, which may lie outside it."""
    cells = np.argwhere(region)
    return np.asarray(cells[((cells - cells.mean(axis=0)) ** 2).sum(axis=1).argmin()])
