"""The contract that every classifier keeps."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Protocol, Self, runtime_checkable

from app.classifiers.arrays import Floats, Ints, Matrix, dense
from app.classifiers.design import Design, Encoding
from app.classifiers.sample import Sample
from app.classifiers.verdict import Verdict
from app.notices import Notice
from app.values import ColumnType, Input, Label, Value


class Params(Input):
    """A method's own settings."""

    def check(self, classes: Sequence[Label]) -> None:
        """Refuse settings that do not fit these classes."""

    @property
    def reweighs(self) -> bool:
        """Whether the classes count otherwise than by their rows."""
        return False

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


@dataclass(frozen=True)
class Trial:
    """One entry that a method makes in `auto`'s contest."""

    complexity: float
    """Of two trials that are within noise, the one with less wins."""
    params: Mapping[str, Any] | None = None
    expand: Mapping[str, int] | None = None
    suits_wide: bool = True
    """Whether it is worth trying with more features than rows."""


@dataclass(frozen=True)
class Classifier(ABC):
    """A fitted method: its settings, with every `auto` resolved, and its arrays."""

    name: ClassVar[str]
    summary: ClassVar[str]
    Params: ClassVar[type[Params]]
    Parameters: ClassVar[type[Value]]
    probabilistic: ClassVar[bool] = False
    passes: ClassVar[int] = 1
    """About how many times a fit reads the rows."""
    keeps_rows: ClassVar[bool] = False
    metric: ClassVar[Literal["accuracy", "log_loss"]] = "accuracy"
    """What its settings are chosen by, unless the user says."""
    trials: ClassVar[Sequence[Trial]] = ()

    params: Any

    @classmethod
    def encoding(cls, params: Any, types: set[ColumnType]) -> Encoding:
        """The form wanted of features of these types. Resolving `params` must not change it."""
        return Encoding()

    @classmethod
    def memory(cls, params: Any, rows: int, terms: int, classes: int) -> int:
        """About how many bytes a fit needs, beside one partition."""
        return 8 * 8 * classes * terms

    @classmethod
    @abstractmethod
    def fit(cls, sample: Sample, params: Any) -> tuple[Self, list[Notice]]:
        """Raises `Invalid` for data on which the method cannot give a usable model."""

    @abstractmethod
    def judge(self, x: Matrix) -> Verdict: ...

    @abstractmethod
    def parameters(self, design: Design) -> Value:
        """What was fitted, in the features' own units."""

    def check(self) -> None:  # noqa: B027
        """Raise ValueError if well-shaped arrays from outside would still fail in `judge`."""

    def review(self) -> list[Notice]:
        """Warnings that are too costly to work out in every fold."""
        return []

    @property
    def values_per_row(self) -> int:
        """Working memory for judging one row, beside its terms and scores."""
        return 0

    @property
    def search_work(self) -> int:
        """The stored values that one row is compared with."""
        return 0


@runtime_checkable
class Explains(Protocol):
    def contributions(self, x: Matrix, chosen: Ints, rival: Ints) -> tuple[Floats, Floats]:
        """A base for each row, and a part for each of its terms, that add up to the chosen
        class's score less the rival's."""


@runtime_checkable
class Projects(Protocol):
    def project(self, x: Matrix) -> Floats:
        """Coordinates on the discriminant axes."""


@dataclass(frozen=True)
class Linear(Classifier):
    """A method whose scores are x @ weights + intercepts."""

    weights: Annotated[Floats, "terms", "classes"]
    intercepts: Annotated[Floats, "classes"]

    def judge(self, x: Matrix) -> Verdict:
        scores = x @ self.weights + self.intercepts
        return Verdict.of_log_odds(scores) if self.probabilistic else Verdict.of_scores(scores)

    def contributions(self, x: Matrix, chosen: Ints, rival: Ints) -> tuple[Floats, Floats]:
        slopes = self.weights.T[chosen] - self.weights.T[rival]
        return self.intercepts[chosen] - self.intercepts[rival], dense(x) * slopes
