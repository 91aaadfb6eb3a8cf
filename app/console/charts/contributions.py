"""Why one row got its class and not the runner-up."""

from collections.abc import Iterator, Sequence

from app.console.charts.bars import Bar, bar_chart, largest, truncation_note
from app.console.charts.svg import Chart, class_names, colour_pair, towards
from app.console.formatting import digits
from app.core.values import Label
from app.serving.schemas import Contribution

LARGEST = 1e300
"""Beyond this, the length of the axis would overflow."""
NOISE = 1e-9
"""A base value below this share of the margin is rounding error, as with balanced classes."""


def contributions(parts: Contribution, classes: Sequence[Label]) -> Chart | None:
    if not parts.values or max(map(abs, parts.values.values())) > LARGEST:
        return None
    names, k, j = class_names(classes), classes.index(parts.label), classes.index(parts.against)
    (pro, contra), winner, rival = colour_pair(k, j), names[k].short, names[j].short
    bars = [Bar(name, value, pro if value > 0 else contra) for name, value in _named_parts(parts)]
    total = parts.base + sum(parts.values.values())
    base = parts.base if abs(parts.base) > NOISE * abs(total) else 0
    caption = f"From a base of {digits(base)}, the features bring the lead to {digits(total)}."
    caption += f" Its decision rule chooses {names[k].full} even so." * (total < 0)
    caption += " Words are in quotes." * bool(parts.words) + truncation_note(bars)
    svg = bar_chart(f"Lead of {winner} over {rival}", largest(bars))
    legend = [towards(contra, names[j]), towards(pro, names[k])]
    return Chart(
        "contributions", f"Why {names[k].full} and not {names[j].full}", caption, svg, legend
    )


def _named_parts(parts: Contribution) -> Iterator[tuple[str, float]]:
    """Each feature's part, but a text's split over its words."""
    texts = parts.words or {}
    yield from ((name, value) for name, value in parts.values.items() if name not in texts)
    for name, words in texts.items():
        place = f" in {name}" * (len(texts) > 1)
        yield from ((f"“{word}”{place}", value) for word, value in words.items())
