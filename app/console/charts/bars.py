"""Named values as horizontal bars, or as points with their intervals."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from markupsafe import Markup

from app.console.abbreviation import wrap
from app.console.charts.plot import Axis
from app.console.charts.svg import LINE, WIDTH, drawing, room_for, row_name, tag
from app.console.formatting import digits

MOST = 12
LETTERS = 27
Z_95 = 1.959964


class Bar(NamedTuple):
    name: str
    value: float
    style: str = "c0"
    margin: float | None = None
    """Half the width of the value's interval."""


def largest(bars: Sequence[Bar], most: int = MOST) -> list[Bar]:
    return sorted(bars, key=lambda bar: -abs(bar.value))[:most]


def truncation_note(bars: Sequence[Bar], most: int = MOST) -> str:
    return f" The largest {most} of {len(bars):,}." if len(bars) > most else ""


def bar_chart(label: str, bars: Sequence[Bar], reach: float = 0) -> Markup:
    """The axis goes at least as far as `reach` both ways, so that charts can share a scale."""
    ends = [bar.value + side * (bar.margin or 0) for bar in bars for side in (-1, 1)]
    axis, lines = (
        Axis.around(label, [-reach, reach, *ends]),
        wrap([bar.name for bar in bars], LETTERS),
    )
    pitch = max(min(40, 252 / len(bars)), LINE * max(map(len, lines.values())) + 5)
    left = 10 + room_for(chain(*lines.values()))
    bottom = pitch * len(bars) + 6

    def x(value: float) -> float:
        return left + axis.share(value) * (WIDTH - 12 - left)

    def marks() -> Iterator[Markup]:
        for value, text in axis.ticks(4 if left > 120 else 6).items():
            rule = "grid" if value else "frame"
            yield tag("line", x1=x(value), x2=x(value), y1=0, y2=bottom, style=rule)
            yield tag("text", text, x=x(value), y=bottom + 16, style="middle")
        for row, bar in enumerate(bars):
            y = pitch * (row + 0.5) + 2
            yield row_name(bar.name, lines[bar.name], left - 6, y)
            yield _mark(bar, x(0), x(bar.value), x(bar.margin or 0) - x(0), y)
        yield tag("text", label, x=WIDTH - 12, y=bottom + 36, style="axis end")

    return drawing(label, bottom + 42, marks())


def _mark(bar: Bar, zero: float, x: float, reach: float, y: float) -> Markup:
    tip = f"{bar.name}: {digits(bar.value)}"
    if bar.margin is None:
        box = {"x": min(zero, x), "y": y - 6, "width": abs(x - zero), "height": 12, "rx": 2}
        return tag("rect", style=f"solid {bar.style}", tip=tip, **box)
    interval = tag("line", x1=x - reach, x2=x + reach, y1=y, y2=y, style="line")
    point = tag("circle", cx=x, cy=y, r=4, style="solid")
    return tag("g", interval, point, style=bar.style, tip=f"{tip} ± {digits(bar.margin)}")
