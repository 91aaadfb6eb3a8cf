"""The terms and the encoder of a model that is expanded by `ramps`, `pairs` or `kernel`."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np

from app.classifiers.arrays import Arrays, Floats, Ints, from_arrays
from app.classifiers.design import TermKind, Terms
from app.pipeline.basis.terms import Kernel, Pairs, Ramps
from app.pipeline.batch import Batch
from app.pipeline.encoder import Encoder
from app.pipeline.layout import TermLayout


class Blocks(NamedTuple):
    """Where each kind of term lies. The flags are the last of the inputs."""

    inputs: slice
    ramps: slice
    products: slice
    kernel: slice


@dataclass(frozen=True)
class BasisLayout(TermLayout):
    """A layout with a fitted basis, which decides how many derived terms there are."""

    ramps: Ramps = field(kw_only=True)
    pairs: Pairs = field(kw_only=True)
    kernel: Kernel = field(kw_only=True)

    @classmethod
    def of(cls, layout: TermLayout, ramps: Ramps, pairs: Pairs, kernel: Kernel) -> Self:
        settings = {each.name: getattr(layout, each.name) for each in fields(TermLayout)}
        return cls(**settings, ramps=ramps, pairs=pairs, kernel=kernel)

    @classmethod
    def restore(cls, layout: TermLayout, arrays: Arrays, prefix: str) -> Self:
        """Raise ValueError unless the stored arrays fit together, and fit the layout."""
        sizes = {"numbers": len(layout.number_terms)}
        ramps = from_arrays(Ramps, arrays, f"{prefix}.ramps", sizes)
        pairs = from_arrays(Pairs, arrays, f"{prefix}.pairs", sizes)
        kernel = from_arrays(Kernel, arrays, f"{prefix}.kernel", sizes)
        restored = cls.of(layout, ramps, pairs, kernel)
        if sizes["inputs"] != restored.blocks.inputs.stop:
            raise ValueError("the kernel does not fit the features")
        ramps.check()
        pairs.check(sizes["inputs"])
        return restored

    @cached_property
    def flagged(self) -> Ints:
        """The numbers that have a flag for a missing value, as indices into `number_terms`."""
        return np.flatnonzero([self.schema.features[f].missing for f in self.number_features])

    @cached_property
    def blocks(self) -> Blocks:
        inputs = self.n_base_terms + len(self.flagged)
        sizes = inputs, len(self.ramps.steps[0]), len(self.pairs.left), len(self.kernel.landmarks)
        return Blocks(*(slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))))

    @cached_property
    def derived(self) -> slice:
        return slice(self.n_base_terms, self.blocks.kernel.stop)

    @cached_property
    def input_owners(self) -> Ints:
        """The index of each input's feature."""
        return np.append(self.base_owners, self.number_features[self.flagged])

    @cached_property
    def pair_owners(self) -> tuple[Ints, Ints]:
        """The indices of the two features of each product."""
        owners = self.input_owners[self.pairs.inputs]
        return owners[self.pairs.left], owners[self.pairs.right]

    def _derived_owners(self) -> Ints:
        """A kernel term belongs to no one feature, and is listed under the first."""
        numbers = self.number_features[np.append(self.flagged, self.ramps.steps[0])]
        kernel = np.repeat(self.input_owners[:1], len(self.kernel.landmarks))
        return np.concatenate([numbers, self.pair_owners[0], kernel])

    def _derived_names(self, base_names: list[str]) -> list[str]:
        numbers = [base_names[term] for term in self.number_terms]
        flags = [f"{numbers[number]}:missing" for number in self.flagged]
        ramps = _number_each([f"{numbers[number]}:ramp" for number in self.ramps.steps[0]])
        factors = [[*base_names, *flags][source] for source in self.pairs.inputs]
        rises = np.flatnonzero(np.isin(self.pairs.inputs, self.number_terms))
        rising = _number_each([f"{factors[factor]}:rise" for factor in rises])
        for factor, name in zip(rises, rising, strict=True):
            factors[factor] = name
        sides = zip(self.pairs.left, self.pairs.right, strict=True)
        products = [f"{factors[left]}*{factors[right]}" for left, right in sides]
        kernel = _number_each(["(kernel):"] * len(self.kernel.landmarks))
        return [*flags, *ramps, *products, *kernel]

    @cached_property
    def terms(self) -> Terms:
        terms = self._list_terms()
        names, features, kinds = list(terms.names), list(terms.features), terms.kinds
        for term in self.number_terms:
            names[term] += ":score"
        features[self.blocks.kernel] = ["(kernel)"] * len(self.kernel.landmarks)
        kinds[self.number_terms] = kinds[self.derived] = TermKind.BASIS
        return Terms(names, features, kinds)

    def by_feature(self, parts: Floats) -> Floats:
        """Sum per-term values by feature. A product is split equally between its two features."""
        parts = parts.copy()
        parts[:, self.blocks.products] /= 2
        sums = super().by_feature(parts)
        np.add.at(sums.T, self.pair_owners[1], parts[:, self.blocks.products].T)
        return sums


