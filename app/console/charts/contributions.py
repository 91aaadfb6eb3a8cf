"""Why one row got its class and not the runner-up."""

from collections.abc import Sequence

from app.console.charts.bars import Bar, bar_chart, largest, truncation_note
from app.console.charts.svg import Chart, LegendEntry, colour
from app.serving.schemas import Contribution
from app.values import Label, as_text

LARGEST = 1e300
"""Beyond this, the length of the axis would overflow."""
NOISE = 1e-9
"""A base value below this share of the margin is rounding error, as with balanced classes."""


def contributions(parts: Contribution, classes: Sequence[Label]) -> Chart | None:
    if max(map(abs, parts.values.values())) > LARGEST:
        return None
    winner, rival = as_text(parts.label), as_text(parts.against)
    pro, contra = colour(classes.index(parts.label)), colour(classes.index(parts.against))
    bars = [Bar(name, value, pro if value > 0 else contra) for name, value in parts.values.items()]
    total = parts.base + sum(parts.values.values())
    base = parts.base if abs(parts.base) > NOISE * abs(total) else 0
    caption = f"From a base of {base:.3g}, the features bring the lead to {total:.3g}."
    svg = bar_chart(f"Lead in score of {winner} over {rival}", largest(bars))
    legend = [LegendEntry(contra, f"Towards {rival}"), LegendEntry(pro, f"Towards {winner}")]
    title = f"Why {winner} and not {rival}"
    return Chart("contributions", title, caption + truncation_note(bars), svg, legend)
