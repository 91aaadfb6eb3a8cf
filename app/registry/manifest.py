"""The table of contents of an artifact."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from app.errors import Invalid
from app.registry.upgrade import upgrade_format_1
from app.training.report import Report
from app.values import Value

FORMAT_VERSION = 2


class UnsupportedFormat(Invalid):
    """A later release wrote the file."""


class Format(BaseModel):
    """The two fields that every format, past or future, has."""

    format: Literal["classifyd"]
    format_version: int = Field(ge=1, strict=True)


class Entry(Value):
    size: NonNegativeInt
    sha256: str = Field(pattern="^[0-9a-f]{64}$")


class Manifest(Format, Value):
    arrays: dict[Annotated[str, Field(max_length=200)], Entry]
    pipeline: dict[str, Any]
    report: Report

    @classmethod
    def parse(cls, text: bytes) -> Self:
        try:
            found = Format.model_validate_json(text).format_version
            if found > FORMAT_VERSION:
                raise UnsupportedFormat(
                    "unsupported_format",
                    f"The file is in format version {found}, and this release reads up to "
                    f"version {FORMAT_VERSION}. Upgrade classifyd.",
                )
            manifest = cls.model_validate_json(text)
        except ValidationError as error:
            raise Invalid.from_validation(error, text, within=["manifest"]) from error
        if found == 1:
            pipeline, report = upgrade_format_1(manifest.pipeline, manifest.report)
            return manifest.model_copy(update={"pipeline": pipeline, "report": report})
        return manifest
