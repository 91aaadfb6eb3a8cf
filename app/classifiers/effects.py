"""What `parameters` says about a linear method on `ramps` and the terms that build on them.

A class's score is its `base`, plus each feature's shape, each pair's surface, and what
the kernel and the rules add.
"""

from typing import Literal

from app.compute.arithmetic import FittedParameters, omitted_if_null
from app.core.values import Value

Points = list[float | str | None]
"""A number's knots (a date's in days since 1970) or a category's levels. Null means missing."""


class Shape(Value):
    """What one feature adds to each class's score: linear between knots, and flat beyond them."""

    feature: str
    part: Literal["hour", "weekday", "month"] | None = omitted_if_null()
    """For a date, the part of it whose `values` these are, in UTC. Its trend is another shape."""
    values: Points
    effects: list[list[float]]
    """Classes by values."""
    overall: list[list[float]]
    """`effects`, plus the mean response of the kernel and the rules: a partial dependence."""
    stepped: bool | None = omitted_if_null()
    """True for a number under `bins`. Each effect then holds from its value up to the next."""
    special_values: list[float] | None = omitted_if_null()
    special_effects: list[list[float]] | None = omitted_if_null()
    """Classes by `special_values`."""
    size: float
    """The typical overall effect on the difference between two classes' scores."""


class Surface(Value):
    """What two features add to each class's score together, beyond their shapes."""

    features: tuple[str, str]
    values: tuple[Points, Points]
    effects: list[list[list[float]]]
    """Classes by the first feature's values by the second's."""
    size: float


class KernelSummary(Value):
    landmarks: int
    """How many training rows the model holds."""
    shares: dict[str, float]
    """Each feature's share of the kernel's squared distances."""


class RuleSummary(Value):
    trees: int
    shares: dict[str, float]
    """Each feature's share of how far the rules move a training row's scores."""


class LinearParameters(FittedParameters):
    base: list[float] | None = omitted_if_null()
    """With `ramps` or `bins`: each class's score where every other part below adds 0."""
    shapes: list[Shape] | None = omitted_if_null()
    """With `ramps` or `bins`: each number's and category's shape, the largest first."""
    pairs: list[Surface] | None = omitted_if_null()
    """With `pairs`: the largest first."""
    kernel: KernelSummary | None = omitted_if_null()
    rules: RuleSummary | None = omitted_if_null()
