"""Truth by row and prediction by column. It is a table, so that names wrap and stay in view."""

from markupsafe import Markup

from app.console.abbreviation import width
from app.console.charts.svg import Chart, tag
from app.core.values import as_text
from app.evaluation.schemas import Metrics

MOST = 40
MOST_IN_A_CARD = 5
HEADER_LETTERS = 30
"""The room for all the columns' names. Past it, they are numbered."""
MISTAKES = 5
SHADES = 5


def confusion(metrics: Metrics) -> Chart:
    totals = [sum(row) for row in metrics.confusion]
    shown = sorted(sorted(range(len(totals)), key=lambda k: -totals[k])[:MOST])
    names = [as_text(one.label) for one in metrics.per_class]
    widths = [width(names[k]) for k in shown]
    is_numbered = sum(widths) > HEADER_LETTERS and max(widths) > 3

    def row(number: int, truth: int) -> Markup:
        name = [tag("small", f"{number} ") if is_numbered else "", names[truth]]
        cells = (_cell(metrics, names, truth, answer) for answer in shown)
        return tag("tr", tag("th", *name, scope="row"), *cells)

    heads = (
        tag("th", str(number) if is_numbered else names[k], scope="col", title=names[k])
        for number, k in enumerate(shown, 1)
    )
    table = tag(
        "table",
        tag("thead", tag("tr", tag("td", "Truth ↓ Predicted →"), *heads)),
        tag("tbody", *(row(number, k) for number, k in enumerate(shown, 1))),
    )
    matrix = tag(
        "div", table, style="matrix", role="region", aria_label="Confusion matrix", tabindex=0
    )
    caption = "Counts off the diagonal are mistakes. The shade is the share of the true class."
    if len(totals) > MOST:
        caption += f" The largest {MOST} of {len(totals):,} classes."
    figure = tag("div", matrix, _mistakes(metrics, names), style="confusion")
    return Chart(
        "confusion", "Confusion matrix", caption, figure, large=len(shown) > MOST_IN_A_CARD
    )


def _cell(metrics: Metrics, names: list[str], truth: int, answer: int) -> Markup:
    if not (count := metrics.confusion[truth][answer]):
        return tag("td", "0", style="none")
    total = sum(metrics.confusion[truth])
    shade = min(SHADES - 1, SHADES * count // total)
    tip = f"{count:,} of {total:,} rows of {names[truth]} taken for {names[answer]}"
    style = f"{'c0' if truth == answer else 'c3'} shade{shade}"
    return tag("td", f"{count:,}", style=style, title=tip)


def _mistakes(metrics: Metrics, names: list[str]) -> Markup:
    """Of all the classes. With two, the matrix is that list."""
    wrong = [
        (count, truth, answer)
        for truth, row in enumerate(metrics.confusion)
        for answer, count in enumerate(row)
        if count and truth != answer
    ]
    if len(names) == 2 or not wrong:
        return Markup()
    items = (
        tag("li", tag("b", f"{count:,}"), f" {names[truth]} ", tag("i", "as"), f" {names[answer]}")
        for count, truth, answer in sorted(wrong, key=lambda one: -one[0])[:MISTAKES]
    )
    return tag("h4", "The commonest mistakes") + tag("ol", *items, style="mistakes")
