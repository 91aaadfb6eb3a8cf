"""The interface that every classifier implements, and the settings that several share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Protocol, Self, runtime_checkable

import numpy as np
from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator

from app.classifiers.design import Design, Encoding
from app.classifiers.moments import Scatter
from app.classifiers.predictions import Predictions
from app.classifiers.sample import ParamPath, Sample
from app.compute.arrays import Floats, Ints, Matrix, dense
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import ColumnType, Input, Label, Value, as_text, listed, quoted

ByClass = dict[str, Annotated[float, Field(ge=1e-12, le=1e12)]]


class Params(Input):
    """The hyperparameters of one method."""

    def check(self, classes: Sequence[Label]) -> None:
        """Raise `Invalid` if the settings are incompatible with these classes."""

    def class_factors(self, classes: Sequence[Label], totals: Floats) -> Floats | None:
        """Return the factor by which the fit inflates each class's odds, or None if it does not.

        `totals` is each class's weight in the training rows.
        """
        return None

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these settings changed, without validation."""
        return self.model_copy(update=changes)


@dataclass(frozen=True)
class AutoCandidate:
    """A configuration of a method that `auto` tries."""

    complexity: float
    """When two configurations score within noise of each other, the less complex one wins."""
    params: Mapping[str, Any] | None = None
    expand: Mapping[str, float] | None = None
    suits_wide: bool = True
    """Whether to try this configuration when there are more features than rows."""
    suits_tall: bool = True
    """Whether to try it otherwise."""
    top: int | None = None
    """How many features to select."""
    interpretable: bool = True
    """Whether its scores are a sum of a few curves and surfaces that can each be read."""
    cost: float = 0
    """The work of an iterative fit for each value of the data, where a ridge fit takes 1."""


@dataclass(frozen=True)
class Classifier(ABC):
    """A fitted classifier: its settings, with every `auto` resolved, and its arrays."""

    name: ClassVar[str]
    summary: ClassVar[str]
    Params: ClassVar[type[Params]]
    Parameters: ClassVar[type[Value]]
    probabilistic: ClassVar[bool] = False
    passes: ClassVar[int] = 1
    """The approximate number of passes over the data that a fit makes."""
    scatter: ClassVar[Scatter | None] = None
    """The class moments that a fit always needs. An earlier pass may then gather them."""
    keeps_rows: ClassVar[bool] = False
    unweighted_because: ClassVar[str | None] = None
    """Why row weights have no meaning for the method, if they have none."""
    metric: ClassVar[Literal["accuracy", "log_loss"]] = "accuracy"
    """The default metric for tuning the method's settings."""
    auto_candidates: ClassVar[Sequence[AutoCandidate]] = ()

    params: Any

    @classmethod
    def encoding(cls, params: Any, types: set[ColumnType]) -> Encoding:
        """Return the encoding that the method needs. It must not change when `auto` resolves."""
        return Encoding()

    @classmethod
    def can_be_monotone(cls, params: Any) -> bool:
        """Whether a fit keeps the `constraints` of its sample."""
        return False

    @classmethod
    def memory(cls, params: Any, rows: int, terms: int, classes: int) -> int:
        """Estimate the bytes that a fit needs, in addition to one partition of data."""
        return 8 * 8 * classes * terms

    @classmethod
    @abstractmethod
    def fit(cls, sample: Sample, params: Any) -> tuple[Self, list[Notice]]:
        """Return the fitted classifier and its warnings. Raise `Invalid` if it cannot be fitted."""

    @classmethod
    def path(cls, sample: Sample, params: Any) -> ParamPath | None:
        """Return the path along which `fit` will tune a setting, if that is known beforehand.

        A search then takes its scores from the path, and needs no other fit.
        """
        return None

    @abstractmethod
    def predict(self, x: Matrix) -> Predictions:
        """Predict the class of each row of `x`, which is rows by encoded terms."""

    @abstractmethod
    def parameters(self, design: Design) -> Value:
        """Return the fitted parameters in the original units of the features."""

    def check(self) -> None:  # noqa: B027
        """Raise ValueError if imported arrays have valid shapes but would fail in prediction."""

    def final_warnings(self) -> list[Notice]:
        """Return warnings that are too costly to compute in every fold."""
        return []

    @property
    def values_per_row(self) -> int:
        """The working values needed to predict one row, in addition to its terms and scores."""
        return 0

    @property
    def search_work(self) -> int:
        """The number of stored values that are compared with each predicted row."""
        return 0


