"""How pages name and write the options with which a file is read."""

from collections.abc import Mapping

from app.console.formatting import setting
from app.console.wording import LABELS
from app.pipeline.cells import USUAL_MISSING

READ_EXAMPLES = {
    "delimiter": ";",
    "decimal": ",",
    "date_format": "%d/%m/%Y",
    "sheet": "Sales",
    "header_row": "3",
    "encoding": "cp1252",
    "quote": "none",
}
"""Of the options that have one plain text box."""


def read_options(options: Mapping[str, object]) -> list[str]:
    return [f"{LABELS[name]}: {_in_brief(value)}" for name, value in options.items()]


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
    """The text that gives this value in a form's box."""
    if isinstance(value, list):
        return ", ".join(f'"{item}"' if "," in item else item for item in value)
    return "" if value is None else str(value).replace("\t", r"\t")
