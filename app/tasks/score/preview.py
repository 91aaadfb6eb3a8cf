"""The first rows of a scored table, kept with its job so that a page need not read the file."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from app.jobs.job import ResultPreview

ROWS = 10
COLUMNS_BEFORE, COLUMNS_AFTER = 6, 8
"""How many columns are shown on each side of the prediction, besides the warnings and the error."""
LETTERS = 200


@dataclass
class PreviewCollector:
    _columns: list[str] = field(default_factory=list)
    _hidden: int = 0
    _rows: list[list[str | None]] = field(default_factory=list)

    def watch(self, results: Iterator[pa.Table]) -> Iterator[pa.Table]:
        for result in results:
            if len(self._rows) < ROWS:
                self._add(result.slice(0, ROWS - len(self._rows)))
            yield result

    def preview(self) -> ResultPreview:
        return ResultPreview(columns=self._columns, hidden_columns=self._hidden, rows=self._rows)

    def _add(self, head: pa.Table) -> None:
        names = _shown_columns(head.column_names)
        self._columns, self._hidden = names, head.num_columns - len(names)
        self._rows += map(list, zip(*(_texts(head[name]) for name in names), strict=True))


def _shown_columns(names: list[str]) -> list[str]:
    """The probabilities of many classes give way to the reasons, and those to their sentences."""
    at = names.index("prediction")
    before, after = names[:at], names[at + 1 : -2]
    if len(after) > COLUMNS_AFTER and sum(name.startswith("probability_") for name in after) > 2:
        after = [name for name in after if not name.startswith("probability_")]
    if len(after) > COLUMNS_AFTER:
        after = [name for name in after if not name.startswith(("reason_", "contribution_"))]
    return [*before[:COLUMNS_BEFORE], "prediction", *after[:COLUMNS_AFTER], *names[-2:]]


def _number(value: float) -> str:
    return f"{value:.4g}" if abs(value) < 10 else f"{round(value, 2):.15g}"


def _texts(cells: pa.ChunkedArray) -> list[str | None]:
    if pa.types.is_floating(cells.type):
        return [None if n is None else _number(n) for n in cells.to_pylist()]
    try:
        texts = cells.cast(pa.string()).to_pylist()
    except pa.ArrowException:  # A kept vector is a list, which has no cast to text.
        return ["…"] * len(cells)
    return [f"{text[:LETTERS]}…" if text and len(text) > LETTERS else text for text in texts]
