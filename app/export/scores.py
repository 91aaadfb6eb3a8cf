"""Describe each method's scores as a sum of parts, each of which has one value for each class.

A category is never one-hot encoded here. Any function of its indicators is a table by its code.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from app.classifiers.arrays import Floats, Ints
from app.classifiers.base import Classifier, Linear
from app.classifiers.discriminant.qda import Qda
from app.classifiers.naive_bayes import NaiveBayes
from app.export.builder import Names, StepBuilder, not_supported
from app.export.inputs import component_names, input_name
from app.pipeline.basis.encoder import BasisEncoder
from app.pipeline.basis.terms import ramp
from app.pipeline.encoder import Encoder
from app.pipeline.layout import Category

LANDMARKS_AT_ONCE = 400
"""The kernel is summed in groups, since a query can hold only so many columns at a time."""


def describe_scores(build: StepBuilder, encoder: Encoder, classifier: Classifier) -> Names:
    if isinstance(classifier, Linear) and isinstance(encoder, BasisEncoder):
        parts = _Basis(build, encoder).linear(classifier)
    elif isinstance(classifier, Linear):
        parts = _Terms(build, encoder).linear(classifier)
    elif isinstance(classifier, Qda):
        parts = _Terms(build, encoder).quadratic(classifier)
    elif isinstance(classifier, NaiveBayes):
        parts = _Terms(build, encoder).naive_bayes(classifier)
    else:
        raise not_supported(
            f"`{classifier.name}` cannot be written as a formula. Train another algorithm, or "
            "export the zip."
        )
    return build.apply("score", "add", *parts)


def _by_code(category: Category, seen: Floats, unseen: Floats) -> Floats:
    """Return a table with a row for each level, then for a gap, and then for an unseen level."""
    return np.vstack([seen, unseen] if category.has_missing else [seen, unseen, unseen])


@dataclass(frozen=True)
class _Encoding:
    """What every expansion encodes in the same way: categories, vectors and words."""

    build: StepBuilder
    encoder: Encoder

    @cached_property
    def _components(self) -> dict[int, str]:
        """The components of the vectors, by term."""
        return {
            term: name
            for position, terms, _ in self.encoder.layout.vectors
            for term, name in enumerate(
                component_names(position, terms.stop - terms.start), terms.start
            )
        }

    @cached_property
    def _words(self) -> Names:
        schema = self.encoder.layout.schema
        return [
            name
            for feature, words in schema.vocabularies.items()
            for name in component_names(schema.names.index(feature), len(words))
        ]

    def _weigh_others(self, weights: Floats) -> Iterator[Names]:
        """Yield the parts of x @ weights that come from categories, vectors and words."""
        encoder, terms = self.encoder, list(self._components)
        yield from self._weigh_levels("points", weights)
        if terms:
            names, slopes = (
                [*self._components.values()],
                weights[terms] * encoder.gains[terms, None],
            )
            yield self.build.linear("points", names, slopes, centres=encoder.centres[terms])
        if self._words:
            yield self.build.linear("points", self._words, weights[encoder.layout.first_word :])

    def _shares(self, category: Category) -> Floats:
        return self.encoder.means[category.terms]

    def _lookup(self, name: str, category: Category, seen: Floats, unseen: Floats) -> Names:
        """A level that none of the fitted rows had counts as unseen."""
        seen = np.where(self._shares(category)[:, None] > 0, seen, unseen)
        table = _by_code(category, seen, unseen)
        return self.build.lookup(name, input_name(category.feature), table)

    def _weigh_levels(self, name: str, weights: Floats) -> Iterator[Names]:
        """Yield each category's part of x @ weights, for the encoded terms x."""
        encoder = self.encoder
        for category in encoder.layout.categories:
            slopes = weights[category.terms] * encoder.gains[category.terms, None]
            seen = slopes - encoder.centres[category.terms] @ slopes
            unseen = (self._shares(category) - encoder.centres[category.terms]) @ slopes
            yield self._lookup(name, category, seen, unseen)
        for category in encoder.layout.sparse_categories:
            table = _by_code(category, weights[category.terms], np.zeros(weights.shape[1]))
            yield self.build.lookup(name, input_name(category.feature), table)

    def _measure_levels(
        self, name: str, category: Category, weights: Floats, points: Floats
    ) -> Names:
        """Return Σ_j weights_j (u_j − point_j)² over the indicators u, for each row of `points`."""
        seen = (weights * points**2).sum(axis=1) + (weights * (1 - 2 * points)).T
        unseen = (weights * (self._shares(category) - points) ** 2).sum(axis=1)
        return self._lookup(name, category, seen, unseen)


