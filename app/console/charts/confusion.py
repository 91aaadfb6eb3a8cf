"""Truth by row and prediction by column."""

from collections.abc import Iterator

from markupsafe import Markup

from app.console.charts.svg import LETTER, WIDTH, Chart, class_names, drawing, room_for, tag
from app.evaluation.schemas import Metrics

MOST = 40
MOST_IN_A_CARD = 12
LETTERS = 11
LARGE_LETTERS = 24
LARGE_CELL = 26
SIDE = 250


def confusion(metrics: Metrics) -> Chart:
    totals = [sum(row) for row in metrics.confusion]
    shown = sorted(sorted(range(len(totals)), key=lambda k: -totals[k])[:MOST])
    large = len(shown) > MOST_IN_A_CARD
    labels = (one.label for one in metrics.per_class)
    names = class_names(labels, LARGE_LETTERS if large else LETTERS)
    longest = room_for(names[k].short for k in shown)
    left = 28 + longest
    across = left + LARGE_CELL * len(shown) if large else WIDTH
    cell = min(SIDE if len(shown) < 8 else across, across - left) / len(shown)
    margin = (across - left - cell * len(shown)) / 2
    left += margin
    slanted, bottom = longest > cell - 2, cell * len(shown)
    height = bottom + 42 + slanted * longest * 0.7

    def marks() -> Iterator[Markup]:
        for row, truth in enumerate(shown):
            (short, name), middle = names[truth], (row + 0.5) * cell
            yield tag("text", short, x=left - 6, y=middle + 4, style="name end", tip=name)
            place = f"translate({left + middle:.1f} {bottom + 15:.1f}) rotate({-45 * slanted})"
            anchor = "end" if slanted else "middle"
            yield tag("text", short, transform=place, style=f"name {anchor}", tip=name)
            for column, answer in enumerate(shown):
                count = metrics.confusion[truth][answer]
                tip = f"{count:,} of {totals[truth]:,} rows of {name} taken for "
                tip = tip + names[answer].full if count else ""
                square = _cell(count, count / (totals[truth] or 1), cell, truth == answer)
                corner = f"translate({left + column * cell:.1f} {row * cell:.1f})"
                yield tag("g", square, transform=corner, tip=tip)
        yield tag("text", "Predicted", x=left + bottom / 2, y=height - 6, style="axis middle")
        turned = f"translate({margin + 11:.1f} {bottom / 2:.1f}) rotate(-90)"
        yield tag("text", "Truth", transform=turned, style="axis middle")

    caption = "Counts off the diagonal are mistakes. The shade is the share of the true class."
    if len(totals) > MOST:
        caption += f" The largest {MOST} of {len(totals):,} classes."
    svg = drawing("Rows by true and by predicted class", height, marks(), across)
    return Chart("confusion", "Confusion matrix", caption, svg, large=large)


def _cell(count: int, share: float, size: float, right: bool) -> Markup:
    shade = ("c0" if right else "c3") if count else "empty"
    depth = 0.12 + 0.53 * share if count else 1
    side = size - 2
    square = tag("rect", width=side, height=side, rx=3, fill_opacity=depth, style=f"solid {shade}")
    text = f"{count:,}"
    if LETTER * len(text) > side or (not count and size < 50):
        return square
    style = "count large" if size > 75 and len(text) < 8 else "count"
    return square + tag("text", text, x=side / 2, y=side / 2, style=f"{style} middle")
