"""How pages name and write the options with which a file is read."""

import json
from collections.abc import Mapping

from app.console.formatting import setting
from app.pipeline.cells import USUAL_MISSING

READ_OPTIONS = {
    "delimiter": ("Delimiter", ";"),
    "decimal": ("Decimal mark", ","),
    "date_format": ("Date format", "%d/%m/%Y"),
    "missing_values": ("Cells with no value", "NA, -999"),
    "sheet": ("Sheet", "Sales"),
    "header_row": ("Header line", "3"),
    "encoding": ("Encoding", "cp1252"),
    "quote": ("Quote mark", "none"),
    "types": ("Types", None),
}
"""Each one's label and example. Types are chosen in the list of columns, and have no text box."""


def read_options(options: Mapping[str, object]) -> list[str]:
    return [f"{READ_OPTIONS[name][0]}: {_in_brief(value)}" for name, value in options.items()]


def _in_brief(value: object) -> str:
    """A list of missing cells is told by how it differs from the usual one, if that is shorter."""
    if not isinstance(value, list):
        return as_typed(value) if isinstance(value, str) else setting(value)
    added = [cell for cell in value if cell not in USUAL_MISSING]
    dropped = [cell for cell in USUAL_MISSING if cell not in value]
    if len(dropped) > 1:
        return setting(value)
    changes = [
        f"{word} {setting(cells)}"
        for word, cells in [("and", added), ("but not", dropped)]
        if cells
    ]
    return " ".join(["the usual", *changes])


def as_typed(value: object) -> str:
    """The text that gives this value in an upload form."""
    if isinstance(value, list):
        plain = value and all(
            cell and cell == cell.strip(" [{") and "," not in cell for cell in value
        )
        return ", ".join(value) if plain else json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value).replace("\t", r"\t")
