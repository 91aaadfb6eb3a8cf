"""Bounds on a linear model's weights, which keep its score monotone in some features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from app.compute.arrays import Flags, Floats, Ints


@dataclass(frozen=True)
class Constraints:
    """The weights that meet them are `basis @ steps`, where the `bounded` steps are at least 0."""

    signs: Floats
    """By term: 1 or −1 for a weight that must not have the other sign, and otherwise 0."""
    chains: list[Ints]
    """Each lists terms whose effects, weight times gain, must not fall from one to the next."""
    gains: Floats

    @cached_property
    def bounded(self) -> Flags:
        bounded = self.signs != 0
        for chain in self.chains:
            bounded[chain[1:]] = True
        return np.asarray(bounded)

    @cached_property
    def basis(self) -> Any:
        from scipy import sparse

        basis = sparse.diags_array(np.where(self.signs, self.signs, 1.0)).tolil()
        for chain in self.chains:
            basis[np.ix_(chain, chain)] = np.tri(len(chain)) / self.gains[chain, None]
        return basis.tocsr()
