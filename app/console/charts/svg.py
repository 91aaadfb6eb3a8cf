"""SVG elements, in which every text and attribute is escaped, and the chart that holds them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from markupsafe import Markup

from app.console.abbreviation import width
from app.core.values import Label, as_text

WIDTH = 360
"""About a phone's width in pixels, so that type keeps its size there."""
LETTER = 6.3
"""The mean width of a letter."""
LINE = 12
COLOURS = 12
GREY = "c10"
CLASS_LETTERS = 20


class LegendEntry(NamedTuple):
    """One entry of a legend."""

    style: str
    text: str


class ClassName(NamedTuple):
    """A class as a drawing has room for it, and as text that can wrap."""

    short: str
    """Its name or, if that is too long, its number, such as #3."""
    full: str

    @property
    def fits(self) -> bool:
        return self.short == self.full

    @property
    def in_legend(self) -> str:
        return self.full if self.fits else f"{self.short} {self.full}"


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
    """Or HTML, for a chart that is a table."""
    legend: Sequence[LegendEntry] = field(default=())
    choices: Sequence[ChartOption] = field(default=())
    large: bool = False
    """Whether it takes a row of its own."""


def tag(name: str, *children: str, style: str = "", tip: str = "", **values: str | float) -> Markup:
    """`style` names the stylesheet's classes, and `tip` is shown on hover."""
    attributes = Markup().join(
        Markup(' {}="{}"').format(key.replace("_", "-"), v if isinstance(v, str) else f"{v:.5g}")
        for key, v in (values | ({"class": style} if style else {})).items()
    )
    content = Markup().join([tag("title", tip) if tip else "", *children])
    return Markup("<{0}{1}>{2}</{0}>").format(name, attributes, content)


def drawing(
    description: str, height: float, marks: Iterable[Markup], across: float = WIDTH
) -> Markup:
    box = f"0 0 {across:.0f} {height:.0f}"
    return tag("svg", *marks, viewBox=box, width=across, role="img", aria_label=description)


def row_name(name: str, lines: Sequence[str], right: float, middle: float) -> Markup:
    top = middle + 4 - LINE * (len(lines) - 1) / 2
    spans = (tag("tspan", line, x=right, y=top + LINE * n) for n, line in enumerate(lines))
    return tag("text", *spans, style="name end", tip=name)


def room_for(texts: Iterable[str]) -> float:
    """How wide the longest is drawn."""
    return LETTER * max(map(width, texts))


def colour(position: int) -> str:
    return f"c{position % COLOURS}"


def colour_pair(first: int, second: int) -> tuple[str, str]:
    """The colours of two classes, which differ even where the palette repeats."""
    return colour(first), colour(second + (colour(first) == colour(second)))


def class_names(labels: Iterable[Label], letters: int = CLASS_LETTERS) -> list[ClassName]:
    names = enumerate(map(as_text, labels), 1)
    return [ClassName(name if width(name) <= letters else f"#{n}", name) for n, name in names]


def towards(style: str, name: ClassName) -> LegendEntry:
    return LegendEntry(style, f"Towards {name.in_legend}")
