"""A benchmark case: several implementations that must compute the same answer."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

OURS = "classifyd"


@dataclass(frozen=True)
class Case:
    title: str
    implementations: dict[str, Callable[[], np.ndarray | None]]
    """Each gives an array that must equal ours, or None if it is there only for its time."""
    tolerance: float

    def check(self, answer: np.ndarray | None, ours: np.ndarray, name: str) -> None:
        if answer is not None:
            np.testing.assert_allclose(answer, ours, self.tolerance, self.tolerance, err_msg=name)
