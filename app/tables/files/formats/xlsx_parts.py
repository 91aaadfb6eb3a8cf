"""What fastexcel does not report, read from a workbook's XML parts (ECMA-376, part 1)."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple, Self
from xml.etree import ElementTree

from app.tables.files.formats.xlsx_package import (
    STYLES,
    WORKBOOK,
    WORKBOOK_LINKS,
    read_part,
    target_of,
)

_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%", "46": "[h]:mm:ss"}
_FORMAT_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[\$[^]]*]')
_PERCENT = re.compile("%")
_ELAPSED_TIME = re.compile(r"\[(?:h+|m+|s+)]", re.IGNORECASE)
_ZEROS = re.compile("0{2,15}")
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):([A-Z]{1,3})(\d{1,7})"')
_FAR_CELL = re.compile(rb"""r=["'](?:[A-Za-z]{2}|[A-Za-z]\d{6})""")
_FILLED_CELL = re.compile(rb"""r=["']([A-Za-z]{1,9})(\d{1,12})["'][^<>]*(?<!/)>\s*<[^/]""")
_ERROR_VALUE = re.compile(
    rb'( t="e"[^<>]*>\s*(?:<(?:\w+:)?f\b[^<>]*>(?:[^<]*</(?:\w+:)?f>)?\s*)?<(?:\w+:)?v>)#[^<]*'
)


class MergedRange(NamedTuple):
    """A range of merged cells. Rows and columns count from 0."""

    rows: range
    columns: range


@dataclass(frozen=True)
class SheetFormats:
    """How one sheet shows its cells. Rows and columns count from 0, from the table's left edge."""

    counts_from_1904: bool
    percentages: dict[int, list[int]]
    """By column, the rows whose number format is a percentage."""
    durations: dict[int, list[int]]
    """By column, the rows whose number format is an elapsed time, such as [h]:mm:ss."""
    padded: dict[int, dict[int, list[int]]]
    """By number of digits and by column, the rows with a format such as 00000, for postcodes."""
    merges: list[MergedRange]

    @classmethod
    def read(cls, content: bytes, sheet: str, left: int) -> Self:
        """`left` is the number of empty columns before the first one that fastexcel gives."""
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            workbook = ElementTree.fromstring(read_part(archive, WORKBOOK))
            xml = _read_sheet(archive, workbook, sheet)
            formats = _number_formats(archive)
        settings = workbook.find("{*}workbookPr")
        merges = [
            MergedRange(
                range(int(top) - 1, int(end)), range(_column(a) - left, _column(z) - left + 1)
            )
            for a, top, z, end in _MERGED.findall(xml)
        ]
        widths = {len(code) for code in formats if _ZEROS.fullmatch(code)}
        return cls(
            settings is not None and settings.get("date1904") in ("1", "true"),
            _cells_in_format(xml, formats, _PERCENT, left),
            _cells_in_format(xml, formats, _ELAPSED_TIME, left),
            {n: _cells_in_format(xml, formats, re.compile(f"^{'0' * n}$"), left) for n in widths},
            merges,
        )


def far_corner(content: bytes, sheet: str) -> tuple[str, int] | None:
    """The corner of a sheet's filled cells and the area up to it, if any lies past Z99999."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        xml = _read_sheet(archive, ElementTree.fromstring(read_part(archive, WORKBOOK)), sheet)
    if not _FAR_CELL.search(xml):
        return None
    letters, row = b"A", 1
    for cell in _FILLED_CELL.finditer(xml):
        if (len(cell[1]), cell[1].upper()) > (len(letters), letters):
            letters = cell[1].upper()
        row = max(row, int(cell[2]))
    return f"{letters.decode()}{row}", (_column(letters) + 1) * row


def with_known_errors(content: bytes) -> bytes:
    """The workbook with #N/A in every error cell. fastexcel fails on newer ones such as #SPILL!."""
    sink = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as archive, zipfile.ZipFile(sink, "w") as copy:
        for name in dict.fromkeys(archive.namelist()):
            copy.writestr(name, _ERROR_VALUE.sub(rb"\1#N/A", archive.read(name)))
    return sink.getvalue()


def _read_sheet(archive: zipfile.ZipFile, workbook: ElementTree.Element, name: str) -> bytes:
    sheets = {sheet.get("name"): sheet.attrib for sheet in workbook.iterfind("{*}sheets/{*}sheet")}
    link = {key.rpartition("}")[2]: value for key, value in sheets[name].items()}["id"]
    links = ElementTree.fromstring(read_part(archive, WORKBOOK_LINKS))
    return read_part(archive, target_of({each.get("Id"): each for each in links}[link], WORKBOOK))


def _number_formats(archive: zipfile.ZipFile) -> list[str]:
    """The number format of each cell style, without the text that it shows literally."""
    if STYLES not in archive.namelist():
        return []
    styles = ElementTree.fromstring(archive.read(STYLES))
    codes = _BUILT_IN_FORMATS | {
        custom.get("numFmtId", ""): _FORMAT_LITERAL.sub("", custom.get("formatCode", ""))
        for custom in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    return [codes.get(xf.get("numFmtId", ""), "") for xf in styles.iterfind("{*}cellXfs/{*}xf")]


def _cells_in_format(
    xml: bytes, formats: Collection[str], sign: re.Pattern[str], left: int
) -> dict[int, list[int]]:
    """By column, the rows of the cells whose number format has the sign."""
    styles = "|".join(str(style) for style, code in enumerate(formats) if sign.search(code))
    if not styles:
        return {}
    cell = rf'c (?=[^<>]*?\bs="(?:{styles})")[^<>]*?\br="([A-Z]{{1,3}})(\d{{1,7}})"'
    rows = defaultdict(list)
    for found in re.finditer(cell.encode(), xml):
        rows[found[1]].append(int(found[2]) - 1)
    return {_column(letters) - left: found for letters, found in rows.items()}


def _column(letters: bytes) -> int:
    """A is 0, Z is 25 and AA is 26."""
    return sum((code - ord("A") + 1) * 26**power for power, code in enumerate(letters[::-1])) - 1
