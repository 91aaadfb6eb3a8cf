"""Writing a scored table to a file or to standard output."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

_OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".tsv", ".jsonl", ".gz", ".zip"}


def output_problem(output: Path, source: Path | None, as_json: bool) -> str | None:
    """Return the reason why the result cannot be written to `output`, or None if it can."""
    if source and output.exists() and output.samefile(source):
        return "The result would overwrite the file."
    if not output.parent.is_dir():
        return f"There is no folder {output.parent}."
    misleading = _OTHER_FORMATS | ({".csv", ".parquet"} if as_json else {".json"})
    if output.suffix.lower() in misleading:
        return "The result is written as .csv or .parquet, or with --json as .json."
    return None


def format_for(output: Path | None, as_json: bool) -> str:
    """The format to download. JSON is made from Parquet, whose values are typed and unescaped."""
    return "parquet" if as_json or (output and output.suffix.lower() == ".parquet") else "csv"


@contextmanager
def result_file(output: Path | None, as_json: bool) -> Iterator[IO[bytes]]:
    """A file to download into. Once it is whole, it goes to `output` or to standard output."""
    with tempfile.TemporaryFile(dir=output and output.parent) as result:
        yield result
        result.seek(0)
        write = _write_json if as_json else shutil.copyfileobj
        if output is None:
            write(result, sys.stdout.buffer)
            return
        with output.open("wb") as file:
            write(result, file)
    print(f"Wrote {output}.", file=sys.stderr)


def _write_json(result: IO[bytes], file: IO[bytes]) -> None:
    """Write an array with one record on each line. Dates in kept columns become ISO 8601 text."""
    import pyarrow.parquet as pq
    from pydantic_core import to_json

    separator = b"[\n"
    for batch in pq.ParquetFile(result).iter_batches(10_000):
        for record in batch.to_pylist():
            file.write(separator + to_json(record, inf_nan_mode="null", bytes_mode="base64"))
            separator = b",\n"
    file.write(b"\n]\n")
