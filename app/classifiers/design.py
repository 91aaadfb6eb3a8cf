"""Describe the columns of the design matrix, and convert fitted values to original units."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import product
from typing import Any, Literal

import numpy as np

from app.compute.arrays import Flags, Floats, Ints
from app.core.values import Label

Scale = Literal["none", "zscore", "minmax", "max"]


@dataclass(frozen=True)
class Encoding:
    """The feature encoding that a method requires."""

    scale: Scale | None = "zscore"
    """None means that the user's `scale` applies. Otherwise that setting is ignored."""
    centred: bool = True
    categories: Literal["zscored", "indicators", "codes"] = "zscored"
    keeps_missing: bool = False
    sparse: bool = False
    sparse_levels: bool = False
    """Whether a category of many levels becomes sparse, unscaled indicators."""
    angular: bool = False
    """Whether the method compares the directions of rows, which any scaling changes."""


class TermKind(IntEnum):
    NUMBER = 0
    DERIVED = 1  # a product or spline of numbers
    BASELINE = 2  # the indicator of a category's first level
    LEVEL = 3  # the indicator of any other level
    CODE = 4  # an ordinal code: the level's index, or -1 if unseen
    WORD = 5
    SPARSE_LEVEL = 6  # the unscaled indicator of one of many levels, which needs a penalty
    BASIS = 7  # a score, flag, ramp, product or kernel term of `ramps`, `pairs` and `kernel`


@dataclass(frozen=True)
class Terms:
    """The encoded columns. Every level of a category is kept; a method may drop the baseline."""

    names: Sequence[str]
    features: Sequence[str]
    """The name of the feature that each term comes from."""
    kinds: Ints
    levels: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """The levels of each ordinal-coded term, by term index."""
    products: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    """The factors of each product term, as ascending indices of scaled numeric terms."""

    def __len__(self) -> int:
        return len(self.names)

    def of_kind(self, kind: TermKind) -> Flags:
        return np.asarray(self.kinds == kind)

    def names_where(self, chosen: Flags) -> list[str]:
        return [self.names[term] for term in np.flatnonzero(chosen).tolist()]

    def features_of(self, terms: Iterable[int]) -> list[str]:
        return list(dict.fromkeys(self.features[term] for term in terms))


@dataclass(frozen=True)
class Design:
    """The scaling of the design matrix: each term u is encoded as z = (u − centre)/scale."""

    classes: Sequence[Label]
    terms: Terms
    centre: Floats
    scale: Floats
    encoding: Encoding

    @cached_property
    def _affine(self) -> tuple[Any, Floats]:
        """A and c in z = Au + c, where u holds the original values and their unscaled products."""
        from scipy import sparse

        gain, shift = 1 / self.scale, -self.centre / self.scale
        matrix, offset = sparse.diags_array(gain).tolil(), shift.copy()
        monomials = {factors: term for term, factors in self.terms.products.items()}
        for term, factors in self.terms.products.items():
            matrix[term, term] = 0
            for taken in product((True, False), repeat=len(factors)):
                part = gain[term] * np.where(taken, gain[[*factors]], shift[[*factors]]).prod()
                if monomial := tuple(np.compress(taken, factors).tolist()):
                    matrix[term, monomials.get(monomial, monomial[0])] += part
                else:
                    offset[term] += part
        return matrix.tocsc(), offset

    def weights(self, weights: Floats, intercepts: Floats) -> tuple[Floats, Floats]:
        """Convert the weights and intercepts of a linear function of z to original units."""
        matrix, offset = self._affine
        return matrix.T @ weights, intercepts + offset @ weights

    def points(self, points: Floats) -> Floats:
        """Convert points, one per row, from encoded to original units."""
        return self._solve((points - self._affine[1]).T).T

    def covariance(self, covariance: Floats) -> Floats:
        """Convert a covariance matrix from encoded to original units."""
        return self._solve(self._solve(covariance).T)

    def _solve(self, right: Floats) -> Floats:
        from scipy.sparse.linalg import splu

        return np.asarray(splu(self._affine[0]).solve(np.ascontiguousarray(right)))
