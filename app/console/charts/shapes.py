"""The largest shapes and pairs of a model on ramps, for one class against the others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from markupsafe import Markup

from app.classifiers.base import Linear
from app.classifiers.effects import Points, Shape, Surface
from app.compute.arrays import Floats
from app.console.abbreviation import abbreviate, width
from app.console.charts.bars import MOST, Bar, bar_chart, largest, truncation_note
from app.console.charts.plot import Axis, Plot
from app.console.charts.svg import WIDTH, Chart, ChartOption, LegendEntry, drawing, tag
from app.core.values import as_text
from app.pipeline.dates import iso_text
from app.pipeline.effects import Effects
from app.pipeline.model import Pipeline
from app.pipeline.schema import Feature
from app.pipeline.terms.calendar import LABELS

MAX_SHAPES = 6
MAX_PAIRS = 3
CONTRAST_LETTERS = 32
LEFT, BOTTOM = 92, 225
TOWARDS, AWAY = "c1", "c0"


def shapes(pipeline: Pipeline, asked: str | None, most: int | None = None) -> list[Chart]:
    """`most` replaces the usual limits on shapes, on pairs, and on the levels in a chart."""
    encoder, classifier = pipeline.estimator.encoder, pipeline.classifier
    if not (encoder.basis and isinstance(classifier, Linear)):
        return []
    names, effects = list(map(as_text, pipeline.classes)), Effects(encoder, classifier)
    k = names.index(asked) if asked in names else 1
    contrast = f"{names[k]} against {names[1 - k] if len(names) == 2 else 'the others'}"
    unit = "Log odds" if classifier.probabilistic else "Score"
    features = dict(zip(pipeline.schema.names, pipeline.schema.features, strict=True))
    label, legend = f"{unit} of {contrast}", []
    if width(contrast) > CONTRAST_LETTERS:
        label, legend = unit, [LegendEntry(TOWARDS, f"Higher is for {contrast}")]
    view = _View(k, label, legend, features, most or MOST)
    curves = effects.shapes()[: most or MAX_SHAPES]
    if not curves:
        return []
    reach = max(np.abs(view.contrast(shape.overall)).max() for shape in curves)
    first, *others = (view.draw_shape(rank, shape, reach) for rank, shape in enumerate(curves, 1))
    caption = first.caption
    if averaged := [name for name in ("kernel", "rules") if name in encoder.basis]:
        caption += f" The part of the {' and the '.join(averaged)} is averaged over other features."
    choices = [ChartOption("class", "Class", names, names[k])] * (len(names) > 2)
    pairs = enumerate(effects.surfaces()[: most or MAX_PAIRS], 1)
    return [
        replace(first, caption=caption, choices=choices),
        *others,
        *(view.draw_pair(rank, surface) for rank, surface in pairs),
    ]


@dataclass(frozen=True)
class _View:
    k: int
    label: str
    legend: list[LegendEntry]
    """Names the classes, where the label has no room for them."""
    features: dict[str, Feature]
    most_bars: int

    def contrast(self, effects: list[list[float]] | list[list[list[float]]]) -> Floats:
        """Return the effect on class `k`, less the mean effect on the others."""
        by_class = np.array(effects)
        return np.asarray(by_class[self.k] - np.delete(by_class, self.k, axis=0).mean(axis=0))

    def draw_shape(self, rank: int, shape: Shape, reach: float) -> Chart:
        feature, heights = self.features[shape.feature], self.contrast(shape.overall).tolist()
        caption = "What this feature adds by itself."
        if shape.part:
            bars = _list_bars(LABELS[shape.part], heights[:-1])
            svg, caption = (
                bar_chart(self.label, bars, reach),
                f"What the {shape.part} adds, in UTC.",
            )
        elif feature.type == "categorical":
            bars = _list_bars(self._name_points(shape.feature, shape.values), heights)
            svg = bar_chart(self.label, largest(bars, self.most_bars), reach)
            caption += truncation_note(bars, self.most_bars)
        else:
            svg = self._draw_curve(feature, shape, heights[:-1], reach)
            caption += (
                " Each dot starts a bin."
                if shape.stepped
                else " Dots mark quantiles, and the curve is flat beyond them."
            )
            if shape.special_values and shape.special_effects:
                codes = zip(shape.special_values, self.contrast(shape.special_effects), strict=True)
                caption += "".join(f" The code {as_text(x)} adds {y:.2f}." for x, y in codes)
            caption += f" A missing value adds {heights[-1]:.2f}." * bool(feature.missing)
        title = f"Effect of {shape.feature}" + f": {shape.part}" * bool(shape.part)
        return Chart(f"shape-{rank}", title, caption, svg, self.legend)

    def _draw_curve(
        self, feature: Feature, shape: Shape, heights: list[float], reach: float
    ) -> Markup:
        knots = np.array(shape.values[:-1])
        names, across = self._name_points(feature.name, knots.tolist()), feature.name
        if feature.type == "date":
            knots, across = knots - knots[0], f"{feature.name}, in days from {names[0]}"
        xs, ys = knots.tolist(), heights
        if shape.stepped:  # The last bin is drawn as wide as the others are on average.
            ends = np.append(knots, knots[-1] + (np.ptp(knots) or 1) / max(1, len(knots) - 1))
            xs, ys = ends.repeat(2)[1:-1].tolist(), np.repeat(heights, 2).tolist()
        plot = Plot(Axis.around(across, xs), Axis.around(self.label, [-reach, reach]))
        plot.line(xs, ys, f"line {TOWARDS}")
        for name, knot, height in zip(names, knots.tolist(), heights, strict=True):
            plot.dot(knot, height, f"line point {TOWARDS}", f"{name}: {height:.3g}", 2.5)
        return plot.svg()

    def draw_pair(self, rank: int, surface: Surface) -> Chart:
        heights = self.contrast(surface.effects)
        axes = []
        for axis, (name, values) in enumerate(zip(surface.features, surface.values, strict=True)):
            if values[-1] is None and not self.features[name].missing:
                values, heights = values[:-1], np.delete(heights, -1, axis)
            axes.append(self._name_points(name, values))
        title = " and ".join(surface.features)
        marks = _draw_cells(heights, surface.features, *axes)
        caption = (
            f"What the two add together, beyond their own effects. {self.label}; the deepest "
            f"shade is {np.abs(heights).max():.2f}."
        )
        legend = [LegendEntry(TOWARDS, "Higher"), LegendEntry(AWAY, "Lower")]
        legend[: len(self.legend)] = self.legend
        return Chart(f"pair-{rank}", title, caption, drawing(title, BOTTOM + 75, marks), legend)

    def _name_points(self, feature: str, values: Points) -> list[str]:
        def name(value: float | str | None) -> str:
            if value is None or isinstance(value, str):
                return "(missing)" if value is None else value
            return iso_text(value)[:10] if self.features[feature].type == "date" else f"{value:.4g}"

        return list(map(name, values))


def _list_bars(names: Sequence[str], heights: Sequence[float]) -> list[Bar]:
    points = zip(names, heights, strict=True)
    return [Bar(name, height, TOWARDS if height > 0 else AWAY) for name, height in points]


def _draw_cells(
    heights: Floats, titles: tuple[str, str], across: list[str], up: list[str]
) -> Iterator[Markup]:
    width, height = (WIDTH - LEFT - 4) / len(across), BOTTOM / len(up)
    depths = np.abs(heights) / (np.abs(heights).max() or 1)
    for (column, row), value in np.ndenumerate(heights):
        yield tag(
            "rect",
            style=f"solid {TOWARDS if value > 0 else AWAY}",
            tip=f"{titles[0]} {across[column]}, {titles[1]} {up[row]}: {value:.3g}",
            x=LEFT + column * width,
            y=BOTTOM - (row + 1) * height,
            width=width - 1,
            height=height - 1,
            fill_opacity=0.04 + 0.86 * float(depths[column, row]),
        )
    for column, (name, short) in enumerate(_with_short_forms(across, 11)):
        place = f"translate({LEFT + (column + 0.6) * width:.1f} {BOTTOM + 10}) rotate(-45)"
        yield tag("text", short, transform=place, style="end", tip=name)
    for row, (name, short) in enumerate(_with_short_forms(up, 11)):
        middle = BOTTOM - (row + 0.5) * height + 4
        yield tag("text", short, x=LEFT - 5, y=middle, style="end", tip=name)
    centre, turned = (LEFT + WIDTH) / 2, f"translate(11 {BOTTOM / 2}) rotate(-90)"
    (first, below), (second, beside) = _with_short_forms(titles, 36)
    yield tag("text", below, x=centre, y=BOTTOM + 70, style="axis middle", tip=first)
    yield tag("text", beside, transform=turned, style="axis middle", tip=second)


def _with_short_forms(names: Sequence[str], letters: int) -> list[tuple[str, str]]:
    short = abbreviate(names, letters)
    return [(name, short[name]) for name in names]