class _Terms(_Encoding):
    """Numbers and categories, with any polynomials or splines."""

    @cached_property
    def _numbers(self) -> Names:
        return list(map(input_name, self.encoder.layout.number_features))

    def _standardise(self, values: Names, terms: Ints | slice) -> Names:
        centres, gains = self.encoder.centres[terms], self.encoder.gains[terms]
        return self.build.apply("scaled", "standardise", values, centres, gains)

    @cached_property
    def _scaled(self) -> Names:
        return self._standardise(self._numbers, self.encoder.layout.number_terms)

    def _derive(self) -> Names:
        """Return the derived terms, neither centred nor scaled."""
        if not self.encoder.layout.factors:
            return []
        if self.encoder.knots.size:
            return self._splines()
        products = []
        for _, group in groupby(self.encoder.layout.factors, len):
            factors = [[self._scaled[n] for n in side] for side in zip(*group, strict=True)]
            products += self.build.apply("product", "multiply", *factors)
        return products

    def _splines(self) -> Names:
        """Follows `expansion.splines`."""
        apply, knots = self.build.apply, self.encoder.knots
        size, ends = knots.shape[1] - 1, knots[:, -1]
        owners = np.arange(len(knots)).repeat(size)
        inner, widths = knots[:, :-1].ravel(), (ends[:, None] - knots[:, :-1]).ravel()
        capped = apply("capped", "if_less", ends, self._scaled, ends, self._scaled)
        beyond = apply("beyond", "subtract", self._scaled, capped)
        repeated = [capped[n] for n in owners]
        from_knot = apply("from_knot", "subtract", repeated, inner)
        within = apply("within", "if_less", repeated, inner, 0, from_knot)
        cubic = apply("cubic", "multiply", within, within, within, 1 / np.where(widths, widths, 1))
        straight = apply("straight", "multiply", [beyond[n] for n in owners], 3 * widths)
        d = np.reshape(apply("piece", "add", cubic, straight), (-1, size))
        distinct = np.diff(knots) > 0
        last = d[range(len(d)), size - 1 - distinct[:, ::-1].argmax(axis=1)]
        # Less itself, the piece at a repeated knot is 0.
        subtracted = np.where(distinct, last[:, None], d)
        return apply("spline", "subtract", *(x[:, :-1].ravel().tolist() for x in (d, subtracted)))

    def _encode_numbers(self) -> tuple[Names, Ints]:
        """Return the encoded numbers, vectors and derived terms in order, with their indices."""
        layout, components = self.encoder.layout, np.array(list(self._components), np.int64)
        values = self._scaled + self._standardise(list(self._components.values()), components)
        values += self._standardise(self._derive(), layout.derived)
        terms = np.r_[layout.number_terms, components, layout.derived]
        return [values[i] for i in terms.argsort()], np.sort(terms)

    def linear(self, model: Linear) -> Iterator[Names]:
        layout, centres = self.encoder.layout, self.encoder.centres
        slopes, derived = model.weights * self.encoder.gains[:, None], self._derive()
        intercepts = model.intercepts - centres[layout.derived] @ slopes[layout.derived]
        numbers = layout.number_terms
        yield self.build.linear(
            "points", self._numbers, slopes[numbers], intercepts, centres[numbers]
        )
        yield from self._weigh_others(model.weights)
        if derived:
            yield self.build.linear("points", derived, slopes[layout.derived])

    def quadratic(self, model: Qda) -> Iterator[Names]:
        """Follows `Precisions.squared_lengths`."""
        build, encoder, precisions = self.build, self.encoder, model.precisions
        (values, terms), lengths = self._encode_numbers(), []
        values += self._words
        terms = np.r_[terms, encoder.layout.first_word : encoder.layout.n_terms]
        for mean, diagonal, basis, gains in zip(
            model.means, precisions.diagonals, precisions.bases, precisions.gains, strict=True
        ):
            along = []
            if gains.size:
                along = build.linear("along", values, basis[terms], -mean @ basis)
                along = build.apply("along", "add", along, *self._weigh_levels("along", basis))
            apart = build.apply("apart", "subtract", values, mean[terms])
            squares = build.apply("square", "square", along + apart)
            lengths += build.linear("length", squares, np.append(gains, diagonal[terms])[:, None])
        offsets = np.log(model.priors) - precisions.log_determinants / 2
        yield build.linear("points", lengths, np.eye(len(lengths)) / -2, offsets)
        for category in encoder.layout.categories:
            gains = encoder.gains[category.terms]
            means = model.means[:, category.terms] / np.where(gains, gains, 1)
            weights = precisions.diagonals[:, category.terms] * gains**2 / -2
            points = means + encoder.centres[category.terms]
            yield self._measure_levels("points", category, weights, points)

    def naive_bayes(self, model: NaiveBayes) -> Iterator[Names]:
        build, varies = self.build, model.variances[0] > 0
        values = [value for value, v in zip(self._encode_numbers()[0], varies, strict=True) if v]
        totals = []
        for means, variances in zip(
            model.means[:, varies], model.variances[:, varies], strict=True
        ):
            if values:
                apart = build.apply("apart", "standardise", values, means, variances**-0.5)
                squares = build.apply("square", "square", apart)
                deviances = build.apply("deviance", "add", squares, np.log(variances))
                totals += build.total("total", build.apply("known", "coalesce", deviances, 0))
        halves = np.eye(len(totals), len(model.priors)) / -2
        yield build.linear("points", totals, halves, np.log(model.priors))
        for category, start in zip(self.encoder.layout.categories, model.starts, strict=True):
            seen = model.level_logs[start:][: len(category.levels)]
            table = _by_code(category, seen, model.level_logs[start - 1])
            yield build.lookup("points", input_name(category.feature), table)
        if self._words:
            yield build.linear("points", self._words, model.word_logs)


