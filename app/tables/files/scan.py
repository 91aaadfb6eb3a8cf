"""A file's rows under a model's column types, where one bad row does not lose the rest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from app.errors import Invalid
from app.tables.files.cleaning import written
from app.tables.files.conventions import Conventions
from app.tables.files.inference import infer_type
from app.tables.files.names import find_columns
from app.tables.files.options import ReadOptions
from app.tables.files.precedent import NO_PRECEDENT, Precedent
from app.tables.files.readers import ColumnReader, Numbers, read_columns, reader_for
from app.tables.files.source import Block, Progress, Source
from app.tables.files.survey import Tally, survey
from app.tables.files.totals import ends_in_totals
from app.values import ColumnType


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of the file, none left out but the empty ones."""

    values: pa.Table
    """The typed columns, under the names asked for. A cell that cannot be read is null."""
    kept: pa.Table
    """The `keep` columns as text, as the file wrote them."""
    errors: pa.Array
    """Why a row must not be used, naming its line. Null for a sound row."""

    def cut(self, most: int) -> Iterator["Rows"]:
        for start in range(0, len(self.errors), most):
            span = slice(start, start + most)
            yield Rows(self.values[span], self.kept[span], self.errors[span])


def scan(
    source: Source,
    options: ReadOptions,
    types: Mapping[str, ColumnType],
    keep: Sequence[str] = (),
    progress: Progress = lambda done: None,
    precedent: Precedent = NO_PRECEDENT,
) -> Iterator[Rows]:
    """Survey the whole file now, refusing it if it is ambiguous; then read it lazily, in order."""
    wanted = find_columns(types, source.names, "which the model needs")
    keep = list(dict.fromkeys(keep))
    kept = find_columns(keep, source.names, "named in `keep`")
    tallies, last = _surveyed(source, options, lambda done: progress(done / 2))
    readers = _readers(source, options, dict(zip(wanted, types.values(), strict=True)), tallies)
    for name, at, reader in zip(types, wanted, readers, strict=True):
        if name in precedent.percentages:
            sample = reader.read(pa.array(list(tallies[at].values), pa.string())).to_pylist()
            precedent.check_scale(
                name, reader.unit if isinstance(reader, Numbers) else None, sample
            )
    totals = int(last.lines[-1]) if ends_in_totals(last, source) else None

    def rows() -> Iterator[Rows]:
        for block in filter(len, source.blocks()):
            if totals and block.lines[-1] == totals:
                block = replace(block, faults={**block.faults, totals: "is a row of totals."})
            values, errors = _read(block.select(wanted), source, list(types), readers, options)
            texts = [written(cells) for cells in block.select(kept).columns]
            yield Rows(values, pa.table(texts, names=keep), errors)
            progress((1 + block.done) / 2)

    return rows()


def _surveyed(
    source: Source, options: ReadOptions, progress: Progress
) -> tuple[list[Tally], Block]:
    """Every column's tally, since any may show the file's conventions; and the last block."""
    tallies, last = [Tally() for _ in source.names], None
    for block in source.blocks():
        survey(tallies, block.filter(block.sound()), source, options)
        last = block or last
        progress(block.done)
    if last is None:
        raise Invalid("empty_file", "The file has column names but no rows. Export it again.")
    return tallies, last


def _readers(
    source: Source, options: ReadOptions, wanted: Mapping[int, ColumnType], tallies: Sequence[Tally]
) -> list[ColumnReader]:
    columns = [(wanted.get(at) or infer_type(tally), tally) for at, tally in enumerate(tallies)]
    conventions = Conventions.of(columns, options, source.layout)
    return [reader_for(source.names[at], *columns[at], conventions) for at in wanted]


def _read(
    block: Block,
    source: Source,
    names: Sequence[str],
    readers: Sequence[ColumnReader],
    options: ReadOptions,
) -> tuple[pa.Table, pa.Array]:
    columns = block.columns
    errors: list[str | None] = [None] * len(block)
    if block.faults:
        sound = block.sound()
        columns = [pc.if_else(pa.array(sound), cells, None) for cells in columns]
        for row in (~sound).nonzero()[0]:
            line = block.lines[row]
            errors[row] = f"{source.place(line).capitalize()} {block.faults[line]}"
    typed, misfits = read_columns(columns, readers, options)
    for misfit in misfits:
        fault = misfit.describe(names[misfit.column], readers[misfit.column])
        errors[misfit.row] = f"In {source.place(block.lines[misfit.row])}, {fault}."
    return pa.table(typed, names=names), pa.array(errors, pa.string())
