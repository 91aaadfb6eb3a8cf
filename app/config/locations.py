"""Where a user says that files are, and whether the operator lets them be read."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from urllib.parse import unquote

from app.config.principal import PRINCIPAL
from app.config.roles import MODEL_PATTERN
from app.core.errors import Forbidden, Invalid
from app.core.values import quoted

_FORMS = re.compile(r"(?P<file>file://)?(?=/)|s3://(?P<bucket>[a-z0-9][a-z0-9._-]*)(?=/|$)")
_ODD = re.compile(r"[\x00-\x1f\x7f]|/\.\.?(/|$)")
_PREFIX = re.compile(rf"(?:(?P<models>{MODEL_PATTERN})=)?(?P<path>.+)", re.DOTALL)
_WILDCARD = re.compile(r"[*?]|\[.+\]")

FolderColumns = Mapping[str, Mapping[str, str | None]]
"""By a file's name, the cells that its folders stand for, as `region=north/` does."""


@dataclass(frozen=True)
class Location:
    bucket: str | None
    """None for this machine's files."""
    path: PurePosixPath

    @classmethod
    def parse(cls, text: str) -> "Location":
        """Only a `file://` URL is percent-encoded. A path or an S3 key stands for itself."""
        if not (form := _FORMS.match(text)) or _ODD.search(unquote(text)):
            detail = (
                f"{quoted(text)} is no location. Give /PATH, file:///PATH or s3://BUCKET/KEY, "
                "with no `.` or `..` in it."
            )
            raise Invalid.at(["location"], "invalid_location", detail)
        path = unquote(text[form.end() :]) if form["file"] else text[form.end() :]
        return cls(form["bucket"], PurePosixPath("/", path.lstrip("/")))

    def is_within(self, prefix: "Location") -> bool:
        return self.bucket == prefix.bucket and self.path.is_relative_to(prefix.path)


@dataclass(frozen=True)
class Glob:
    """The files below `folder` whose paths start with what `pattern` matches, name by name."""

    folder: PurePosixPath
    pattern: Sequence[str] = ()

    @classmethod
    def parse(cls, path: PurePosixPath, roots: Sequence[PurePosixPath]) -> "Glob":
        """An allowed prefix is never taken as a pattern, which could match beside it."""
        parts = path.parts
        fixed = max(len(root.parts) for root in roots if path.is_relative_to(root))
        while fixed < len(parts) and not _WILDCARD.search(parts[fixed]):
            fixed += 1
        if parts[fixed:].count("**") > 1:
            raise Invalid.at(["location"], "invalid_location", "A glob may hold `**` only once.")
        return cls(PurePosixPath(*parts[:fixed]), parts[fixed:])

    def matches(self, path: PurePosixPath, *, is_folder: bool = False) -> bool:
        """A folder matches if a file below it could."""

        def match(names: Sequence[str], pattern: Sequence[str]) -> bool:
            if not (names and pattern):
                return is_folder or not pattern
            if pattern[0] == "**":
                return match(names, pattern[1:]) or match(names[1:], pattern)
            return fnmatchcase(names[0], pattern[0]) and match(names[1:], pattern[1:])

        return match(path.relative_to(self.folder).parts, self.pattern)


def parse_prefixes(setting: str) -> list[tuple[list[str], Location]]:
    """Each with the pattern of models that it is opened to, as in `churn-*=/srv/churn`, if any."""
    entries = filter(None, (_PREFIX.fullmatch(text.strip()) for text in setting.split(",")))
    try:
        return [([x["models"]] if x["models"] else [], Location.parse(x["path"])) for x in entries]
    except Invalid as error:
        raise ValueError(error.detail) from None


def usable_prefixes(setting: str) -> list[Location]:
    may_use = PRINCIPAL.get().may_use
    return [prefix for models, prefix in parse_prefixes(setting) if may_use(models)]


def require_allowed(text: str, setting: str) -> Location:
    """Checks only the text, so that a refusal does not reveal which files exist."""
    location = Location.parse(text)
    if not any(map(location.is_within, usable_prefixes(setting))):
        whose = " for this role's models" if PRINCIPAL.get().limited_roles else ""
        raise Forbidden(
            "location_forbidden",
            f"{quoted(text)} is under none of the prefixes that this service may read{whose} "
            "(CLASSIFYD_DATASET_PREFIXES). Upload the file, or have the operator list its folder.",
        )
    return location
