"""What a user can say about a file that the file does not say for itself."""

import io
import string
from datetime import UTC, datetime
from operator import not_
from typing import Literal

from pydantic import Field, PositiveInt, field_validator

from app.core.values import ColumnType, Input, quoted
from app.pipeline.cells import USUAL_MISSING

Decimal = Literal[".", ","]
ResultFormat = Literal["csv", "parquet"]

_INTERPRETING = ("decimal", "date_format", "missing_values")


class ReadOptions(Input):
    """How to read a file. Each option is needed only where the file is ambiguous."""

    delimiter: str | None = None
    """The character between cells. Default: whichever of comma, semicolon, tab and bar fits."""
    quote: str | None = Field(default=None, examples=["none"], exclude_if=not_)
    """The character around a cell that holds a delimiter or a line break, or `none` if quotes are
    plain text. Default: a double quote, where it encloses a whole cell."""
    decimal: Decimal | None = None
    """The decimal mark. The other mark then separates thousands."""
    header_row: int | None = Field(default=None, ge=0, le=10_000)
    """The line that names the columns, from 1. With 0 there is none: they are `x1`, `x2`, ..."""
    sheet: str | PositiveInt | None = None
    """A workbook's sheet, by name or by position from 1."""
    date_format: str | None = Field(default=None, examples=["%d/%m/%Y"])
    """How dates are written, in the codes of `strptime`."""
    missing_values: list[str] = Field(default=list(USUAL_MISSING), max_length=1_000)
    """The cells that mean "no value", besides blank ones. A list replaces the default."""
    encoding: str = "utf-8"
    """The text's encoding, such as `cp1252` or `utf-16`."""
    types: dict[str, ColumnType] = Field(default_factory=dict)
    """Types by column, in place of the inferred ones."""

    def names_vector(self, written: str) -> bool:
        """Whether `types` names this column as a vector, in whatever letter case."""
        vectors = (name for name, kind in self.types.items() if kind == "vector")
        return written.strip().casefold() in (name.strip().casefold() for name in vectors)

    def interpretations(self) -> list[str]:
        """The options in force that change what a cell means."""
        changed = self.model_dump(include=set(_INTERPRETING), exclude_defaults=True)
        return [name for name in _INTERPRETING if name in changed]

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        delimiter = "\t" if given == r"\t" else given  # a tab is hard to type in a shell or a form
        if delimiter is None or (
            len(delimiter) == 1 and delimiter.isascii() and delimiter not in '"\r\n\0'
        ):
            return delimiter
        raise ValueError("A delimiter is one ASCII character, and no quote or line break.")

    @field_validator("quote")
    @classmethod
    def _punctuation_or_none(cls, quote: str | None) -> str | None:
        if quote in (None, "none", *string.punctuation):
            return quote
        raise ValueError("A quote is one ASCII punctuation mark, or the word none.")

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding).read()
        except (LookupError, ValueError):
            raise ValueError(f"{quoted(encoding)} is no encoding. Try cp1252 or utf-16.") from None
        return encoding

    @field_validator("date_format")
    @classmethod
    def _readable_format(cls, codes: str | None) -> str | None:
        if codes is not None and not _reads_its_own_year(codes):
            raise ValueError(f"{quoted(codes)} is no strptime format with a year, like %d/%m/%Y.")
        return codes


def _reads_its_own_year(codes: str) -> bool:
    moment = datetime(2001, 2, 3, tzinfo=UTC)
    try:
        return datetime.strptime(moment.strftime(codes), codes).year == moment.year
    except Exception:  # a repeated code escapes as the regex module's own error
        return False
