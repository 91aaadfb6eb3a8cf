"""Which of a workbook's sheets holds the table."""

from collections.abc import Sequence

from fastexcel import ExcelReader

from app.errors import Invalid
from app.notices import Notice
from app.values import listed, quoted


def choose_sheet(workbook: ExcelReader, wanted: str | int | None) -> tuple[str, list[Notice]]:
    """The wanted sheet, or else the only one that is more than a column or a row of notes."""
    names = workbook.sheet_names
    if wanted is not None:
        return _named(names, wanted), []
    if len(names) == 1:
        return names[0], []
    sizes = {name: _shorter_side(workbook, name) for name in names}
    filled = [name for name in names if sizes[name]]
    tables = [name for name in filled if sizes[name] > 1] or filled
    if not tables:
        raise Invalid("empty_file", "The workbook is empty. Export it again.")
    if len(tables) > 1:
        detail = f"The workbook has several sheets: {listed(tables)}. Choose one with `sheet`."
        raise Invalid("ambiguous_sheet", detail)
    message = f"Of the sheets {listed(filled)}, {quoted(tables[0])} was read. `sheet` chooses."
    return tables[0], [Notice(code="skipped_sheets", message=message)] if len(filled) > 1 else []


def _named(names: Sequence[str], wanted: str | int) -> str:
    by_position = {str(position): name for position, name in enumerate(names, 1)}
    if found := str(wanted) if wanted in names else by_position.get(str(wanted)):
        return found
    detail = f"`sheet` is {quoted(wanted)}, but the workbook's sheets are {listed(names)}."
    raise Invalid("invalid_option", detail)


def _shorter_side(workbook: ExcelReader, name: str) -> int:
    """The lesser of a sheet's width and height in cells, or 0 if it is hidden."""
    sheet = workbook.load_sheet(name, header_row=None, dtypes="string")
    return min(sheet.width, sheet.height) if sheet.visible == "visible" else 0
