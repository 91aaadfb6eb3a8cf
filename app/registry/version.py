"""The API's views of a version: in full, and as a list item."""

from datetime import datetime
from typing import Self

from app.training.report import Report
from app.values import Value


class Placement(Value):
    """A version's identity and aliases in the registry."""

    model: str
    version: int
    created_at: datetime
    serving: bool
    """Whether this version answers requests that name no version."""
    aliases: list[str]


class Version(Report, Placement):
    """An immutable, trained classifier, and all that its training found."""


class Synopsis(Value):
    """The report's fields that a list shows, stored apart since a report can be megabytes."""

    algorithm: str
    rows: int
    n_features: int
    n_classes: int
    accuracy: float | None
    balanced_accuracy: float | None
    warning_count: int
    description: str | None

    @classmethod
    def of(cls, report: Report) -> Self:
        metrics = report.metrics
        return cls(
            algorithm=report.algorithm,
            rows=report.rows,
            n_features=sum(feature.used for feature in report.features),
            n_classes=len(report.classes),
            accuracy=metrics.accuracy if metrics else None,
            balanced_accuracy=metrics.balanced_accuracy if metrics else None,
            warning_count=len(report.warnings),
            description=report.description,
        )


class VersionSummary(Synopsis, Placement):
    """A version in brief."""
