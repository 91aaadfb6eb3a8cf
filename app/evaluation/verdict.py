"""The verdict on two versions, and the gate that moves an alias on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, field_validator

from app.core.notices import Notice
from app.core.values import Input, Value
from app.evaluation.definitions import METRICS
from app.tables.table import SuspectSpan

ComparedMetric = Literal[
    "log_loss",
    "brier",
    "mean_cost",
    "accuracy",
    "balanced_accuracy",
    "macro_f1",
    "roc_auc",
    "average_precision",
    "f1",
    "recall",
]
Verdict = Literal["better", "worse", "equivalent", "inconclusive"]
Margin = Annotated[float, Field(ge=0, le=1e15)]


class Difference(Value):
    """The second version's metric less the first's, on the same rows, with a 95% interval."""

    metric: ComparedMetric
    value: float
    low: float
    high: float
    rows: int
    """The labelled rows that neither version was fitted on."""
    margin: float
    """The largest loss that does not matter."""

    @property
    def gains(self) -> tuple[float, float]:
        """The interval, turned so that a positive number favours the second version."""
        return (-self.high, -self.low) if METRICS[self.metric].is_loss else (self.low, self.high)

    @property
    def not_worse(self) -> bool:
        return self.gains[0] >= -self.margin

    @property
    def verdict(self) -> Verdict:
        least, most = self.gains
        if least > 0:
            return "better"
        if self.not_worse and most <= self.margin:
            return "equivalent"
        return "worse" if most < 0 else "inconclusive"


@dataclass(frozen=True)
class ComparisonResult:
    verdict: Verdict | None
    difference: Difference | None
    reason: str
    """The evidence, or why there is none, in whole sentences."""
    warnings: Sequence[Notice] = ()
    not_worse: bool = False
    """Whether a loss greater than the margin is ruled out, on rows that are known to be new."""
    checks: Sequence[Notice] = ()
    """What the data check found."""
    is_suspect: bool = False
    """Whether those findings decided the verdict, since nobody accepted the data."""
    suspect_datasets: list[str] | None = None
    suspect_log: Sequence[SuspectSpan] = ()
    decision_difference: Difference | None = None
    decides_worse: bool = False
    """Whether `decision_difference` stops the second version."""

    @classmethod
    def of(cls, difference: Difference, warnings: Sequence[Notice]) -> Self:
        reason = describe(difference)
        return cls(difference.verdict, difference, reason, warnings, difference.not_worse)

    @classmethod
    def inconclusive(cls, reason: str, warnings: Sequence[Notice] = ()) -> Self:
        notice = Notice(code="no_verdict", message=reason)
        return cls("inconclusive", None, reason, [*warnings, notice])

    @classmethod
    def suspect(cls, checks: Sequence[Notice]) -> Self:
        reason = f"{checks[0].message} If the world did change, send it again with `accept_data`."
        return cls("inconclusive", None, reason, checks=checks, is_suspect=True)

    def with_decisions(self, decisions: Difference, *, needs_proof: bool) -> Self:
        """A rule that someone replaced `needs_proof` of being no worse.

        A tuned threshold moves a little in every fit, and one month seldom rules out a small loss.
        So it fails only on evidence, though without proof the versions are not `equivalent`.
        """
        is_worse = decisions.verdict == "worse"
        fails = not decisions.not_worse if needs_proof else is_worse
        verdict = self.verdict
        if is_worse:
            verdict = "worse"
        elif (fails and verdict == "better") or (
            verdict == "equivalent" and not decisions.not_worse
        ):
            verdict = "inconclusive"
        return replace(
            self,
            verdict=verdict,
            reason=f"{self.reason} By the older version's rule: {describe(decisions)}"
            if fails
            else self.reason,
            decision_difference=decisions,
            decides_worse=fails,
        )


class Gate(Input):
    """Move an alias to the new version, but only if it proves itself against the alias's own."""

    model_config = ConfigDict(serialize_by_alias=True)

    alias: str = Field(default="production", pattern=r"^[a-z0-9][a-z0-9_-]{0,62}$")
    condition: Literal["better", "not_worse"] = Field(default="better", alias="if")
    """`not_worse`: the interval rules out a loss greater than the margin."""
    metric: ComparedMetric | None = None
    """Default: mean cost under `costs`; else log loss, or accuracy without probabilities."""
    margin: Margin | None = None
    """In the metric's units. Default: 2% of the older version's loss or error."""
    accept_data: bool = False
    """Go on although the new data is suspect, because the world did change."""

    @field_validator("alias")
    @classmethod
    def _is_no_version(cls, alias: str) -> str:
        if alias.isdecimal() or alias == "latest":
            raise ValueError("an alias is neither a number nor `latest`")
        return alias


class Promotion(Value):
    """What a gate decided."""

    alias: str
    moved: bool
    awaits_approval: bool = False
    """The version passed, and a second approver must move the alias."""
    verdict: Verdict | None
    """Null for a model's first version, and for a comparison without labels."""
    reason: str
    compared_with: int | None
    """The version that had to be beaten."""
    difference: Difference | None
    breaks: list[Notice]
    checks: list[Notice] = []
    """What is suspect about the new data. Unless it was accepted, this stops the gate."""
    suspect_datasets: list[str] | None = None
    """The ids of the datasets that `append` leaves out from now on. Null if none was checked."""
    suspect_log: list[SuspectSpan] = []
    """The spans of the log that it leaves out, until their rows or outcomes change."""
    decision_difference: Difference | None = None
    """By what the older version's decision rule aims at. Null if the rules are the same."""


def describe(difference: Difference) -> str:
    """The difference and its interval, as a sentence."""
    value, low, high = map(_signed, (difference.value, difference.low, difference.high))
    return (
        f"On {difference.rows:,} rows, {METRICS[difference.metric].title} changes by "
        f"{value} (95% interval {low} to {high})."
    )


def _signed(number: float) -> str:
    """Three digits, without an exponent."""
    return np.format_float_positional(number, 3, fractional=False, trim="-", sign=True)