def _number_each(names: list[str]) -> list[str]:
    """Append 1, 2, 3 and so on to the repeats of each name."""
    counts: dict[str, int] = {}
    numbered = []
    for name in names:
        counts[name] = counts.get(name, 0) + 1
        numbered.append(f"{name}{counts[name]}")
    return numbered


@dataclass(frozen=True)
class BasisEncoder(Encoder):
    layout: BasisLayout

    @property
    def has_kernel(self) -> bool:
        return len(self.layout.kernel.landmarks) > 0

    def inputs(self, batch: Batch) -> Floats:
        """Return the scores, indicators and flags from which every other term is made."""
        layout, base = self.layout, self._place_base_terms(batch)
        numbers = base[:, layout.number_terms]
        inputs = np.empty((len(batch), layout.blocks.inputs.stop), order="F")
        inputs[:, : base.shape[1]] = np.where(np.isnan(base), self.means[: base.shape[1]], base)
        inputs[:, base.shape[1] :] = np.isnan(numbers[:, layout.flagged])
        inputs[:, layout.number_terms] = layout.ramps.score(numbers)
        return inputs

    def expand(self, inputs: Floats) -> Floats:
        """Return all terms but the words, neither centred nor scaled."""
        layout, blocks = self.layout, self.layout.blocks
        terms = np.empty((len(inputs), layout.derived.stop), order="F")
        terms[:, blocks.inputs] = inputs
        terms[:, blocks.ramps] = layout.ramps.terms(inputs[:, layout.number_terms])
        if len(layout.pairs.left):
            terms[:, blocks.products] = layout.pairs.terms(inputs)
        if self.has_kernel:
            terms[:, blocks.kernel] = layout.kernel.terms(inputs)
        return terms

    def encode_dense(self, batch: Batch) -> Floats:
        terms = self.expand(self.inputs(batch))
        terms -= self.centres[: terms.shape[1]]
        terms *= self.gains[: terms.shape[1]]
        return terms

    def attribute_kernel(self, batch: Batch, by_term: Floats, slopes: Floats) -> Floats:
        """Move the kernel terms' part of `by_term` to the inputs, in place.

        `slopes` holds each row's weights of the encoded terms. Returns what is left for the base:
        the kernel's part for a row whose inputs are all at their training means.
        """
        blocks = self.layout.blocks
        shares = self.layout.kernel.attribute(
            self.inputs(batch),
            self.centres[blocks.inputs],
            slopes[:, blocks.kernel] * self.gains[blocks.kernel],
        )
        rest = by_term[:, blocks.kernel].sum(axis=1) - shares.sum(axis=1)
        by_term[:, blocks.inputs] += shares
        by_term[:, blocks.kernel] = 0
        return np.asarray(rest)
