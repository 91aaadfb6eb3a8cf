"""The hour, weekday and month of a date, in UTC.

Each gives one step for every value but the first: 1 from that value on, and 0 before it. Under a
ridge penalty, neighbouring hours then get like effects unless the data show otherwise.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from app.classifiers.design import TermKind
from app.compute.arrays import Floats, any_true
from app.pipeline.layout import TermLayout
from app.pipeline.schema import CalendarPart
from app.pipeline.steps import Names, StepBuilder, input_name
from app.pipeline.terms.base import Expansion, Rows, Term

if TYPE_CHECKING:
    from app.pipeline.encoder import Encoder

T = TypeVar("T")

LABELS: dict[CalendarPart, list[str]] = {
    "hour": [f"{hour:02}:00" for hour in range(24)],
    "weekday": "Mon Tue Wed Thu Fri Sat Sun".split(),  # noqa: SIM905
    "month": "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(),  # noqa: SIM905
}
ROUNDING = 1e-9
"""In days. A full hour is not exact in days, and must not fall into the hour before."""


def _find_part(
    part: CalendarPart,
    days: T,
    add: Callable[[Sequence[T], Sequence[float], float], T],
    quotient: Callable[[T, float], T],
) -> T:
    """Return the part, from 0, by weighted sums and floor divisions of arrays or in an export."""

    def remainder(x: T, divisor: float) -> T:
        return add([x, quotient(x, divisor)], [1, -divisor], 0)

    if part == "hour":
        return remainder(quotient(add([days], [24], 24 * ROUNDING), 1), 24)
    day = quotient(add([days], [1], ROUNDING), 1)
    if part == "weekday":
        return remainder(add([day], [1], 3), 7)  # 1970 began on a Thursday.
    # The calendar repeats every 146,097 days. Counted from March, a leap day ends its year.
    day = remainder(add([day], [1], 719_468), 146_097)
    leap_days = [quotient(day, span) for span in (1_460, 36_524, 146_096)]
    year = quotient(add([day, *leap_days], [1, -1, 1, -1], 0), 365)
    in_year = add([day, year, quotient(year, 4), quotient(year, 100)], [1, -365, -1, 1], 0)
    return remainder(quotient(add([in_year], [5], 2 + 2 * 153), 153), 12)


def find_part(part: CalendarPart, days: Floats) -> Floats:
    def add(terms: Sequence[Floats], weights: Sequence[float], constant: float) -> Floats:
        return np.asarray(np.dot(weights, terms) + constant)

    return _find_part(part, days, add, lambda x, divisor: np.floor(x / divisor))


def find_parts(rows: Rows) -> Floats:
    """Return rows by the layout's calendar parts, with NaN for a missing date."""
    parts = [find_part(part, rows.values[:, at]) for at, part in rows.encoder.layout.calendar]
    return np.array(parts).reshape(len(parts), len(rows.values)).T


def describe_parts(encoder: "Encoder", build: StepBuilder) -> Names:
    def add(terms: Sequence[str], weights: Sequence[float], constant: float) -> str:
        return build.linear("calendar", list(terms), np.array(weights)[:, None] * 1.0, constant)[0]

    def quotient(x: str, divisor: float) -> str:
        return build.apply("calendar", "floor", build.apply("calendar", "divide", [x], divisor))[0]

    return [_find_part(part, input_name(at), add, quotient) for at, part in encoder.layout.calendar]


@dataclass(frozen=True, eq=False)
class Calendar(Expansion):
    name = "calendar"

    def size(self, layout: TermLayout) -> int:
        return sum(len(LABELS[part]) - 1 for _, part in layout.calendar)

    def terms(self, encoder: "Encoder") -> list[Term]:
        return [
            Term(f"{encoder.layout.schema.names[at]}:from {label}", (at,), TermKind.BASIS)
            for at, part in encoder.layout.calendar
            for label in LABELS[part][1:]
        ]

    def encode(self, rows: Rows) -> Floats:
        encoder, parts = rows.encoder, rows.shared(find_parts)
        starts = [np.arange(len(LABELS[part]) - 1) for _, part in encoder.layout.calendar]
        steps = np.hstack([each[:, None] - at for each, at in zip(parts.T, starts, strict=True)])
        np.minimum(np.maximum(steps, 0.0, out=steps), 1.0, out=steps)
        if any_true(missing := np.isnan(steps)):
            return np.where(missing, encoder.centres[self.positions(encoder)], steps)
        return steps

    def tabulate(self, encoder: "Encoder") -> list[tuple[slice, Floats]]:
        """Return each part's terms, and their values: for each hour or day, and then if missing."""
        tables, start = [], encoder.blocks[self.name].start
        for _, part in encoder.layout.calendar:
            terms = slice(start, start := start + len(LABELS[part]) - 1)
            steps = np.tri(len(LABELS[part]), len(LABELS[part]) - 1, -1)
            tables.append((terms, np.vstack([steps, encoder.centres[terms]])))
        return tables

    def describe(self, encoder: "Encoder", build: StepBuilder) -> Names:
        parts = zip(build.shared(describe_parts, encoder), self.tabulate(encoder), strict=True)
        return [
            name
            for part, (_, table) in parts
            for name in build.interpolate(
                "from", part, np.arange(len(table) - 1.0), table[:-1], table[-1]
            )
        ]
