"""Conformal prediction sets, which contain the true label at a stated coverage rate."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from app.classifiers.arrays import Flags, Floats, Ints


@dataclass(frozen=True)
class Conformal:
    """A quantile table of the probability that held-out rows gave to their true class."""

    cutoffs: Annotated[Floats, "cutoffs"]
    """Probability cutoffs, in descending order."""
    covered: Annotated[Ints, "cutoffs"]
    """The number of held-out rows at or above each cutoff."""

    def sets(self, probabilities: Floats, coverage: float) -> Flags:
        """Return a mask of the classes in each row's set.

        The cutoff is the highest one that covers ⌈(n + 1) · coverage⌉ of the n held-out rows.
        """
        needed = np.ceil((self.covered[-1] + 1) * coverage - 1e-9)
        cutoff = np.append(self.cutoffs, 0)[np.searchsorted(self.covered, needed)]
        return np.asarray(probabilities >= cutoff - 1e-12)
