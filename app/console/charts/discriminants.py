"""The classes on the discriminant axes, where each has unit variance around its mean.

A version keeps no training rows, so these are the model's own Gaussians and not a scatter.
"""

import math
from collections.abc import Sequence

import numpy as np

from app.classifiers.discriminant.fisher import Fisher
from app.classifiers.discriminant.lda import Lda
from app.compute.arrays import Floats
from app.console.charts.plot import BOTTOM, LEAST_LEFT, RIGHT, TOP, Axis, Plot
from app.console.charts.svg import COLOURS, Chart, ClassName, LegendEntry, class_names, colour
from app.pipeline.model import Pipeline

MAX_CLASSES = 30
FEW_CLASSES = 5
CROWDED_LETTERS = 9
TITLE = "Classes on the discriminant axes"


def discriminants(pipeline: Pipeline) -> Chart | None:
    model, classes = pipeline.classifier, pipeline.classes
    if not isinstance(model, Fisher | Lda) or len(classes) > MAX_CLASSES:
        return None
    means = model.centres if isinstance(model, Fisher) else model.project(model.means)
    if means.shape[1] > 1 and len(classes) > COLOURS:
        return _centres(class_names(classes, CROWDED_LETTERS), means[:, :2], model.axes.explained)
    names = class_names(classes)
    if means.shape[1] > 1:
        return _chart_2d(names, means[:, :2], model.axes.explained)
    design = pipeline.estimator.encoder.design(pipeline.classes)
    cut = model.parameters(design).cut if isinstance(model, Fisher) else None
    return _chart_1d(names, means[:, 0], cut)


def _chart_1d(names: Sequence[ClassName], means: Floats, cut: float | None) -> Chart:
    ends = [means.min() - 3.5, means.max() + 3.5, *([] if cut is None else [cut])]
    plot = Plot(Axis.around("Discriminant axis", ends, 0.02), Axis("Density", 0, 0.5))
    steps = np.linspace(-3.5, 3.5, 57)
    bell = np.exp(-(steps**2) / 2) / math.sqrt(2 * math.pi)
    for k, mean in enumerate(means):
        plot.line(mean + steps, bell, f"line area {colour(k)}", names[k].full)
    caption = "Each class as the model sees it, on the axis that parts them best."
    if cut is not None:
        plot.line([cut, cut], [0, 0.46], "guide strong")
        plot.label(cut, 0.48, f"Threshold {cut:.3g}")
        caption += f" From Fisher's threshold up, the answer is {names[1].full}."
    for name, mean in zip(names, means, strict=True):
        plot.label(mean, bell.max(), *name, above=8)
    return Chart(
        "discriminants", "Classes on the discriminant axis", caption, plot.svg(), _legend(names)
    )


def _chart_2d(names: Sequence[ClassName], means: Floats, explained: Floats) -> Chart:
    shares = (0.95, 0.5) if len(names) <= FEW_CLASSES else (0.5,)
    radii = [math.sqrt(-2 * math.log(1 - share)) for share in shares]
    plot, turn = (
        _equal_aspect_plot(means, radii[0] + 0.3, explained),
        np.linspace(0, 2 * math.pi, 49),
    )
    for k, (x, y) in enumerate(means):
        for radius in radii:
            ring = x + radius * np.cos(turn), y + radius * np.sin(turn)
            plot.line(*ring, f"line thin area {colour(k)}", names[k].full)
    for name, (x, y) in zip(names, means, strict=True):
        plot.label(x, y, *name)
    held = " and ".join(f"{share:.0%}" for share in reversed(shares))
    caption = f"Each class as the model sees it. Rings hold {held} of it; overlap means confusion."
    return Chart("discriminants", TITLE, caption, plot.svg(), _legend(names))


def _centres(names: Sequence[ClassName], means: Floats, explained: Floats) -> Chart:
    """For so many classes that their rings would hide each other."""
    plot = _equal_aspect_plot(means, 0.5, explained)
    for name, (x, y) in zip(names, means, strict=True):
        plot.dot(x, y, "point c0", name.full, 4)
    for name, (x, y) in zip(names, means, strict=True):
        plot.label(x, y, *name, above=6)
    caption = (
        "The centre of each class. A class spreads by 1 along each axis, so near ones overlap. "
        "Point at a dot for its name."
    )
    legend = [entry._replace(style="c0") for entry in _legend(names)]
    return Chart("discriminants", TITLE, caption, plot.svg(), legend)


def _legend(names: Sequence[ClassName]) -> list[LegendEntry]:
    """For the classes that are drawn under their numbers."""
    return [LegendEntry(colour(k), name.in_legend) for k, name in enumerate(names) if not name.fits]


def _equal_aspect_plot(means: Floats, room: float, explained: Floats) -> Plot:
    """A unit is as long on both axes, so that distances can be read."""
    sides = np.array([RIGHT - LEAST_LEFT, BOTTOM - TOP])
    middles = (means.max(axis=0) + means.min(axis=0)) / 2
    halves = sides * ((np.ptp(means, axis=0) / 2 + room) / sides).max()
    across, up = (
        Axis(f"Axis {n + 1} ({explained[n]:.0%} of the separation)", middle - half, middle + half)
        for n, (middle, half) in enumerate(zip(middles, halves, strict=True))
    )
    return Plot(across, up)
