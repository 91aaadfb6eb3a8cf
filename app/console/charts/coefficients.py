"""A linear model's weights for one class against another, on a scale that they share.

Weights in the features' own units cannot be compared, so each is drawn as the change across its
feature's training range. A category's level is measured from the first level.
"""

from collections.abc import Iterator

from app.classifiers.base import Linear
from app.classifiers.design import TermKind
from app.classifiers.logistic.classifier import Logistic
from app.classifiers.logistic.coefficients import Coefficient
from app.console.charts.bars import Z_95, Bar, bar_chart, largest, truncation_note
from app.console.charts.svg import Chart, ChartOption, LegendEntry, colour
from app.pipeline.basis_encoder import BasisEncoder
from app.pipeline.model import Pipeline
from app.values import as_text


def coefficients(pipeline: Pipeline, asked: str | None) -> Chart | None:
    has_shapes = isinstance(pipeline.estimator.encoder, BasisEncoder)
    if has_shapes or not isinstance(pipeline.classifier, Linear):
        return None
    names = list(map(as_text, pipeline.classes))
    base, rows = _inference(pipeline)
    others = [name for k, name in enumerate(names) if k != base]
    k = names.index(asked if asked in others else others[0])
    errors = {r.term: r.std_error for r in rows if r.std_error and r.label == pipeline.classes[k]}
    if not (bars := list(_bars(pipeline, pipeline.classifier, k, base, errors))):
        return None
    unit = "log odds" if pipeline.classifier.probabilistic else "score"
    caption = "The effect of a number's whole range, or of a category against its first level."
    caption += " Lines are 95% intervals." * bool(errors) + truncation_note(bars)
    caption += " Expanded numbers are left out." * bool(pipeline.estimator.encoder.layout.factors)
    svg = bar_chart(f"Change in {unit}, {names[k]} against {names[base]}", largest(bars))
    legend = [LegendEntry(colour(side), f"Towards {names[side]}") for side in (base, k)]
    choices = [ChartOption("class", "Class", others, names[k])] * (len(others) > 1)
    return Chart("coefficients", "Coefficients", caption, svg, legend, choices)


def _inference(pipeline: Pipeline) -> tuple[int, list[Coefficient]]:
    """The class against which the others are measured, and any table of standard errors."""
    if not isinstance(model := pipeline.classifier, Logistic):
        return 0, []
    fitted = model.parameters(pipeline.estimator.encoder.design(pipeline.classes))
    return pipeline.classes.index(fitted.reference_class), fitted.coefficients


def _bars(
    pipeline: Pipeline, model: Linear, k: int, base: int, errors: dict[str, float]
) -> Iterator[Bar]:
    encoder = pipeline.estimator.encoder
    weights, _ = encoder.design(pipeline.classes).weights(model.weights, model.intercepts)
    terms, first_level = encoder.layout.terms, 0.0
    bounds = {feature.name: feature.bounds or (0, 1) for feature in pipeline.schema.features}
    for term, slope in enumerate((weights[:, k] - weights[:, base]).tolist()):
        name, kind = terms.names[term], terms.kinds[term]
        if kind == TermKind.BASELINE:
            first_level = slope
        # A number with powers or splines has no one slope.
        elif not (encoder.layout.factors and kind in (TermKind.NUMBER, TermKind.DERIVED)):
            low, high = bounds[terms.features[term]]
            effect = slope - first_level if kind == TermKind.LEVEL else slope * (high - low)
            margin = Z_95 * errors[name] * (high - low) if name in errors else None
            if effect:
                yield Bar(name, effect, colour(k if effect > 0 else base), margin)
