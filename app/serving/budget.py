"""How long a request may hold the event loop, on which every other request waits."""

import math
from dataclasses import dataclass


class OverBudget(Exception):
    """The next step is too long for the event loop. The request starts again in a thread."""


@dataclass(frozen=True)
class Budget:
    microseconds: float

    def allow(self, microseconds: float) -> None:
        """Called before a step, with a rough estimate of its time."""
        if microseconds > self.microseconds:
            raise OverBudget


# Below this, handing the work to a thread would cost a large share of the work itself.
ON_THE_LOOP = Budget(1_500)
UNLIMITED = Budget(math.inf)