@dataclass(frozen=True)
class _Basis(_Encoding):
    """`ramps`, `pairs` and `kernel`, as `pipeline/basis/terms.py` defines them."""

    encoder: BasisEncoder

    def linear(self, model: Linear) -> Iterator[Names]:
        layout, centres = self.encoder.layout, self.encoder.centres
        slopes, blocks = model.weights * self.encoder.gains[:, None], layout.blocks
        parts = list(self._kernel(layout.kernel.whitening @ slopes[blocks.kernel]))
        products = self._products()
        joint = slice(blocks.products.start, blocks.kernel.stop)
        intercepts = model.intercepts - centres[joint] @ slopes[joint]
        yield self.build.linear("points", products, slopes[blocks.products], intercepts)
        yield from parts
        yield from (self._shape(number, slopes) for number in range(len(layout.number_terms)))
        yield from self._weigh_others(model.weights)

    def _shape(self, number: int, slopes: Floats) -> Names:
        """A number's score, ramps and flag are all linear between its knots."""
        layout = self.encoder.layout
        owners, lows, highs = layout.ramps.steps
        own, flags = np.flatnonzero(owners == number), np.flatnonzero(layout.flagged == number)
        scores = np.append(layout.ramps.scores[number], 0)[:, None]
        is_missing = np.arange(len(scores))[:, None] == np.full(len(flags), len(scores) - 1)
        x = np.hstack([scores, ramp(scores.repeat(len(own), 1), lows[own], highs[own]), is_missing])
        terms = np.r_[
            layout.number_terms[number],
            layout.blocks.ramps.start + own,
            layout.n_base_terms + flags,
        ]
        table = (x - self.encoder.centres[terms]) @ slopes[terms]
        cell, knots = input_name(layout.number_features[number]), layout.ramps.knots[number]
        return self.build.interpolate("points", cell, knots, table[:-1], table[-1])

    @cached_property
    def _numbers(self) -> dict[int, str]:
        """The scores, flags and vector components, by their index among the inputs of the basis."""
        layout, zero, one = self.encoder.layout, np.zeros(1), np.ones(1)
        cells, ramps = list(map(input_name, layout.number_features)), layout.ramps
        scores = [
            self.build.interpolate("scaled", cell, knots, heights[:, None], zero)[0]
            for cell, knots, heights in zip(cells, ramps.knots, ramps.scores, strict=True)
        ]
        flags = [
            self.build.interpolate("is_missing", cells[number], zero, zero[:, None], one)[0]
            for number in layout.flagged
        ]
        indices = np.r_[layout.number_terms, layout.n_base_terms : layout.blocks.inputs.stop]
        return dict(zip(indices.tolist(), scores + flags, strict=True)) | self._components

    def _products(self) -> Names:
        pairs, factors = self.encoder.layout.pairs, []
        for source, low, high, mean in zip(
            pairs.inputs.tolist(), pairs.lows, pairs.highs, pairs.means, strict=True
        ):
            if source in self._numbers:
                knots, heights = np.array([low, high]), np.array([[0.0], [1.0]]) - mean
                factors += self.build.interpolate("factor", self._numbers[source], knots, heights)
                continue
            category = next(c for c in self.encoder.layout.categories if source < c.terms.stop)
            is_level = np.arange(category.terms.start, category.terms.stop) == source
            heights = ramp(np.append(is_level, self.encoder.means[source]), low, high) - mean
            factors += self._lookup("factor", category, heights[:-1, None], heights[-1:])
        sides = ([factors[f] for f in side] for side in (pairs.left, pairs.right))
        return self.build.apply("product", "multiply", *sides)

    def _kernel(self, coefficients: Floats) -> Iterator[Names]:
        """Yield Σ_l coefficients_l exp(−‖u ∘ weights − landmark_l‖²), in groups of landmarks."""
        if not self.encoder.has_kernel:
            return
        build, kernel = self.build, self.encoder.layout.kernel
        indices, values = list(self._numbers), list(self._numbers.values())
        squares = build.apply("square", "square", values)
        norm = build.linear("norm", squares, kernel.weights[indices, None] ** 2)
        for start in range(0, len(coefficients), LANDMARKS_AT_ONCE):
            group = slice(start, start + LANDMARKS_AT_ONCE)
            landmarks = kernel.landmarks[group]
            near = landmarks[:, indices]
            slopes = np.vstack([(2 * near * kernel.weights[indices]).T, -np.ones(len(near))])
            parts = [build.linear("closeness", values + norm, slopes, -(near**2).sum(axis=1))]
            for category in self.encoder.layout.categories:
                weights = kernel.weights[category.terms]
                points = landmarks[:, category.terms] / np.where(weights, weights, 1)
                parts.append(self._measure_levels("closeness", category, -(weights**2), points))
            similarities = build.apply("kernel", "exp", build.apply("exponent", "add", *parts))
            yield build.linear("points", similarities, coefficients[group])
