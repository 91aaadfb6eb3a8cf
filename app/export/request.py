"""What to export, and in which format."""

import math
from typing import Literal

from app.compute.arithmetic import ScalarInput, Scoring, Step
from app.core.values import Value, quoted
from app.pipeline.steps import not_supported

ExportFormat = Literal["sql", "onnx", "scorecard", "points"]
SqlDialect = Literal["postgresql", "sqlite", "duckdb", "bigquery", "snowflake"]


class SqlOptions(Value):
    dialect: SqlDialect = "postgresql"
    table: str = "input"
    table_schema: str | None = None
    keep: tuple[str, ...] = ()


class PointsScale(Value):
    base_points: float
    base_odds: float
    pdo: float
    """The points that double the odds."""

    def total_at(self, log_odds: float) -> float:
        """The points of a row with these log odds of the positive class."""
        return self.base_points - self.pdo / math.log(2) * (math.log(self.base_odds) + log_odds)


USUAL_SCALE = PointsScale(base_points=600, base_odds=50, pdo=20)


class PointsLine(Value):
    feature: str
    bin: str
    low: float | None
    high: float | None
    rows: float
    positive_rate: float | None
    woe: float | None
    iv: float | None
    points: int


class ReasonSteps(Value):
    """What a query computes after the steps of its `Scoring`, to give each row's reasons."""

    inputs: list[ScalarInput]
    steps: list[Step]
    ranked: list[tuple[str, str]]
    """For each reason, the names of its phrase's index, or -1 if there is none, and of its
    contribution."""
    phrases: list[tuple[str, str]]
    """Each has the name of a feature or a group, and a text."""


class Export(Value):
    format: ExportFormat
    model: str
    version: int
    scoring: Scoring
    sql: SqlOptions = SqlOptions()
    reasons: ReasonSteps | None = None
    points: list[PointsLine] = []

    @property
    def inputs(self) -> list[ScalarInput]:
        for each in self.scoring.inputs:
            if not isinstance(each, ScalarInput):
                raise not_supported(
                    f"{quoted(each.feature)} is a {each.type} feature, and `{self.format}` takes "
                    "only numbers, dates and categories. Train without it, or export the zip."
                )
        return [each for each in self.scoring.inputs if isinstance(each, ScalarInput)]

    @property
    def disclosure(self) -> str | None:
        rows = self.scoring.training_rows
        return f"This file holds {rows:,} training rows, as kernel landmarks." if rows else None

    @property
    def notes(self) -> list[str]:
        """The sentences at the head of the file. A model's name is safe in any comment."""
        title = f"Version {self.version} of the classifyd model {self.model}."
        return [title, self.disclosure] if self.disclosure else [title]
