"""Sets of labels that hold the true one at a stated rate."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from app.classifiers.arrays import Flags, Floats, Ints


@dataclass(frozen=True)
class Conformal:
    """The probabilities that held-out rows gave to their true class, as a quantile table."""

    cutoffs: Annotated[Floats, "cutoffs"]
    """Falling."""
    covered: Annotated[Ints, "cutoffs"]
    """The rows at or above each cutoff."""

    def sets(self, probabilities: Floats, coverage: float) -> Flags:
        """The classes that reach the cutoff covering ⌈(n + 1) · coverage⌉ of the n rows."""
        needed = np.ceil((self.covered[-1] + 1) * coverage - 1e-9)
        cutoff = np.append(self.cutoffs, 0)[np.searchsorted(self.covered, needed)]
        return np.asarray(probabilities >= cutoff - 1e-12)
