"""Preprocessing settings."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from app.classifiers.design import Scale
from app.core.values import Input

DEFAULT_RAMPS = 12

_RangeBound = Annotated[float, Field(ge=-1e6, le=1e6)]


class Expand(Input):
    """Derive more terms from the features, for non-linear boundaries.

    Give `polynomial`, or `splines`, or `bins`, or any of `ramps`, `pairs`, `kernel` and `rules`.
    """

    polynomial: Annotated[int, Field(ge=1, le=5)] | None = None
    """All powers and products up to this degree."""
    splines: Annotated[int, Field(ge=3, le=20)] | None = None
    """A natural cubic spline with this many knots, at quantiles."""
    bins: Annotated[int, Field(ge=2, le=30)] | None = None
    """Up to this many steps for each feature, at round cut points, as in a credit scorecard."""
    ramps: Annotated[int, Field(ge=1, le=50)] | None = None
    """Up to this many linear pieces for each number. Default with those below: 12."""
    pairs: Annotated[int, Field(ge=1, le=100)] | None = None
    """Interactions of this many pairs of features, chosen from the data."""
    kernel: Annotated[int, Field(ge=1, le=2_000)] | None = None
    """A Gaussian kernel on this many training rows, which the model then holds."""
    gamma: Annotated[float, Field(ge=0.01, le=100)] | None = None
    """The kernel's γ, where its inputs have a total variance of 1. Default: 1."""
    rules: Annotated[int, Field(ge=1, le=2_000)] | None = None
    """Up to this many small trees of conditions, found by boosting. For `logistic`."""

    @model_validator(mode="before")
    @classmethod
    def _add_ramps(cls, given: Any) -> Any:
        if isinstance(given, dict) and any(map(given.get, ("pairs", "kernel", "rules"))):
            return given | {"ramps": DEFAULT_RAMPS} if given.get("ramps") is None else given
        return given

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        if [self.polynomial, self.splines, self.bins, self.ramps].count(None) != 3:
            raise ValueError(
                "give either `polynomial`, or `splines`, or `bins`, or any of `ramps`, `pairs`, "
                "`kernel` and `rules`"
            )
        if self.gamma is not None and self.kernel is None:
            raise ValueError("`gamma` needs a `kernel`")
        return self

    @property
    def pieces(self) -> int | None:
        """How many ramps or bins each number may have."""
        return self.ramps or self.bins


class Select(Input):
    """Keep the features that are most associated with the label, each tested alone."""

    top: int = Field(ge=1)
    """How many to keep, besides texts and vectors. They are chosen again inside each fold."""


class Preprocess(Input):
    """Fitted on the training rows, and stored with the model."""

    scale: Literal["auto", Scale] = "auto"
    """`auto` is `zscore` for the methods whose predictions depend on the features' units."""
    range: Annotated[list[_RangeBound], Field(min_length=2, max_length=2)] | None = None
    """The output range of `minmax`. Default: [0, 1]."""
    missing: Literal["impute", "refuse"] = "impute"
    """`impute` uses the mean for a number, and a separate level for a category."""
    expand: Expand | None = None
    select: Select | None = None

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.range is not None and self.scale != "minmax":
            raise ValueError("`range` needs the scale `minmax`")
        if self.range is not None and self.range[1] - self.range[0] < 1e-6:
            raise ValueError("`range` must run from a lower number to a higher one")
        return self
