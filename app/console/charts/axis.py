"""A labelled range of values, with round ticks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Axis:
    label: str
    low: float = 0
    high: float = 1
    logarithmic: bool = False

    @classmethod
    def around(cls, label: str, values: Iterable[float], margin: float = 0.05) -> Self:
        low, *_, high = sorted([*values] * 2)
        room = (high - low) * margin or abs(high) * margin or 1
        return cls(label, low - room, high + room)

    def share(self, value: float) -> float:
        """How far along the axis the value lies, from 0 to 1."""
        if self.logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def ticks(self, most: int = 6) -> dict[float, str]:
        values = self._powers(most) if self.logarithmic else self._multiples(most)
        return {value: f"{value:,.10g}".replace("-", "−", value < 0) for value in values}

    def _multiples(self, most: int) -> list[float]:
        least = (self.high - self.low) / (most - 1)
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * m for m in (1, 2, 5, 10) if power * m >= least * 0.8)
        first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
        return [step * count for count in range(first, last + 1)]

    def _powers(self, most: int) -> list[float]:
        first, last = math.ceil(math.log10(self.low)), math.floor(math.log10(self.high))
        return [10.0**power for power in range(first, last + 1, 1 + (last - first) // most)]