@runtime_checkable
class SupportsContributions(Protocol):
    def contributions(self, x: Matrix, chosen: Ints, rival: Ints) -> tuple[Floats, Floats]:
        """Decompose the score of `chosen` minus the score of `rival`.

        Returns a base value for each row and a contribution for each of its terms, which sum to
        that difference.
        """


@runtime_checkable
class SupportsProjection(Protocol):
    def project(self, x: Matrix) -> Floats:
        """Return the coordinates of each row on the discriminant axes."""


@dataclass(frozen=True)
class Linear(Classifier):
    """A method whose scores are x @ weights + intercepts."""

    weights: Annotated[Floats, "terms", "classes"]
    intercepts: Annotated[Floats, "classes"]

    def predict(self, x: Matrix) -> Predictions:
        return self.classify(x @ self.weights + self.intercepts)

    def classify(self, scores: Floats) -> Predictions:
        return (
            Predictions.of_log_odds(scores) if self.probabilistic else Predictions.of_scores(scores)
        )

    def contributions(self, x: Matrix, chosen: Ints, rival: Ints) -> tuple[Floats, Floats]:
        base = self.intercepts[chosen] - self.intercepts[rival]
        return base, dense(x) * (self.weights.T[chosen] - self.weights.T[rival])


def check_class_names(loc: Sequence[str], named: Collection[str], classes: Sequence[Label]) -> None:
    """Refuse the setting at `loc` if it names a class that the data does not have."""
    if unknown := sorted(set(named) - set(map(as_text, classes))):
        detail = f"`{loc[-1]}` names {listed(unknown)}, but the classes are {listed(classes)}."
        raise Invalid.at(loc, "unknown_class", detail)


def validate_by_class(
    given: Any, validate: ValidatorFunctionWrapHandler, words: str, noun: str
) -> Any:
    """Validate a setting that is one of some `words` or a `ByClass`, and name the real fault.

    Pydantic would report only that the value is none of the words.
    """
    try:
        return validate(given)
    except ValidationError as error:
        if isinstance(given, dict):
            label = error.errors()[-1]["loc"][-1]
            fault = f"the {noun} of {quoted(label)} is {quoted(given.get(label))}"
            raise ValueError(f"{fault}, and must be a number from 1e-12 to 1e12") from None
        raise ValueError(
            f"give {words}, or an object that names each class with its {noun}, such as "
            f'{{"no": 0.7, "yes": 0.3}}; not {quoted(given)}'
        ) from None


class PriorParams(Params):
    priors: Literal["empirical", "uniform"] | ByClass = "empirical"
    """Each class's share of the training rows, equal shares, or a share for every class."""

    @field_validator("priors", mode="wrap")
    @classmethod
    def _names_its_forms(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        return validate_by_class(given, validate, "`empirical`, `uniform`", "share")

    def check(self, classes: Sequence[Label]) -> None:
        if not isinstance(self.priors, dict):
            return
        check_class_names(["params", "priors"], self.priors, classes)
        if absent := [label for label in classes if as_text(label) not in self.priors]:
            detail = f"`priors` needs a share for every class, and has none for {listed(absent)}."
            raise Invalid.at(["params", "priors"], "invalid_params", detail)

    def class_factors(self, classes: Sequence[Label], totals: Floats) -> Floats | None:
        """Shares that are given state how common the classes are, so they inflate nothing."""
        return 1 / totals if self.priors == "uniform" else None

    def shares(self, sample: Sample) -> tuple[Floats, list[Notice]]:
        """Return the priors, normalised to sum to 1, and a warning if they had to be rescaled."""
        if not isinstance(self.priors, dict):
            sizes = sample.totals if self.priors == "empirical" else np.ones(sample.n_classes)
            return sizes / sizes.sum(), []
        given = np.array([self.priors[as_text(label)] for label in sample.design.classes])
        message = f"The priors add up to {given.sum():g}, so they were rescaled to sum to 1."
        rescaled = [Notice(code="priors_rescaled", message=message)]
        return given / given.sum(), [] if np.isclose(given.sum(), 1) else rescaled
