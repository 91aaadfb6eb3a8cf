"""The fitted expansions `ramps`, `pairs` and `kernel`, as arithmetic on stored arrays.

A row is first turned into its inputs u:

- for a number, its score: linear between `knots`, constant beyond them, and 0 if it is missing
- for each level of a category, an indicator
- for each number that had gaps in training, a flag that is 1 if it is missing

With ramp(v, low, high) = clip((v − low)/(high − low), 0, 1), the terms are, in this order:

    inputs      u
    ramps       ramp(u_i, s, s′) for each number i, and each two neighbouring scores of its knots
    products    f_a · f_b, for the factors f = ramp(u_i, low, high) − mean
    kernel      k @ whitening, where k_l = exp(−‖u ∘ weights − landmark_l‖²)

`BasisEncoder` puts these together, and centres and scales each term.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from app.classifiers.arrays import Flags, Floats, Ints


def ramp(values: Floats, lows: Floats, highs: Floats) -> Floats:
    heights = values - lows
    heights /= highs - lows
    return heights.clip(0, 1, out=heights)


@dataclass(frozen=True)
class Ramps:
    """Each number's knots and their scores. One with fewer knots repeats its last."""

    knots: Annotated[Floats, "numbers", "ramp_knots"]
    scores: Annotated[Floats, "numbers", "ramp_knots"]

    @cached_property
    def steps(self) -> tuple[Ints, Floats, Floats]:
        """For each ramp: the index of its number, and the scores at which it starts and ends."""
        numbers, knots = np.nonzero(np.diff(self.scores) > 0)
        return numbers, self.scores[numbers, knots], self.scores[numbers, knots + 1]

    def score(self, numbers: Floats) -> Floats:
        scores = np.empty(numbers.shape, order="F")
        for column, values in enumerate(numbers.T):
            scores[:, column] = np.interp(values, self.knots[column], self.scores[column])
        scores[np.isnan(numbers)] = 0
        return scores

    def terms(self, scores: Floats) -> Floats:
        numbers, lows, highs = self.steps
        return ramp(scores[:, numbers], lows, highs)

    def check(self) -> None:
        if (np.diff(self.knots) < 0).any() or (np.diff(self.scores) < 0).any():
            raise ValueError("the knots of the ramps are not in order")


@dataclass(frozen=True)
class Pairs:
    """Products of two factors. An indicator or a flag is a factor that ramps from 0 to 1."""

    inputs: Annotated[Ints, "factors"]
    lows: Annotated[Floats, "factors"]
    highs: Annotated[Floats, "factors"]
    means: Annotated[Floats, "factors"]
    left: Annotated[Ints, "products"]
    right: Annotated[Ints, "products"]

    @classmethod
    def none(cls) -> Self:
        indices, values = np.zeros(0, np.int64), np.zeros(0)
        return cls(indices, values, values, values, indices, indices)

    def factors(self, inputs: Floats) -> Floats:
        return ramp(inputs[:, self.inputs], self.lows, self.highs) - self.means

    def terms(self, inputs: Floats) -> Floats:
        factors = self.factors(inputs)
        return factors[:, self.left] * factors[:, self.right]

    def check(self, n_inputs: int) -> None:
        indices = (self.inputs, n_inputs), (np.append(self.left, self.right), len(self.inputs))
        if any(((used < 0) | (used >= size)).any() for used, size in indices):
            raise ValueError("a pair refers to a factor that does not exist")
        if (self.lows >= self.highs).any():
            raise ValueError("a factor of a pair does not rise")


@dataclass(frozen=True)
class Kernel:
    """Nyström features, whose inner products approximate a Gaussian kernel."""

    weights: Annotated[Floats, "inputs"]
    landmarks: Annotated[Floats, "landmarks", "inputs"]
    """The weighted inputs of some training rows. Only the `train` role may see them."""
    whitening: Annotated[Floats, "landmarks", "landmarks"]

    @classmethod
    def none(cls, inputs: int) -> Self:
        return cls(np.zeros(inputs), np.zeros((0, inputs)), np.zeros((0, 0)))

    @cached_property
    def _squared_norms(self) -> Floats:
        return np.asarray((self.landmarks**2).sum(axis=1))

    def exponents(self, inputs: Floats) -> Floats:
        """Return log k, as rows by landmarks."""
        points = inputs * self.weights
        exponents = (2 * points) @ self.landmarks.T
        exponents -= (points**2).sum(axis=1, keepdims=True)
        exponents -= self._squared_norms
        return exponents

    def terms(self, inputs: Floats) -> Floats:
        return np.exp(self.exponents(inputs)) @ self.whitening

    def average_terms(self, inputs: Floats, varied: Flags, rows: int) -> Floats:
        """Return the mean terms of the first landmarks, once their `varied` inputs are set to
        those of each given row. The kernel is a product over the inputs, so this factorises."""
        own = Kernel(self.weights[varied], self.landmarks[:, varied], self.whitening)
        rest = Kernel(
            np.ones(np.count_nonzero(~varied)), self.landmarks[:, ~varied], self.whitening
        )
        others = np.exp(rest.exponents(rest.landmarks[:rows])).mean(axis=0)
        return np.asarray((np.exp(own.exponents(inputs[:, varied])) * others) @ self.whitening)

    def attribute(self, inputs: Floats, origin: Floats, slopes: Floats) -> Floats:
        """Split (terms(u) − terms(origin)) · slopes among the inputs of each row u.

        The change in log k is a sum over the inputs, so the change in k is split in the same
        proportions. This is the logarithmic mean Divisia decomposition.
        """
        here, there = self.exponents(inputs), self.exponents(origin[None])
        gaps = np.maximum(np.abs(here - there), 1e-300)
        logarithmic_means = np.exp(np.maximum(here, there)) * -np.expm1(-gaps) / gaps
        rates = (slopes @ self.whitening.T) * logarithmic_means
        midpoints = (inputs + origin) * self.weights / 2
        pulls = rates @ self.landmarks - rates.sum(axis=1, keepdims=True) * midpoints
        return np.asarray(2 * (inputs - origin) * self.weights * pulls)
