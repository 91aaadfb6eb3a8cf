"""Describe each method's scores as a sum of values, each of which has one name for each class.

The terms describe themselves (`pipeline/terms/`). This module adds what each method does with them.
"""

from collections.abc import Iterator

import numpy as np

from app.classifiers.base import Linear
from app.classifiers.discriminant.qda import Qda
from app.classifiers.naive_bayes import NaiveBayes
from app.compute.arrays import Ints
from app.pipeline.encoder import Encoder
from app.pipeline.model import Estimator
from app.pipeline.scorer import LinearScorer
from app.pipeline.steps import Names, StepBuilder, not_supported
from app.pipeline.terms.base import FeatureSums, Shares
from app.pipeline.terms.categories import Codes, Indicators, describe_lookup


def describe_scores(build: StepBuilder, estimator: Estimator) -> Names:
    encoder, classifier = estimator.encoder, estimator.classifier
    if isinstance(classifier, Linear):
        parts = estimator.scorer.describe(build)
    elif isinstance(classifier, Qda):
        parts = list(_describe_qda(build, encoder, classifier))
    elif isinstance(classifier, NaiveBayes):
        parts = list(_describe_naive_bayes(build, encoder, classifier))
    else:
        raise not_supported(
            f"`{classifier.name}` cannot be written as a formula. Train another algorithm, or "
            "export the zip."
        )
    return build.apply("score", "add", *parts)


def describe_contributions(build: StepBuilder, estimator: Estimator) -> Shares:
    """Follows `Estimator.contributions`, for a model without texts whose scores were described."""
    encoder, model = estimator.encoder, estimator.classifier
    if isinstance(model, Linear):
        for part in estimator.scorer.parts:
            yield from part.describe_shares(build)
    elif isinstance(model, Qda):
        yield from _describe_qda_shares(build, encoder, model)
    elif isinstance(model, NaiveBayes):
        values, terms = _describe_numbers(build, encoder)
        halves = [
            build.apply("share", "multiply", each, -0.5)
            for each in _describe_deviances(build, values, model)
        ]
        if halves:
            sums = FeatureSums(encoder.list_terms(terms[model.variances[0] > 0]))
            yield from sums.describe(build, halves)
        yield from _describe_level_logs(build, encoder, model)


def _describe_numbers(build: StepBuilder, encoder: Encoder) -> tuple[Names, Ints]:
    """Return the encoded terms that are no categories, and their positions, which ascend."""
    names: dict[int, str] = {}
    for group, at in encoder.groups:
        if not isinstance(group, Indicators | Codes):
            terms = build.shared(group.describe, encoder)
            if (encoder.centres[at] != 0).any() or (encoder.gains[at] != 1).any():
                terms = build.apply(
                    "scaled", "standardise", terms, encoder.centres[at], encoder.gains[at]
                )
            names.update(zip(np.arange(len(encoder.gains))[at].tolist(), terms, strict=True))
    return [names[at] for at in sorted(names)], np.array(sorted(names), np.int64)


def _describe_qda(build: StepBuilder, encoder: Encoder, model: Qda) -> Iterator[Names]:
    """Follows `Precisions.squared_lengths`: a low-rank part, and a diagonal one."""
    (values, terms), precisions, lengths = _describe_numbers(build, encoder), model.precisions, []
    for mean, diagonal, basis, gains in zip(
        model.means, precisions.diagonals, precisions.bases, precisions.gains, strict=True
    ):
        along = []
        if gains.size:
            parts = LinearScorer(encoder, basis, -mean @ basis).describe(build)
            along = build.apply("along", "add", *parts)
        apart = build.apply("apart", "subtract", values, mean[terms])
        squares = build.apply("square", "square", along + apart)
        lengths += build.linear("length", squares, np.append(gains, diagonal[terms])[:, None])
    offsets = np.log(model.priors) - precisions.log_determinants / 2
    yield build.linear("points", lengths, np.eye(len(lengths)) / -2, offsets)
    for at, category in enumerate(encoder.layout.categories):
        own = category.terms
        x = (encoder.indicators.by_slot(at) - encoder.centres[own]) * encoder.gains[own]
        pairs = zip(model.means[:, own], precisions.diagonals[:, own], strict=True)
        table = np.column_stack([(x - mean) ** 2 @ diagonal for mean, diagonal in pairs])
        yield describe_lookup(build, "points", category.feature, table / -2)


def _describe_qda_shares(build: StepBuilder, encoder: Encoder, model: Qda) -> Shares:
    values, positions = _describe_numbers(build, encoder)
    names = dict(zip(positions.tolist(), values, strict=True))
    for at, category in enumerate(encoder.layout.categories):
        own = category.terms
        x = (encoder.indicators.by_slot(at) - encoder.centres[own]) * encoder.gains[own]
        names.update(enumerate(describe_lookup(build, "scaled", category.feature, x), own.start))
    terms, by_class = [names[at] for at in sorted(names)], []
    for k, mean in enumerate(model.means):
        precision = model.precisions.times(np.eye(len(terms)), k)
        slopes = build.linear("slope", terms, precision / -2, mean @ precision)
        by_class.append(build.apply("share", "multiply", terms, slopes))
    return encoder.feature_sums.describe(build, by_class)


def _describe_naive_bayes(
    build: StepBuilder, encoder: Encoder, model: NaiveBayes
) -> Iterator[Names]:
    values = _describe_numbers(build, encoder)[0]
    totals = [build.total("total", each)[0] for each in _describe_deviances(build, values, model)]
    halves = np.eye(len(totals), len(model.priors)) / -2
    yield build.linear("points", totals, halves, np.log(model.priors))
    yield from (names for _, names in _describe_level_logs(build, encoder, model))
    if words := values[model.means.shape[1] :]:
        yield build.linear("points", words, model.word_logs)


def _describe_deviances(build: StepBuilder, values: Names, model: NaiveBayes) -> Iterator[Names]:
    """Yield for each class −2 log p of each number that varies, or nothing if none does."""
    varies = model.variances[0] > 0
    numbers = [value for value, is_used in zip(values, varies, strict=False) if is_used]
    for means, variances in zip(model.means[:, varies], model.variances[:, varies], strict=True):
        if numbers:
            apart = build.apply("apart", "standardise", numbers, means, variances**-0.5)
            squares = build.apply("square", "square", apart)
            deviances = build.apply("deviance", "add", squares, np.log(variances))
            yield build.apply("known", "coalesce", deviances, 0)


def _describe_level_logs(build: StepBuilder, encoder: Encoder, model: NaiveBayes) -> Shares:
    for category, start in zip(encoder.layout.categories, model.starts, strict=True):
        table = model.level_logs[start + category.slots]
        yield category.feature, describe_lookup(build, "points", category.feature, table)
