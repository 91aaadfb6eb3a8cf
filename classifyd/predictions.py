"""Predictions as columns, whether they came as JSON or as a scored file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import IO, Any

from classifyd import tables
from classifyd.answers import Answer, Problem

MAX_JSON_CELLS = 200_000
MAX_JSON_ROWS = 10_000
MAX_LISTED_ERRORS = 20

Columns = dict[str, list[Any]]


def request_for(columns: Columns, threshold: float | None, id_column: str | None) -> dict[str, Any]:
    if id_column and id_column not in columns:
        raise ValueError(f"`id_column` names {id_column!r}, which the table lacks.")
    return {
        "columns": list(columns),
        "rows": list(zip(*columns.values(), strict=True)),
        "unknown_keys": "ignore",
        "threshold": threshold,
        **({"ids": list(map(tables.as_id, columns[id_column]))} if id_column else {}),
    }


def from_answer(answer: Answer, *, with_ids: bool) -> Columns:
    own = answer.get("id_column")
    columns = ({own: answer.ids} if own else {}) | {"prediction": answer.predictions}
    for position, label in enumerate(answer.classes if answer.probabilities else ()):
        name = str(label).lower() if isinstance(label, bool) else label
        columns[f"probability_{name}"] = [row[position] for row in answer.probabilities]
    has_made_ids = with_ids and not own and answer.get("ids")
    return columns | ({"prediction_id": answer.ids} if has_made_ids else {})


def from_file(file: IO[bytes]) -> tuple[Columns, list[Answer]]:
    """The columns and the warnings of a Parquet result. Raises if a row has an error."""
    import pyarrow.parquet as pq

    columns: Columns = pq.ParquetFile(file).read().to_pydict()
    if errors := [(row, error) for row, error in enumerate(columns.pop("error")) if error]:
        faults = [Answer(loc=["rows", row], message=e) for row, e in errors[:MAX_LISTED_ERRORS]]
        detail = f"{len(errors):,} of the rows cannot be predicted. {errors[0][1]}"
        raise Problem(422, "invalid_rows", detail, faults)
    if "prediction_id" in columns:  # It comes last in `from_answer` too.
        columns["prediction_id"] = columns.pop("prediction_id")
    return columns, _row_warnings(columns.pop("warnings"))


def is_small(data: Any) -> bool:
    tables.require_table(data)
    width = len(data.columns) if tables.library_of(data) else len(data[0]) if data else 0
    return len(data) <= MAX_JSON_ROWS and len(data) * width <= MAX_JSON_CELLS


def needs_file_reader(problem: Problem, columns: Mapping[str, list[Any]]) -> bool:
    """Whether a file may be taken where JSON was refused, so that size makes no difference.

    JSON refuses a large body, a column's name with other case or spacing than the feature's, and a
    column of numbers or dates that a frame holds as text.
    """
    if problem.status == 413 or any(error.loc[0] == "columns" for error in problem.errors):
        return True
    named = [columns.get(str(error.loc[-1])) for error in problem.errors if error.loc[0] == "rows"]
    are_text = [cells and all(c is None or isinstance(c, str) for c in cells) for cells in named]
    return bool(named) and all(are_text)


def _row_warnings(cells: Sequence[str | None]) -> list[Answer]:
    """A scored file has each row's warnings as `code: feature; code: feature`."""
    counts = Counter(warning for cell in filter(None, cells) for warning in cell.split("; "))
    return [
        Answer(code=code, message=f"{feature!r}, in {rows:,} of the rows.")
        for (code, _, feature), rows in ((text.partition(": "), n) for text, n in counts.items())
        if feature
    ]
