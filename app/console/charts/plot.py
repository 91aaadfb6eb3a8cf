"""A plot: two labelled axes with round ticks, a grid, and marks placed by their values."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from markupsafe import Markup

from app.console.abbreviation import abbreviate
from app.console.charts.svg import LETTER, WIDTH, drawing, room_for, tag

HEIGHT = 300
TOP, RIGHT, BOTTOM = 10, WIDTH - 12, HEIGHT - 42
LEAST_LEFT = 48
LINE = 12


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


class Plot:
    def __init__(self, across: Axis, up: Axis) -> None:
        self._across, self._up = across, up
        self.left = max(LEAST_LEFT, 26 + LETTER * max(map(len, up.ticks().values())))
        self.marks: list[Markup] = []
        self._labelled: list[tuple[float, float, float]] = []
        """The centre and half the width of each label."""

    def x(self, value: float) -> float:
        return self.left + self._across.share(value) * (RIGHT - self.left)

    def y(self, value: float) -> float:
        return BOTTOM - self._up.share(value) * (BOTTOM - TOP)

    def line(self, xs: Iterable[float], ys: Iterable[float], style: str, tip: str = "") -> None:
        points = " ".join(f"{self.x(x):.1f},{self.y(y):.1f}" for x, y in zip(xs, ys, strict=True))
        self.marks.append(tag("polyline", points=points, style=style, tip=tip))

    def dot(self, x: float, y: float, style: str, tip: str = "", radius: float = 3) -> None:
        self.marks.append(tag("circle", cx=self.x(x), cy=self.y(y), r=radius, style=style, tip=tip))

    def label(self, x: float, y: float, text: str, tip: str = "", above: float = -4) -> None:
        """Centred on the point, as far as the frame allows. To keep clear of earlier labels it
        moves by a line, or else is left out."""
        half = room_for([text]) / 2 + 4
        across = min(max(self.x(x), self.left + half), RIGHT - half)
        taken = [down for at, down, reach in self._labelled if abs(at - across) < half + reach]
        for shift in (0, -LINE, LINE):
            down = min(max(self.y(y) - above + shift, TOP + LINE), BOTTOM - 4)
            if all(abs(down - other) >= LINE for other in taken):
                self._labelled.append((across, down, half))
                self.marks.append(
                    tag("text", text, x=across, y=down, style="label middle", tip=tip)
                )
                return

    def svg(self) -> Markup:
        description = f"{self._up.label}, against {self._across.label}"
        return drawing(description, HEIGHT, [*self._grid(), *self.marks, *self._titles()])

    def _grid(self) -> Iterator[Markup]:
        longest = max(map(len, self._across.ticks().values()))
        for value, text in self._across.ticks(6 if longest < 7 else 4).items():
            x = self.x(value)
            yield tag("line", x1=x, x2=x, y1=TOP, y2=BOTTOM, style="grid")
            yield tag("text", text, x=x, y=BOTTOM + 16, style="middle")
        for value, text in self._up.ticks().items():
            y = self.y(value)
            yield tag("line", x1=self.left, x2=RIGHT, y1=y, y2=y, style="grid")
            yield tag("text", text, x=self.left - 6, y=y + 4, style="end")
        yield tag("path", d=f"M{self.left:.1f},{TOP}V{BOTTOM}H{RIGHT}", style="frame")

    def _titles(self) -> Iterator[Markup]:
        across, up = self._across.label, self._up.label
        short, middle = abbreviate([across, up], 44), (self.left + RIGHT) / 2
        yield tag("text", short[across], x=middle, y=HEIGHT - 6, style="axis middle", tip=across)
        turned = f"translate(11 {(TOP + BOTTOM) / 2}) rotate(-90)"
        yield tag("text", short[up], transform=turned, style="axis middle", tip=up)
