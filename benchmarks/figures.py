"""Measurements as a Markdown table."""

from collections.abc import Iterable
from statistics import median

Figures = dict[tuple[str, str], list[float]]
"""By row and column of a table: one for each round."""


def show(title: str, figures: Figures) -> None:
    rows, columns = (list(dict.fromkeys(keys)) for keys in zip(*figures, strict=True))
    lines: list[Iterable[str]] = [[title, *columns], ["---"] * (1 + len(columns))]
    lines += [[row, *(_cell(figures.get((row, column))) for column in columns)] for row in rows]
    print("", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def _cell(values: list[float] | None) -> str:
    if not values:
        return "not served"
    style = ",.0f" if median(values) >= 100 else ".2f"
    if len(values) == 1:
        return f"{values[0]:{style}}"
    return f"{median(values):{style}} ({min(values):{style}} to {max(values):{style}})"
