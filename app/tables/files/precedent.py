"""How a model's training file was read, held against a table that the model is to score.

A version carries this among its warnings, where its users see it too.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self, get_args

import pyarrow as pa

from app.errors import Invalid
from app.notices import Notice
from app.tables.files.conventions import Conventions
from app.tables.files.options import ReadOptions
from app.tables.files.profile import DateOrder, Profile
from app.tables.files.readers import Dates, Numbers
from app.tables.files.summary import Summary
from app.values import quoted

_NEEDS = "needs_"


def needed_options(columns: Sequence[Summary], conventions: Conventions) -> list[Notice]:
    """The options without which the file would be read otherwise, and not be refused."""
    options = conventions.options
    unaided = replace(conventions, options=ReadOptions())
    matters = {
        "decimal": options.decimal and any(_needs_decimal(one, unaided) for one in columns),
        "date_format": options.date_format and any(map(_needs_date_format, columns)),
    }
    return [
        Notice(
            code=_NEEDS + name,
            message=f"The training file was read with `{name}` "
            f"{json.dumps(getattr(options, name), ensure_ascii=False)}, so scoring a file needs "
            "that option too.",
        )
        for name in options.interpretations()
        if matters.get(name, True)
    ]


def _needs_decimal(column: Summary, unaided: Conventions) -> bool:
    if not (isinstance(column.reader, Numbers) and column.tally.doubt):
        return False
    try:
        return unaided.decimal(column.name, column.tally) != (column.reader.decimal or ".")
    except Invalid:
        return False


def _needs_date_format(column: Summary) -> bool:
    """The order of day and month needs no reminder: a file proves it, or is refused."""
    if not isinstance(column.reader, Dates):
        return False
    sample = pa.array(list(column.tally.values), pa.string())
    meant = column.reader.read(sample)
    return not any(Dates(order, None).read(sample).equals(meant) for order in get_args(DateOrder))


@dataclass(frozen=True)
class Precedent:
    needs: Sequence[Notice] = ()
    percentages: frozenset[str | None] = frozenset()
    """The features in which 12% was read as 12."""

    @classmethod
    def of(cls, warnings: Sequence[Notice]) -> Self:
        return cls(
            [warning for warning in warnings if warning.code.startswith(_NEEDS)],
            frozenset(warning.feature for warning in warnings if warning.code == "percent_column"),
        )

    def check_options(self, given: Sequence[str], where: str) -> None:
        for need in self.needs:
            if (name := need.code.removeprefix(_NEEDS)) not in given:
                remedy = f"Give it {where}, with that value or the one that suits this file."
                raise Invalid.at([name], "missing_option", f"{need.message} {remedy}")

    def check_dataset(self, profile: Profile) -> None:
        self.check_options(profile.interpretations, "when uploading the dataset")
        for column in profile.columns:
            self.check_scale(column.name, column.unit, [column.minimum, column.maximum])

    def check_scale(self, name: str, unit: str | None, numbers: Iterable[object]) -> None:
        """A spreadsheet writes 12% into a CSV file, but stores 0.12 in a workbook."""
        if name not in self.percentages or unit == "%":
            return
        sizes = [abs(number) for number in numbers if isinstance(number, int | float)]
        if 0 < max(sizes, default=0) <= 1:
            raise Invalid(
                "ambiguous_number",
                f"The model read 12% as 12 in column {quoted(name)}, and these cells may be "
                "fractions such as 0.12. Write them with a percent sign, as in a CSV export.",
            )


NO_PRECEDENT = Precedent()
