"""What the names of a data lake's folders and files say about the table in them."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import takewhile
from pathlib import PurePosixPath
from urllib.parse import unquote

from app.core.errors import Invalid
from app.core.values import quoted

DELTA_LOG = "_delta_log"
LOG_FOLDERS = (DELTA_LOG, "metadata", ".hoodie", "snapshot", "_spark_metadata")
"""Where the table formats keep their logs, beside the folders of data."""

_NULL = "__HIVE_DEFAULT_PARTITION__"
_PARTITION = re.compile(r"([^=]+)=(.*)")
# By format, a path below a table's folder that only this format writes.
_SIGNS = {
    "a Delta Lake table": r"_delta_log(/.*)?",
    "an Iceberg table": r"metadata/((v\d+|\d{5}-.+)\.(gz\.)?metadata\.json(\.gz)?"
    r"|version-hint\.text|snap-.+\.avro|.+-m\d+\.avro)",
    "a Hudi table": r"\.hoodie(/.*)?",
    "a Paimon table": r"snapshot/snapshot-\d{1,7}",
    "a DuckLake table": r"ducklake-[-0-9a-f]{36}(-delete)?\.parquet",
    "a Hive transactional table": r"(base|(delete_)?delta_0\d{6})_0\d{6}(_\w+)?/.+",
    "a Spark streaming table": r"_spark_metadata(/.*)?",
}
_ANY_SIGN = re.compile("/(?:" + "|".join(_SIGNS.values()) + ")$")


def refuse_table_formats(paths: Iterable[PurePosixPath]) -> None:
    """Such a table's log says which of its files count. The others hold deleted or stale rows."""
    for path in map(str, paths):
        if found := _ANY_SIGN.search(path):
            kind = next(k for k, sign in _SIGNS.items() if re.fullmatch(sign, found[0][1:]))
            remedy = (
                "Give that folder itself as the location, to read the table's current version"
                if found[0].startswith(f"/{DELTA_LOG}")
                else "That format is not supported. Export its current rows as plain Parquet, to "
                "another folder"
            )
            detail = (
                f"{quoted(path[: found.start()] or '/')} holds {kind}. Its files include rows that "
                f"were deleted, replaced or never committed. {remedy}."
            )
            raise Invalid.at(["location"], "unsupported_table", detail)


def partition_cells(file: PurePosixPath, location: PurePosixPath) -> dict[str, str | None]:
    """The columns that Hive, Spark and Arrow write as folders, such as `region=north/`.

    They are those below the location, and those that its own path ends in.
    """
    top = file.parent if file == location else location
    own = list(takewhile(_PARTITION.fullmatch, reversed(top.parts)))
    folders = [*reversed(own), *file.parent.relative_to(top).parts]
    return {
        unicodedata.normalize("NFC", unquote(found[1]).strip()): _cell(found[2])
        for found in filter(None, map(_PARTITION.fullmatch, folders))
    }


def _cell(text: str) -> str | None:
    return None if text == _NULL else unquote(text)
