"""Each feature's training and live rows, bin by bin."""

from collections.abc import Iterator
from itertools import chain

from markupsafe import Markup

from app.console.abbreviation import wrap
from app.console.charts.svg import LINE, WIDTH, Chart, LegendEntry, drawing, room_for, row_name, tag
from app.console.formatting import percent
from app.evaluation.schemas import Drift
from app.monitoring.schemas import Distribution, Summary

LETTERS = 25
PITCH = 24
LEGEND = LegendEntry("c10 pale", "Training"), LegendEntry("c0", "Live")


def distribution_charts(summary: Summary) -> list[Chart]:
    drift = {each.feature: each for each in summary.drift}
    return [
        Chart(f"feature-{at}", each.feature, _caption(drift[each.feature]), _draw(each), LEGEND)
        for at, each in enumerate(summary.distributions)
    ]


def _caption(drift: Drift) -> str:
    shares = {"missing": drift.missing, "unseen": drift.unseen, "out of range": drift.out_of_range}
    level = "Stable" if drift.level == "stable" else f"{drift.level.capitalize()} drift"
    faults = (f"{percent(share)} {what}" for what, share in shares.items() if share)
    return " · ".join([level, f"PSI {drift.psi:.2f}", *faults])


def _draw(found: Distribution) -> Markup:
    lines = wrap(found.bins, LETTERS)
    left = 10 + room_for(chain(*lines.values()))
    pitch = max(PITCH, LINE * max(map(len, lines.values())) + 5)
    scale, height = (WIDTH - 44 - left) / max(*found.training, *found.live), pitch * len(found.bins)

    def marks() -> Iterator[Markup]:
        for row, (name, *shares) in enumerate(
            zip(found.bins, found.training, found.live, strict=True)
        ):
            y = (row + 0.5) * pitch - 10
            yield row_name(name, lines[name], left - 6, y + 9)
            for side, (key, share) in enumerate(zip(LEGEND, shares, strict=True)):
                box = {"x": left, "y": y + 9 * side, "width": share * scale, "height": 8, "rx": 2}
                tip = f"{key.text}, {name}: {percent(share)}"
                yield tag("rect", style=f"solid {key.style}", tip=tip, **box)
            yield tag("text", percent(shares[1]), x=left + max(shares) * scale + 4, y=y + 17)
        yield tag("line", x1=left, x2=left, y1=0, y2=height, style="frame")

    return drawing(f"The shares of training and live rows by {found.feature}", height, marks())
