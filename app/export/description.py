"""Describe a fitted pipeline as arithmetic: its scores, its probabilities and its decision."""

import numpy as np

from app.classifiers.discriminant.fisher import Fisher
from app.compute.arithmetic import NumberInput, ScalarInput, Scoring, ScoringInput
from app.core.errors import Invalid
from app.export.inputs import describe_inputs, missing_texts
from app.export.scores import describe_scores
from app.pipeline.model import Parameters, Pipeline
from app.pipeline.postprocessing import Calibrator, DecisionRule, Isotonic
from app.pipeline.steps import Names, StepBuilder
from app.pipeline.terms.special_values import describe_medians


def describe(pipeline: Pipeline, build: StepBuilder | None = None) -> Scoring:
    """Raises `Invalid` if the method is no formula, or the model is too large."""
    build, encoder = build or StepBuilder(pipeline.schema.names), pipeline.estimator.encoder
    inputs = list(describe_inputs(encoder))
    amounts = _separate_amounts(build, pipeline, inputs)
    describe_medians(pipeline.schema, build)
    scores, probabilities = describe_scores(build, pipeline.estimator), None
    if pipeline.calibrator is not None:
        probabilities = _calibrate(build, scores, pipeline.calibrator)
    elif pipeline.probabilistic:
        behind = build.apply("behind", "subtract", scores, build.maximum("best", scores))
        probabilities = _normalise(build, "probability", build.apply("odds", "exp", behind))
    choice = _decide(build, pipeline, scores, probabilities)
    if probabilities:
        choice = _minimise_cost(build, pipeline.rule, probabilities, choice, amounts)
    strict = {
        each.name
        for each in pipeline.schema.features
        if pipeline.schema.needs_value(each) or each.options.unseen == "refuse"
    }
    cells = [
        each.name for each in inputs if isinstance(each, ScalarInput) and each.feature in strict
    ]
    return Scoring(
        classes=list(pipeline.classes),
        missing_values=missing_texts(pipeline.schema),
        inputs=inputs,
        steps=build.steps,
        scores=scores,
        probabilities=probabilities,
        choice=choice[0],
        required=scores + cells,
        training_rows=_count_landmarks(pipeline),
    )


def complete_parameters(pipeline: Pipeline) -> Parameters:
    """The method's parameters, with `scoring` or the reason why there is none."""
    added: dict[str, Scoring | str]
    try:
        added = {"scoring": describe(pipeline)}
    except Invalid as error:
        added = {"scoring_omitted": error.detail}
    return pipeline.parameters().model_copy(update=added)


def _count_landmarks(pipeline: Pipeline) -> int:
    encoder = pipeline.estimator.encoder
    return encoder.basis["kernel"].size(encoder.layout) if "kernel" in encoder.basis else 0


def _normalise(build: StepBuilder, name: str, odds: Names) -> Names:
    return build.apply(name, "divide", odds, build.total("total", odds))


def _margins(build: StepBuilder, scores: Names) -> Names:
    if len(scores) == 2:
        return build.apply("margin", "subtract", scores, scores[::-1])
    best, first = build.maximum("best", scores), build.argmax("first", scores)
    indices, lowest = np.arange(len(scores), dtype=float), float(np.finfo(float).min)
    second = build.maximum(
        "second", build.apply("rest", "if_equal", first, indices, lowest, scores)
    )
    rivals = build.apply("rival", "if_less", scores, best, best, second)
    return build.apply("margin", "subtract", scores, rivals)


def _calibrate(build: StepBuilder, scores: Names, calibrator: Calibrator) -> Names:
    margins, apply = _margins(build, scores), build.apply
    if isinstance(calibrator, Isotonic):
        curves = [
            build.interpolate("calibrated", margin, knots, shares[:, None])[0]
            for margin, knots, shares in zip(
                margins, calibrator.margins, calibrator.shares, strict=True
            )
        ]
    else:
        sloped = apply("sloped", "multiply", margins, -calibrator.slopes)
        against = apply("against", "subtract", sloped, calibrator.intercepts)
        # Past 40, the curve is under its floor anyway.
        odds = apply("odds", "exp", apply("capped", "if_less", against, 40, against, 40))
        curves = apply("calibrated", "divide", 1, apply("odds_and_one", "add", odds, 1))
    floored = apply("floored", "if_less", curves, 1e-12, 1e-12, curves)
    return _normalise(build, "probability", floored)


def _decide(
    build: StepBuilder, pipeline: Pipeline, scores: Names, probabilities: Names | None
) -> Names:
    rule = pipeline.rule
    if probabilities and rule.threshold is not None and (positive := rule.positive) is not None:
        chance = [probabilities[positive]]
        return build.apply("choice", "if_less", rule.threshold, chance, positive, 1 - positive)
    if probabilities and pipeline.calibrator is not None:
        return build.argmax("choice", probabilities)
    if isinstance(pipeline.classifier, Fisher) and len(scores) == 2:
        return build.apply("choice", "if_less", scores[1:], -1e-12, 0, 1)
    return build.argmax("choice", scores)


def _separate_amounts(
    build: StepBuilder, pipeline: Pipeline, inputs: list[ScoringInput]
) -> dict[str, Names]:
    """Return the amounts that the costs name. A missing one is the median, whatever the scores
    take it for, so such an input is changed to leave its imputation to a step."""
    schema, amounts = pipeline.schema, {}
    for at, read in enumerate(inputs):
        if isinstance(read, NumberInput) and read.feature in pipeline.rule.amounts:
            position, cell = schema.names.index(read.feature), read.name
            if read.if_missing is not None:
                cell = f"cell_{position}"
                inputs[at] = read.model_copy(update={"name": cell, "if_missing": None})
                build.apply("imputed", "coalesce", [cell], read.if_missing)
                build.rename_last(read.name)
            median = schema.features[position].median
            amounts[read.feature] = build.apply("amount", "coalesce", [cell], median)
    return amounts


def _minimise_cost(
    build: StepBuilder,
    rule: DecisionRule,
    probabilities: Names,
    choice: Names,
    amounts: dict[str, Names],
) -> Names:
    """Follows `DecisionRule.decide`: of the cheapest classes, `choice` wins, or else the first."""
    if (costs := rule.cost_matrix) is None:
        return choice
    if rule.correction is not None:
        odds = build.apply("odds", "multiply", probabilities, np.array(rule.correction))
        probabilities = _normalise(build, "corrected", odds)
    gains = build.linear("gain", probabilities, -costs.fixed)
    for name, matrix in costs.per_unit.items():
        per_unit = build.linear("gain_per_unit", probabilities, -matrix)
        of_amount = build.apply("gain", "multiply", per_unit, amounts[name])
        gains = build.apply("gain", "add", gains, of_amount)
    best = build.maximum("best", gains)
    slack = build.apply("slack", "if_less", best, 0, 1 + 1e-12, 1 - 1e-12)
    bound = build.apply("bound", "multiply", best, slack)
    ranks = build.apply("rank", "if_equal", choice, np.arange(len(gains), dtype=float), 2, 1)
    return build.argmax("choice", build.apply("rank", "if_less", gains, bound, 0, ranks))
