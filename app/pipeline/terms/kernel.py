"""Nyström features, whose inner products approximate a Gaussian kernel on the inputs u.

    terms = k @ whitening,   k_l = exp(−‖u ∘ weights − landmark_l‖²)

k_l is a product over the features. Where one is unknown, its factor is replaced by that factor's
mean over the training rows, so the row gets the mean of the scores that it could have had.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

import numpy as np

from app.classifiers.design import TermKind
from app.compute.arithmetic import LEAST_EXPONENT
from app.compute.arrays import Flags, Floats, any_true
from app.pipeline.layout import TermLayout
from app.pipeline.steps import Names, StepBuilder
from app.pipeline.terms.base import Expansion, FeatureSums, Rows, ScorePart, Shares, Term

if TYPE_CHECKING:
    from app.pipeline.encoder import Encoder

LANDMARKS_AT_ONCE = 400
"""An export sums the kernel in groups, since a query can hold only so many columns at a time."""
NEAR = 1e-5


@dataclass(frozen=True, eq=False)
class Kernel(Expansion):
    name = "kernel"

    weights: Annotated[Floats, "inputs"]
    landmarks: Annotated[Floats, "landmarks", "inputs"]
    """The weighted inputs of some training rows. Only the `train` role may see them."""
    whitening: Annotated[Floats, "landmarks", "landmarks"]
    if_missing: Annotated[Floats, "landmarks", "inputs"]
    """What an unknown input adds to log k. The inputs of one feature are unknown together."""

    @cached_property
    def factors(self) -> Floats:
        """log k = [u, ‖u‖², 1] @ these, for the weighted inputs u."""
        norms = (self.landmarks**2).sum(axis=1)
        return np.vstack([2 * self.landmarks.T, -np.ones_like(norms), -norms])

    @cached_property
    def of_missing(self) -> Floats:
        """What an unknown input adds to log k beyond an input of 0, as inputs by landmarks."""
        return np.asarray((self.if_missing + self.landmarks**2).T)

    def size(self, layout: TermLayout) -> int:
        return len(self.landmarks)

    def terms(self, encoder: "Encoder") -> list[Term]:
        """A kernel term belongs to no one feature, and is listed under the first."""
        first = (int(encoder.inputs.owners[0]),)
        return [
            Term(f"(kernel):{i + 1}", first, TermKind.BASIS) for i in range(len(self.landmarks))
        ]

    def exponents(self, inputs: Floats) -> Floats:
        """Return log k, as rows by landmarks."""
        extended = np.ones((len(inputs), len(self.weights) + 2))
        points = np.multiply(inputs, self.weights, out=extended[:, :-2])
        if has_missing := any_true(missing := np.isnan(points)):
            points[missing] = 0
        np.vecdot(points, points, out=extended[:, -2])
        exponents = extended @ self.factors
        if has_missing:
            exponents += missing @ self.of_missing
        return exponents

    def on(self, inputs: Flags | slice) -> "Kernel":
        """Return the factor of the kernel that comes from these inputs."""
        landmarks, if_missing = self.landmarks[:, inputs], self.if_missing[:, inputs]
        return Kernel(self.weights[inputs], landmarks, self.whitening, if_missing)

    def encode(self, rows: Rows) -> Floats:
        return np.exp(self.exponents(rows.shared(rows.encoder.inputs))) @ self.whitening

    def weigh(self, encoder: "Encoder", slopes: Floats, centres: Floats) -> "Similarities":
        return Similarities(self, encoder, self.whitening @ slopes, -centres @ slopes)

    def check(self, encoder: "Encoder") -> None:
        if len(self.weights) != encoder.inputs.size:
            raise ValueError("the kernel does not fit the features")


class Similarities(ScorePart):
    """k @ coefficients + offsets."""

    def __init__(
        self, kernel: Kernel, encoder: "Encoder", coefficients: Floats, offsets: Floats
    ) -> None:
        self._kernel, self._encoder, self._inputs = kernel, encoder, encoder.inputs
        self._coefficients, self._offsets = coefficients, offsets
        self._origin = encoder.centres[: self._inputs.size]
        self._at_origin = kernel.exponents(self._origin[None])
        self._origin_similarities = np.exp(self._at_origin)
        self.base = self._origin_similarities[0] @ coefficients + offsets

    def _compare(self, rows: Rows) -> tuple[Floats, Floats]:
        """Return log k and k."""
        exponents = self._kernel.exponents(rows.shared(self._inputs))
        return exponents, np.exp(exponents)

    def scores(self, rows: Rows) -> Floats:
        return np.asarray(rows.shared(self._compare)[1].dot(self._coefficients) + self._offsets)

    @cached_property
    def _sums(self) -> FeatureSums:
        return FeatureSums(self._encoder.list_terms(np.arange(self._inputs.size)))

    def explain(self, rows: Rows, contrast: Floats, by_feature: Floats) -> None:
        """Split the change from the row whose inputs are all at their training means.

        The change in log k is a sum over the inputs, so the change in k is split in the same
        proportions. This is the logarithmic mean Divisia decomposition.
        """
        kernel, inputs = self._kernel, rows.shared(self._inputs)
        rates = self._logarithmic_means(*rows.shared(self._compare))
        rates *= contrast.dot(self._coefficients.T)
        points, origin = inputs * kernel.weights, self._origin * kernel.weights
        if has_missing := any_true(missing := np.isnan(inputs)):
            points[missing] = 0
        sums = rates @ kernel.factors[:-1].T
        by_input = (points - origin) * (sums[:, :-1] + sums[:, -1:] * (points + origin))
        if has_missing:
            by_input += missing * (rates @ kernel.of_missing.T)
        self._sums.add(by_input, by_feature)

    def _logarithmic_means(self, exponents: Floats, similarities: Floats) -> Floats:
        """(k − k₀)/(log k − log k₀), or where the two nearly meet, the start of its series."""
        means, apart = similarities - self._origin_similarities, exponents - self._at_origin
        means /= apart
        if any_true(near := (apart < NEAR) & (apart > -NEAR)):
            means[near] = self._origin_similarities[0, near.nonzero()[1]] * (1 + apart[near] / 2)
        return means

    def dependence(self, feature: int, inputs: Floats, n_landmarks: int) -> Floats:
        """Return the part's mean over the first landmarks, once their feature is set as it is in
        each row of `inputs`. This is the partial dependence, up to a constant."""
        own = self._inputs.owners == feature
        rest = self._kernel.on(~own)
        rest = replace(rest, weights=np.ones_like(rest.weights))
        others = np.exp(rest.exponents(rest.landmarks[:n_landmarks])).mean(axis=0)
        similarities = np.exp(self._kernel.on(own).exponents(inputs[:, own])) * others
        return np.asarray(similarities @ self._coefficients)

    def describe(self, build: StepBuilder) -> Iterator[Names]:
        for group, exponents in self._describe_exponents(build):
            similarities = build.apply("kernel", "exp", exponents)
            offsets = 0 if group.start else self._offsets
            yield build.linear("points", similarities, self._coefficients[group], offsets)

    def describe_shares(self, build: StepBuilder) -> Shares:
        """Follows `explain`."""
        kernel, apply = self._kernel, build.apply
        every = np.ones(self._inputs.size, bool)
        values, missing = self._describe_inputs(build, self._inputs.on_grids(self._encoder), every)
        points, origin = (
            apply("point", "multiply", values, kernel.weights),
            self._origin * kernel.weights,
        )
        steps, sums = apply("step", "subtract", points, origin), apply("sum", "add", points, origin)
        for group, exponents in self._describe_exponents(build):
            means = _describe_logarithmic_means(build, exponents, self._at_origin[0, group])
            landmarks, of_missing = kernel.landmarks[group], kernel.of_missing.T[group]
            by_class = []
            for rates in self._coefficients[group].T[:, :, None]:
                total = build.linear("rate", means, rates)
                pulls = build.linear("pull", means, 2 * rates * landmarks)
                pulls = apply("pull", "subtract", pulls, apply("push", "multiply", total, sums))
                gaps = build.linear("gap", means, rates * of_missing[:, : len(missing)])
                unknown = apply("gap", "multiply", gaps, missing)
                parts = apply("share", "multiply", steps, pulls)
                by_class.append(
                    apply("share", "add", parts[: len(missing)], unknown) + parts[len(missing) :]
                )
            yield from self._sums.describe(build, by_class)

    def _describe_exponents(self, build: StepBuilder) -> Iterator[tuple[slice, Names]]:
        """Yield some landmarks at a time, with their log k."""
        layout, kernel, inputs = self._encoder.layout, self._kernel, self._inputs
        on_grids, categories = (
            inputs.on_grids(self._encoder),
            [c.feature for c in layout.categories],
        )
        is_number = ~np.isin(inputs.owners, categories)
        values, missing = self._describe_inputs(build, on_grids, is_number)
        numbers = kernel.on(is_number)
        squares = build.apply("square", "square", values)
        norm = build.linear("norm", squares, numbers.weights[:, None] ** 2)
        slopes = (2 * numbers.landmarks * numbers.weights).T
        slopes = np.vstack(
            [slopes, numbers.of_missing[: len(missing)], -np.ones(len(kernel.landmarks))]
        )
        intercepts = -(numbers.landmarks**2).sum(axis=1)
        by_level = {
            feature: kernel.on(own := inputs.owners == feature).exponents(on_grids[:, own])
            for feature in categories
        }
        for start in range(0, len(kernel.landmarks), LANDMARKS_AT_ONCE):
            group = slice(start, start + LANDMARKS_AT_ONCE)
            of = values + missing + norm
            parts = [build.linear("closeness", of, slopes[:, group], intercepts[group])]
            parts += [
                inputs.describe(build, "closeness", feature, table[:, group])
                for feature, table in by_level.items()
            ]
            yield group, build.apply("exponent", "add", *parts)

    def _describe_inputs(
        self, build: StepBuilder, on_grids: Floats, wanted: Flags
    ) -> tuple[Names, Names]:
        """Return these inputs, with 0 for an unknown one, and whether each is unknown. The flags,
        which come last, never are."""
        layout, inputs = self._encoder.layout, self._inputs
        components = iter(self._encoder.vectors.inputs if layout.vectors else ())
        values, missing = [], []
        for at in np.flatnonzero(wanted).tolist():
            feature, column = int(inputs.owners[at]), on_grids[:, at, None]
            if feature not in inputs.grids:
                values += build.apply("known", "coalesce", [cell := next(components)], 0)
                missing.append(build.is_missing(cell))
                continue
            values += inputs.describe(build, "scaled", feature, np.nan_to_num(column))
            if at < layout.n_base_terms:
                missing += inputs.describe(build, "is_missing", feature, np.isnan(column) * 1.0)
        return values, missing


def _describe_logarithmic_means(build: StepBuilder, here: Names, there: Floats) -> Names:
    """Follows `Similarities._logarithmic_means`."""
    apply, at_origin = build.apply, np.where(there < LEAST_EXPONENT, 0, np.exp(there))
    apart = apply("apart", "subtract", here, there)
    squares = apply("square", "square", apart)
    rises = apply("rise", "subtract", apply("kernel", "exp", here), at_origin)
    far = apply("mean", "divide", rises, apply("apart", "if_less", squares, NEAR**2, 1, apart))
    near = apply("mean", "standardise", apart, -2, at_origin / 2)
    return apply("mean", "if_less", squares, NEAR**2, near, far)
