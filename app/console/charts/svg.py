"""SVG elements, in which every text and attribute is escaped, and the chart that holds them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from markupsafe import Markup

WIDTH = 360
"""About a phone's width in pixels, so that type keeps its size there."""
LETTER = 6.3
"""The mean width of a letter."""
COLOURS = 12


class LegendEntry(NamedTuple):
    """One entry of a legend."""

    style: str
    text: str


class ChartOption(NamedTuple):
    """A query parameter with which the reader can redraw a chart."""

    name: str
    label: str
    options: Sequence[str]
    chosen: str


@dataclass(frozen=True)
class Chart:
    id: str
    title: str
    caption: str
    svg: Markup
    legend: Sequence[LegendEntry] = field(default=())
    choices: Sequence[ChartOption] = field(default=())


def tag(name: str, *children: str, style: str = "", tip: str = "", **values: str | float) -> Markup:
    """`style` names the stylesheet's classes, and `tip` is shown on hover."""
    attributes = Markup().join(
        Markup(' {}="{}"').format(key.replace("_", "-"), v if isinstance(v, str) else f"{v:.5g}")
        for key, v in (values | ({"class": style} if style else {})).items()
    )
    content = Markup().join([tag("title", tip) if tip else "", *children])
    return Markup("<{0}{1}>{2}</{0}>").format(name, attributes, content)


def drawing(description: str, height: float, marks: Iterable[Markup]) -> Markup:
    box = f"0 0 {WIDTH} {height:.0f}"
    return tag("svg", *marks, viewBox=box, role="img", aria_label=description)


def colour(position: int) -> str:
    return f"c{position % COLOURS}"


def shorten(text: str, letters: int) -> str:
    """Cut in the middle, since long names often differ only at their ends."""
    if len(text) <= letters:
        return text
    return f"{text[: letters // 2]}…{text[len(text) - (letters - 1) // 2 :]}"
