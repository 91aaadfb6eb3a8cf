"""Scores that go to a database: the columns by which they replace earlier ones, and the write."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from app.compute.arrays import Ints
from app.core.errors import Conflict, Fault, Invalid
from app.core.notices import Notice
from app.core.values import listed
from app.jobs.job import WrittenScores
from app.pipeline.schema import Schema
from app.tables.request_data import OutputTable
from app.tasks.context import TaskContext
from app.tasks.score.keys import find_key
from app.tasks.score.times import NO_TIME, TimeReader
from app.tasks.specs import SUSPECT_DATA, FileScoring


@dataclass(frozen=True)
class OutputKey:
    names: Sequence[str]
    time: str | None
    """The one among them that holds each row's time, as the service read it or was given it."""
    is_complete: bool
    """False if the rows have no time, and nobody said that the id alone is to be the key."""

    @classmethod
    def of(
        cls, form: FileScoring, schema: Schema, present: Sequence[str], times: TimeReader
    ) -> Self:
        assert form.output is not None
        names = find_key(form, schema, present)
        added = next((name for name in names if name not in present), None)
        time = times.column.name if times.column and not schema.time_in_digits else added
        return cls(names, time if time in names else None, bool(form.output.key) or len(names) > 1)

    def fill(self, shown: dict[str, pa.Array], times: Ints) -> dict[str, pa.Array]:
        """The copied columns of a result, with the key's first."""
        if self.time is not None:
            stamps = pa.array(times, mask=times == NO_TIME).cast(pa.timestamp("us"))
            own = shown.get(self.time)
            is_typed = own is not None and pa.types.is_temporal(own.type)
            shown = shown | {self.time: stamps.cast(own.type) if own and is_typed else stamps}
        if not self.is_complete and (dates := [x for x in shown if _holds_dates(shown[x])]):
            detail = (
                f"The model has no time column, so these scores would replace every earlier one "
                f"of their {listed(self.names)}, whatever its {listed(dates)}. Name the "
                "`time_column`, or give `output.key`."
            )
            raise Invalid.at(["output", "key"], "invalid_request", detail)
        return {name: shown[name] for name in self.names} | shown


def _holds_dates(cells: pa.Array) -> bool:
    """SQLite stores them as text."""
    if pa.types.is_string(cells.type):
        return bool(pc.all(pc.match_substring_regex(cells, r"^\d{4}-\d\d-\d\d($|[ T])")).as_py())
    return bool(pa.types.is_temporal(cells.type))


def hold_if_suspect(checks: Sequence[Notice], form: FileScoring) -> None:
    """Nobody reads these scores before they are used, so the data check has to stop them."""
    if checks and not form.accept_data:
        detail = (
            f"The scores were held back, since the rows are suspect. {checks[0].message} If the "
            "world did change, send them again with `accept_data`."
        )
        faults = [Fault(loc=["data", each.feature or ""], message=each.message) for each in checks]
        raise Conflict(SUSPECT_DATA, detail, faults)


class ScoredKeys:
    """The key of each row that is ranked, so that a row which leaves the top leaves the table."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._writer: pq.ParquetWriter | None = None

    def add(self, result: pa.Table, key: OutputKey) -> None:
        keys = result.select(key.names).drop_null()
        self._writer = self._writer or pq.ParquetWriter(self._file, keys.schema)
        self._writer.write(keys)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def read(self) -> pq.ParquetFile | None:
        self.close()
        return self._writer and pq.ParquetFile(self._file, pre_buffer=False)


def write_output(
    output: OutputTable, file: IO[bytes], key: OutputKey, scored: ScoredKeys, context: TaskContext
) -> WrittenScores:
    """An attempt that dies after this is repeated, and then replaces the same rows."""
    from app.connections.writing import write_scores  # Most jobs need not wait for this import.

    context.progress(1, "writing")
    scores, settings = pq.ParquetFile(file, pre_buffer=False), context.backend.settings
    replaced = write_scores(
        output, scores, key.names, settings, context.begin_commit, scored.read()
    )
    return WrittenScores(
        connection=output.connection,
        table=output.table,
        key=list(key.names),
        rows=scores.metadata.num_rows,
        replaced=replaced,
    )
