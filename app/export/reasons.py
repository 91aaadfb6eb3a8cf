"""Describe a pipeline's reasons as arithmetic, from the tables of `pipeline/reasons.py`."""

from collections import defaultdict
from collections.abc import Sized
from dataclasses import replace

import numpy as np

from app.compute.arithmetic import NumberInput, ScalarInput, Scoring
from app.compute.arrays import Floats
from app.export.description import describe
from app.export.inputs import describe_inputs
from app.export.request import Export, ReasonSteps
from app.export.scores import describe_contributions
from app.pipeline.model import Pipeline
from app.pipeline.reasons import NEGLIGIBLE, Reasons
from app.pipeline.steps import Names, StepBuilder
from app.pipeline.terms.calendar import describe_parts
from app.pipeline.terms.categories import describe_lookup

LOWEST = float(np.finfo(float).min)


def with_reasons(export: Export, pipeline: Pipeline, count: int) -> Export:
    """Raises `Invalid` if the export cannot read the model's features, or becomes too large."""
    build, cells = StepBuilder(pipeline.schema.names), _describe_cells(export, pipeline)
    scoring, reasons = describe(pipeline, build), Reasons.of(pipeline, pipeline.schema)
    contributions = _describe_contributions(build, reasons, scoring)
    inputs = dict(zip(reasons.wordings, cells, strict=True))
    phrases = {at: _describe_phrase(build, reasons, at, read) for at, read in inputs.items()}
    totals, leading = [], []
    for group in reasons.groups:
        own = [contributions[at] for at in group]
        totals += build.total("reason", own)
        texts = [phrases[at] for at in group]
        leading += _pick(build, build.argmax("leader", own), texts) if texts[1:] else texts
    ranked = []
    for _ in range(min(count, len(totals))):
        place, [largest] = build.argmax("place", totals), build.maximum("largest", totals)
        chosen = _pick(build, place, leading)
        ranked.append(
            (*build.apply("phrase", "if_less", NEGLIGIBLE, [largest], chosen, -1), largest)
        )
        totals = build.apply("left", "if_equal", place, _indices(totals), LOWEST, totals)
    steps = ReasonSteps(
        inputs=list(inputs.values()),
        steps=build.steps[len(scoring.steps) :],
        ranked=ranked,
        phrases=[(each.name, each.text) for each in reasons.phrases],
    )
    return export.model_copy(update={"reasons": steps})


def _indices(items: Sized) -> Floats:
    return np.arange(len(items), dtype=float)


def _pick(build: StepBuilder, index: Names, values: Names) -> Names:
    own = build.apply("picked", "if_equal", index, _indices(values), values, 0)
    return build.total("picked", own)


def _describe_contributions(
    build: StepBuilder, reasons: Reasons, scoring: Scoring
) -> dict[int, str]:
    """By feature, its contribution to the class that is explained, against the best other."""
    classes = _indices(scoring.classes)
    chosen: Names | int = [scoring.choice] if reasons.towards is None else reasons.towards
    if isinstance(chosen, int) and len(classes) == 2:
        contrast: Names | Floats = np.where(classes == chosen, 1.0, -1.0)
    else:
        others = build.apply("other", "if_equal", chosen, classes, LOWEST, scoring.scores)
        against = build.apply("against", "if_equal", build.argmax("rival", others), classes, -1, 0)
        contrast = build.apply("contrast", "if_equal", chosen, classes, 1, against)
    parts: dict[int, list[Names]] = defaultdict(list)
    for feature, names in describe_contributions(build, reasons.pipeline.estimator):
        parts[feature].append(names)
    contributions = {}
    for at in reasons.wordings:
        offsets = np.zeros(len(classes)) if reasons.averages is None else -reasons.averages[:, at]
        by_class = build.apply("share", "add", offsets, *parts[at])
        [contributions[at]] = build.total(
            "share", build.apply("share", "multiply", by_class, contrast)
        )
    return contributions


def _describe_cells(export: Export, pipeline: Pipeline) -> list[ScalarInput]:
    """The inputs again, with nothing in the place of a missing value or an unseen level."""
    encoder, cells = pipeline.estimator.encoder, []
    plain = describe_inputs(replace(encoder, layout=replace(encoder.layout, worst={})))
    for own, read in zip(export.inputs, plain, strict=True):
        changes = {"if_missing": None} if isinstance(read, NumberInput) else {}
        cells.append(own.model_copy(update=dict(read) | changes | {"name": f"given_{own.name}"}))
    return cells


def _describe_phrase(build: StepBuilder, reasons: Reasons, feature: int, read: ScalarInput) -> str:
    """The index of the feature's phrase, as `Reasons.rank` finds it."""
    wording, start = reasons.wordings[feature], float(reasons.starts[feature])
    if not isinstance(read, NumberInput):
        slots = np.add(start, _indices(wording.texts))[:, None]
        return describe_lookup(build, "phrase", feature, slots, read.name)[0]
    value, pivot = [read.name], float(reasons.pivots[feature])
    if feature in reasons.date_parts:
        phrase = _describe_leading_part(build, reasons, feature, read.name)
    else:
        phrase = build.apply("phrase", "if_less", pivot, value, start + 2, start + 1)
    for index, exact in enumerate(wording.exact, 3):
        phrase = build.apply("phrase", "if_equal", value, exact, start + index, phrase)
    return build.apply("phrase", "if_equal", [build.is_missing(read.name)], 1, start, phrase)[0]


def _describe_leading_part(build: StepBuilder, reasons: Reasons, feature: int, days: str) -> Names:
    """The index of the phrase of the date's part that counts most."""
    encoder, effects, phrases = reasons.pipeline.estimator.encoder, [], []
    names = dict(zip(encoder.layout.calendar, build.shared(describe_parts, encoder), strict=True))
    for each in reasons.date_parts[feature]:
        of = days if each.part is None else names[feature, each.part]
        table = np.column_stack([each.effects, each.texts + reasons.starts[feature]])
        effect, phrase = build.interpolate("part", of, each.knots, table, np.zeros(2))
        effects.append(effect)
        phrases.append(phrase)
    return _pick(build, build.argmax("leader", effects), phrases)
