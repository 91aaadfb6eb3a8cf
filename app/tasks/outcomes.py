"""The `outcomes` job: joins the labels in a file to the logged rows with its ids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from app.core.errors import Invalid
from app.core.values import ColumnType
from app.jobs.leases import Commit
from app.monitoring.log.outcomes import OutcomeJoin
from app.monitoring.log.schemas import FileOutcomes
from app.monitoring.log.store import LogLayout
from app.pipeline.schema import Schema
from app.tables.files.formats.header import find_columns
from app.tables.files.inference.cleaning import clean_cells, to_text
from app.tables.files.inference.column_types import ColumnStats, gather_stats, infer_type
from app.tables.files.inference.conventions import Conventions, depends_on_other_columns
from app.tables.files.inference.parsers import ColumnParser, choose_parser, parse_columns
from app.tables.files.source import BlockWarnings, FileSource, OnFraction, RawBlock
from app.tasks.context import TaskContext
from app.tasks.evaluate import json_commit, load_version
from app.tasks.inputs import open_as_one
from app.tasks.score.times import NO_TIME, find_time_column, read_times
from app.tasks.specs import OutcomesJob

BATCH_ROWS = 100_000
MAX_DISTINCT_LABELS = 10_000


@dataclass(frozen=True)
class _TimeColumn:
    position: int
    parser: ColumnParser

    @classmethod
    def find(cls, source: FileSource, form: FileOutcomes, schema: Schema) -> Self | None:
        """Reads the whole file, since any of its dates may show whether the day comes first."""
        if (time := find_time_column(form.time_column, schema, source.names)) is None:
            return None
        at = source.names.index(time.name)
        [stats] = _gather_stats(source, [at], form)
        columns: list[tuple[ColumnType, ColumnStats]] = [("date", stats)]
        if depends_on_other_columns(stats):
            others = [each for each in range(len(source.names)) if each != at]
            columns += [(infer_type(x), x) for x in _gather_stats(source, others, form)]
        conventions = Conventions.of(columns, form, source.layout)
        conventions = replace(conventions, trained_order=time.date_order)
        return cls(at, choose_parser(time.name, "date", stats, conventions))

    def read(self, block: RawBlock, source: FileSource, form: FileOutcomes) -> pa.Array:
        cells, name = block.columns[self.position], source.names[self.position]
        (stamps,), bad_cells = parse_columns([cells], [self.parser], form.missing_values, [])
        for bad in bad_cells:
            detail = f"In {source.place(block.lines[bad.row])}, {bad.describe(name, self.parser)}."
            raise Invalid("invalid_data", detail)
        times, _ = read_times(pa.chunked_array([stamps]))
        return pa.array(times, mask=times == NO_TIME)


def _gather_stats(
    source: FileSource, positions: Sequence[int], form: FileOutcomes
) -> list[ColumnStats]:
    chosen = replace(source, names=[source.names[at] for at in positions])
    blocks = ((chosen, x.select(positions).filter(x.sound())) for x in source.blocks())
    return gather_stats(blocks, form) or [ColumnStats() for _ in positions]


def join_outcomes(spec: OutcomesJob, context: TaskContext) -> Commit:
    """The whole file is checked first, so that a refusal or a cancellation changes nothing."""
    backend, form = context.backend, spec.form
    state = backend.registry.models.state(spec.model)
    serving = LogLayout.of(load_version(spec.model, state.serving_or_latest(), context)[1].pipeline)
    join = OutcomeJoin(backend.log, state, serving, form.label_map, form.match)
    with open_as_one(form.data, form, context) as source:
        positions = _find_id_and_label(source.names, form, serving.inputs)
        time = _TimeColumn.find(source, form, serving.inputs)
        labels: set[str | None] = set()
        left_out = BlockWarnings()
        for table in _read(
            source, positions, time, form, context.stage("reading", 0, 0.5), left_out
        ):
            labels.update(table["label"].unique().to_pylist())
            if len(labels) > MAX_DISTINCT_LABELS:
                break  # These are no classes, and the check below says so.
        join.check_labels(labels)
        context.begin_commit()
        for table in _read(source, positions, time, form, context.stage("joining", 0.5, 1)):
            ids, times = table["id"].fill_null("").to_pylist(), table["time"].to_pylist()
            join.add(ids, table["label"].to_pylist(), times)
    receipt = join.receipt()
    warnings = [*source.warnings, *left_out.notices(), *receipt.warnings]
    return json_commit(receipt.model_copy(update={"warnings": warnings}))


def _find_id_and_label(names: Sequence[str], form: FileOutcomes, schema: Schema) -> list[int]:
    positions = []
    for field, name in form.columns(names, schema).items():
        positions += find_columns([name], names, f"named as `{field}`")
    if positions[0] == positions[1]:
        raise Invalid.at(["target"], "invalid_request", "`id_column` and `target` are one column.")
    return positions


def _read(
    source: FileSource,
    positions: Sequence[int],
    time: _TimeColumn | None,
    form: FileOutcomes,
    progress: OnFraction,
    left_out: BlockWarnings | None = None,
) -> Iterator[pa.Table]:
    """Ids stay text, so 007 is not 7. The model's own markers give way to its classes later."""
    markers = form.missing_values if "missing_values" in form.interpretations() else []
    held: list[pa.Table] = []
    for block in source.blocks():
        if left_out is not None:
            left_out.add(block, source)
        block = block.filter(~np.isin(block.lines, block.totals))
        for line, fault in block.faults.items():
            raise Invalid("invalid_data", f"{source.place(line).capitalize()} {fault}")
        ids, labels = (to_text(block.columns[at]) for at in positions)
        times = time.read(block, source, form) if time else pa.nulls(len(block), pa.int64())
        columns = [clean_cells(ids, []), clean_cells(labels, markers), times]
        held.append(pa.table(columns, ["id", "label", "time"]))
        if sum(map(len, held)) >= BATCH_ROWS:
            yield pa.concat_tables(held)
            held = []
        progress(block.done)
    if held:
        yield pa.concat_tables(held)
