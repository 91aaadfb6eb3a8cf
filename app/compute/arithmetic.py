"""A fitted pipeline as arithmetic on named values, which `parameters` shows and exports print.

The inputs turn a row's cells into numbers. Each step then computes its `results` from earlier
values. A value may be missing, and arithmetic on a missing value gives a missing one.
"""

from typing import Any, Literal

from pydantic import Field

from app.core.values import Label, Value

LEAST_EXPONENT = -600.0
"""Below this, `exp` is 0. PostgreSQL raises an error if `exp`, or a later product, underflows."""

Operation = Literal[
    "add",
    "subtract",
    "multiply",
    "divide",
    "square",
    "exp",
    "floor",
    "standardise",
    "coalesce",
    "if_less",
    "if_equal",
]


def omitted_if_null() -> Any:
    return Field(default=None, exclude_if=lambda value: value is None)


class NumberInput(Value):
    """A number, or a date in days since 1970 in UTC."""

    name: str
    feature: str
    type: Literal["numeric", "date"]
    markers: list[float]
    """The values that count as missing."""
    if_missing: float | None
    """The imputed value. Null leaves the value missing."""
    negligible: float
    """A value of a smaller magnitude than this scores as 0 does."""
    words: dict[str, int]
    """For a flag of 0 and 1, the number that each lower-case word for true or false stands for."""


class CategoryInput(Value):
    """A category as a code: the index of its level, or two more codes for missing and unseen.

    A text is looked up in `levels`. Once trimmed, it is looked up in `levels`, `spellings`, the
    missing values, and then in `numbers` or `lower_case`.
    """

    name: str
    feature: str
    type: Literal["categorical"]
    levels: dict[str, int]
    """Each level's code. Pooled levels share one."""
    spellings: dict[str, int]
    """The usual other ways to write the levels, such as 2.0 for 2, and Yes or true for yes."""
    numbers: list[tuple[float, int | None]]
    """For a cell that is a number, each value with its code. A missing marker has `if_missing`."""
    lower_case: dict[str, int]
    """For any other cell, by its text in lower case."""
    if_missing: int | None
    if_unseen: int | None
    """Either is null where the model refuses such a cell."""

    @property
    def codes(self) -> dict[str, int]:
        return self.levels | self.spellings


class VectorInput(Value):
    """A vector, as one value for each component."""

    names: list[str]
    feature: str
    type: Literal["vector"]
    if_missing: list[float] | None


class TextInput(Value):
    """A text, as the count of each of some words."""

    names: list[str]
    feature: str
    type: Literal["text"]
    words: list[str]


ScalarInput = NumberInput | CategoryInput
ScoringInput = ScalarInput | VectorInput | TextInput


class Elementwise(Value):
    """Result i is the operation on item i of each argument. An item is a name or a constant.

    `standardise` is (a − b)·c, and `coalesce` is a, or b if a is missing. `if_less` is c if a < b
    and otherwise d, and `if_equal` likewise. `add` and `multiply` take any number of arguments.
    """

    op: Operation
    results: list[str]
    arguments: list[list[str | float]]


class Reduction(Value):
    """One result: the sum, the maximum, or the index of the first maximum."""

    op: Literal["sum", "max", "argmax"]
    results: list[str]
    of: list[str]


class WeightedSum(Value):
    """Result i is intercepts[i] + Σ_j weights[i][j]·(of[j] − centres[j])."""

    op: Literal["linear"]
    results: list[str]
    of: list[str]
    centres: list[float]
    weights: list[list[float]]
    intercepts: list[float]


class Lookup(Value):
    """Result i is table[i][code], for a whole number such as the code of a category."""

    op: Literal["lookup"]
    results: list[str]
    of: str
    table: list[list[float]]
    keys: list[int] | None = omitted_if_null()
    """If given, the code is the value's place among these, or else the table's last. They
    ascend."""


class Interpolation(Value):
    """Result i is table[i][j] at knots[j]. It is flat beyond the knots. Between them it is linear,
    or under `step` as at the lower one."""

    op: Literal["interpolate", "step"]
    results: list[str]
    of: str
    knots: list[float]
    table: list[list[float]]
    if_missing: list[float] | None


Step = Elementwise | Reduction | WeightedSum | Lookup | Interpolation


class Scoring(Value):
    """All that is needed to score a row: imputation, encoding, the method and the decision."""

    classes: list[Label]
    missing_values: list[str]
    """The texts that count as missing, unless they are a category's level."""
    inputs: list[ScoringInput]
    steps: list[Step]
    scores: list[str]
    probabilities: list[str] | None
    choice: str
    """The value that holds the index of the predicted class."""
    required: list[str]
    """A row is refused unless these values are present and finite."""
    training_rows: int
    """How many training rows the steps hold, as the landmarks of a kernel."""


class FittedParameters(Value):
    """What the `parameters` of every method have."""

    scoring: Scoring | None = omitted_if_null()
    scoring_omitted: str | None = omitted_if_null()
    """Why there is no `scoring`."""
