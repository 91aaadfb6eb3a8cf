"""Fitted preprocessing: turns a batch into a classifier's matrix, one group of terms at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray

from app.classifiers.design import Design, Terms
from app.compute.arrays import Arrays, Floats, Ints, Matrix, dense, from_arrays, to_arrays
from app.compute.split_matrix import SplitMatrix
from app.core.values import Label
from app.pipeline.batch import Batch
from app.pipeline.layout import TermLayout
from app.pipeline.terms.base import Expansion, FeatureSums, Rows, Term, TermGroup
from app.pipeline.terms.catalogue import EXPANSIONS
from app.pipeline.terms.categories import Codes, Indicators
from app.pipeline.terms.inputs import Inputs
from app.pipeline.terms.numbers import Numbers, Vectors
from app.pipeline.terms.polynomials import Polynomials
from app.pipeline.terms.ramps import Ramps
from app.pipeline.terms.special_values import SpecialValues
from app.pipeline.terms.splines import Splines
from app.pipeline.terms.words import Words

Placed = tuple[TermGroup, Ints | slice]
"""A group, with the columns of the design matrix that it takes."""


@dataclass(frozen=True)
class Encoder:
    """Encodes each term u as (u − centre) · gain. The gain of a constant term is 0."""

    layout: TermLayout
    means: Annotated[Floats, "terms"]
    """The values imputed for a missing number, and for the indicators of an unknown level."""
    centres: Annotated[Floats, "terms"]
    gains: Annotated[Floats, "terms"]
    knots: Annotated[Floats, "numbers", "knots"]
    """Of the splines."""
    basis: Mapping[str, Expansion] = field(default_factory=dict)
    """The fitted expansions by name, in the order of their terms. `ramps` or `bins` is first."""

    def arrays(self) -> dict[str, NDArray[Any]]:
        arrays = to_arrays(self, "encoder")
        for name, expansion in self.basis.items():
            arrays |= to_arrays(expansion, f"encoder.layout.{name}")
        return arrays

    @classmethod
    def restore(cls, layout: TermLayout, names: Sequence[str], arrays: Arrays) -> Self:
        """Raise ValueError unless the stored arrays fit together, and fit the layout."""
        expand, numbers = layout.expand, len(layout.number_terms)
        first = [name for name in ("ramps", "bins") if getattr(expand, name, None)]
        if list(names) != [n for n in EXPANSIONS if n in names] or first != list(names[:1]):
            raise ValueError("its expansions are not those of its settings")
        basis = {
            name: from_arrays(
                EXPANSIONS[name], arrays, f"encoder.layout.{name}", {"numbers": numbers}
            )
            for name in names
        }
        if basis:
            layout = replace(layout, n_derived=sum(each.size(layout) for each in basis.values()))
        knots = (expand.splines or 0) if expand else 0
        sizes = {"terms": layout.n_terms, "numbers": numbers, "knots": knots}
        encoder = from_arrays(cls, arrays, "encoder", sizes, layout=layout, basis=basis)
        for expansion in basis.values():
            expansion.check(encoder)
        return encoder

    @cached_property
    def numbers(self) -> Numbers:
        return Numbers(self.layout, self.means)

    @cached_property
    def vectors(self) -> Vectors:
        return Vectors(self.layout, self.means)

    @cached_property
    def indicators(self) -> Indicators:
        """Of the small categories."""
        return Indicators(self.layout, self.means, self.layout.categories)

    @property
    def ramps(self) -> Ramps:
        """Or the bins, which are a kind of ramps."""
        ramps = next(iter(self.basis.values()))
        assert isinstance(ramps, Ramps)
        return ramps

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs(self, self.ramps)

    @cached_property
    def expansions(self) -> list[Expansion]:
        expand, numbers = self.layout.expand, len(self.layout.number_terms)
        if expand and expand.polynomial:
            return [Polynomials(numbers, expand.polynomial)]
        return [Splines(self.knots)] if expand and expand.splines else list(self.basis.values())

    @cached_property
    def blocks(self) -> dict[str, slice]:
        """By expansion, its columns."""
        sizes = (each.size(self.layout) for each in self.expansions)
        ends = pairwise(accumulate(sizes, initial=self.layout.n_base_terms))
        return {each.name: slice(*span) for each, span in zip(self.expansions, ends, strict=True)}

    @property
    def derived_work(self) -> int:
        return sum(each.work(self.layout) for each in self.expansions)

    def _list_groups(self) -> Iterator[TermGroup]:
        layout = self.layout
        if not self.basis:
            yield self.numbers
        if layout.categories:
            yield Codes(layout) if layout.encoding.categories == "codes" else self.indicators
        if layout.vectors:
            yield self.vectors
        yield from self.expansions
        yield SpecialValues()
        if layout.sparse_categories:
            yield Indicators(layout, self.means, layout.sparse_categories)
        yield Words(layout)

    @cached_property
    def groups(self) -> list[Placed]:
        """The groups that have any terms."""
        placed = ((group, group.positions(self)) for group in self._list_groups())
        return [(group, at) for group, at in placed if len(self.gains[at])]

    @cached_property
    def _dense_and_sparse(self) -> tuple[list[Placed], list[Placed], Ints, int]:
        """The dense groups at their columns of the dense part, the sparse groups, the terms in the
        order of both parts, and how many are dense."""
        layout, terms = self.layout, np.arange(self.layout.n_terms)
        is_sparse = (terms >= layout.special_terms.stop) & layout.encoding.sparse
        if layout.splits_indicators:
            is_sparse[self.indicators.positions(self)] = True
        columns = np.cumsum(~is_sparse) - 1
        return (
            [(g, _as_slice(columns[at])) for g, at in self.groups if not is_sparse[at][0]],
            [(g, at) for g, at in self.groups if is_sparse[at][0]],
            np.argsort(is_sparse, kind="stable"),
            int(np.count_nonzero(~is_sparse)),
        )

    def encode(self, batch: Batch) -> Matrix:
        """Return the design matrix, with its terms in the order of the layout."""
        rows, (groups, sparse_groups, order, width) = Rows(self, batch), self._dense_and_sparse
        kept = order[:width] if sparse_groups else slice(None)
        if len(groups) == 1:
            x = dense(groups[0][0].encode(rows)) - self.centres[kept]
        else:
            x = np.empty((len(batch), width), order="F")
            for group, columns in groups:
                x[:, columns] = dense(group.encode(rows))
            x -= self.centres[kept]
        x *= self.gains[kept]
        if not sparse_groups:
            return x
        parts = [
            group.encode_sparse(rows) if isinstance(group, Indicators) else group.encode(rows)
            for group, _ in sparse_groups
        ]
        return SplitMatrix.of(x, parts, order, self.centres, self.gains)

    def list_terms(self, positions: Ints) -> list[Term]:
        """Return the terms at these positions, without naming those of any other group."""
        wanted, found = np.zeros(self.layout.n_terms, bool), dict[int, Term]()
        wanted[positions] = True
        for group, at in self.groups:
            if wanted[at].any():
                found.update(
                    zip(np.arange(len(wanted))[at].tolist(), group.terms(self), strict=True)
                )
        return [found[at] for at in positions.tolist()]

    @cached_property
    def _all_terms(self) -> list[Term]:
        return self.list_terms(np.arange(self.layout.n_terms))

    @cached_property
    def owners(self) -> Ints:
        """The position of each term's feature. A product belongs to its first factor."""
        return np.array([term.features[0] for term in self._all_terms], np.int64)

    @cached_property
    def terms(self) -> Terms:
        layout = self.layout
        features = [layout.schema.names[at] for at in self.owners.tolist()]
        for name in self.blocks.keys() & {"kernel", "rules"}:  # Their terms are of all features.
            block = self.blocks[name]
            features[block] = [f"({name})"] * (block.stop - block.start)
        coded = layout.categories if layout.encoding.categories == "codes" else []
        products = {
            term: tuple(layout.number_terms[list(factors)].tolist())
            for each in self.expansions
            if isinstance(each, Polynomials)
            for term, factors in enumerate(each.factors, layout.derived.start)
        }
        return Terms(
            [term.name for term in self._all_terms],
            features,
            np.array([term.kind for term in self._all_terms], np.int64),
            {each.terms.start: each.levels for each in coded},
            products,
        )

    @cached_property
    def feature_sums(self) -> FeatureSums:
        return FeatureSums(self._all_terms)

    def design(self, classes: Sequence[Label]) -> Design:
        scales = 1 / np.where(self.gains > 0, self.gains, 1)
        return Design(classes, self.terms, self.centres, scales, self.layout.encoding)


def _as_slice(columns: Ints) -> Ints | slice:
    """Adjacent columns are copied several times faster as a slice."""
    return slice(columns[0], columns[-1] + 1) if (np.diff(columns) == 1).all() else columns
