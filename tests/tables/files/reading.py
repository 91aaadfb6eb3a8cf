"""Reading a file's content from end to end, as the tests of this package do."""

import datetime
import io
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from app.config.limits import Limits
from app.core.errors import ClassifydError
from app.tables import casts
from app.tables.files.convert import convert
from app.tables.files.options import ReadOptions
from app.tables.files.partition_files import stored_table
from app.tables.files.profile import Profile
from app.tables.table import Table

CLEAN = {
    "city": ["Köln", "New York", "Köln", "Oslo", None],
    "code": ["007", "012", "120", "007", "300"],
    "count": [3, -12, None, 0, 41],
    "price": [1234.5, 0.25, 40000.0, None, -7.75],
    "seen": [datetime.datetime(2025, m, d) for m, d in [(4, 3), (1, 31), (12, 1), (2, 28), (7, 4)]],
    "member": ["true", "false", "false", "true", "true"],
}
CLEAN_CSV = """\
city,code,count,price,seen,member
Köln,007,3,1234.5,2025-04-03,true
New York,012,-12,0.25,2025-01-31,false
Köln,120,,40000,2025-12-01,false
Oslo,007,0,,2025-02-28,true
,300,41,-7.75,2025-07-04,true
"""


@dataclass
class Reading:
    profile: Profile
    table: Table

    @property
    def values(self):
        names = [column.name for column in self.table.columns]
        return pa.concat_tables(part.load(names) for part in self.table.partitions).to_pydict()

    @property
    def types(self):
        return {column.name: column.type for column in self.table.columns}

    @property
    def warnings(self):
        return [warning.code for warning in self.profile.warnings]

    def labels(self, name):
        [column] = [column for column in self.table.columns if column.name == name]
        return casts.labels(self.table.partitions[0].load([name])[0].combine_chunks(), column)


@contextmanager
def holding(content):
    with tempfile.TemporaryFile() as file:
        file.write(content.encode() if isinstance(content, str) else content)
        yield file


def read(*contents, limits=None, **options):
    partitions = []
    with ExitStack() as stack:
        files = {f"part{i}": stack.enter_context(holding(one)) for i, one in enumerate(contents)}
        profile = convert(files, ReadOptions(**options), limits or Limits(), partitions.append)
    return Reading(profile, stored_table(profile, [partial(io.BytesIO, one) for one in partitions]))


def refusal(*contents, **options):
    with pytest.raises(ClassifydError) as raised:
        read(*contents, **options)
    return raised.value


def column_file(texts, delimiter="\t"):
    """A file whose column `x` holds the texts."""
    return f"x{delimiter}y\n" + "".join(f"{text}{delimiter}a\n" for text in texts)


def parquet(columns):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue()


def xlsx(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    sink = io.BytesIO()
    workbook.save(sink)
    return sink.getvalue()
