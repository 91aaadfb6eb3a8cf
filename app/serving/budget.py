"""Limit how long one request may block the event loop."""

import math
from dataclasses import dataclass


class OverBudget(Exception):
    """The next step would block the event loop too long, so the request is retried in a thread."""


@dataclass(frozen=True)
class Budget:
    microseconds: float

    def allow(self, microseconds: float) -> None:
        """Raise `OverBudget` if the next step's estimated time exceeds the budget."""
        if microseconds > self.microseconds:
            raise OverBudget


# For shorter work, the overhead of switching to a thread is a large share of the total.
ON_THE_LOOP = Budget(1_500)
UNLIMITED = Budget(math.inf)
