"""A linear model's weights for one class against another, on the scale of `term_effects`."""

import numpy as np

from app.classifiers.logistic.classifier import Logistic
from app.classifiers.logistic.coefficients import Coefficient
from app.console.charts.bars import MOST, Z_95, Bar, bar_chart, largest, truncation_note
from app.console.charts.svg import Chart, ChartOption, class_names, colour_pair, towards
from app.console.features import term_effects, term_ranges
from app.pipeline.model import Pipeline


def coefficients(pipeline: Pipeline, asked: str | None, most: int = MOST) -> Chart | None:
    if (effects := term_effects(pipeline)) is None:
        return None
    names, encoder = class_names(pipeline.classes), pipeline.estimator.encoder
    base, rows = _inference(pipeline)
    others = {name.full: k for k, name in enumerate(names) if k != base}
    k = others.get(asked or "", min(others.values()))
    errors = {r.term: r.std_error for r in rows if r.std_error and r.label == pipeline.classes[k]}
    contrast, ranges = effects[:, k] - effects[:, base], term_ranges(pipeline)
    (away, style), bars = colour_pair(base, k), []
    for term in np.flatnonzero(contrast).tolist():
        name, effect = encoder.terms.names[term], float(contrast[term])
        margin = Z_95 * errors[name] * ranges[term] if name in errors else None
        bars.append(Bar(name, effect, style if effect > 0 else away, margin))
    if not bars:
        return None
    unit = "Log odds" if pipeline.classifier.probabilistic else "Score"
    caption = "The effect of a number's whole range, or of a category against its first level."
    caption += " Lines are 95% intervals." * bool(errors) + truncation_note(bars, most)
    caption += " Expanded numbers are left out." * bool(encoder.expansions)
    svg = bar_chart(f"{unit} of {names[k].short} against {names[base].short}", largest(bars, most))
    legend = [towards(away, names[base]), towards(style, names[k])]
    choices = [ChartOption("class", "Class", list(others), names[k].full)] * (len(others) > 1)
    return Chart("coefficients", "Coefficients", caption, svg, legend, choices)


def _inference(pipeline: Pipeline) -> tuple[int, list[Coefficient]]:
    """The class against which the others are measured, and any table of standard errors."""
    if not isinstance(model := pipeline.classifier, Logistic):
        return 0, []
    fitted = model.parameters(pipeline.estimator.encoder.design(pipeline.classes))
    return pipeline.classes.index(fitted.reference_class), fitted.coefficients
