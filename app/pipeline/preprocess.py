"""The settings of preprocessing."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from app.classifiers.design import Scale
from app.values import Input

_End = Annotated[float, Field(ge=-1e6, le=1e6)]


class Expand(Input):
    """More terms from the numeric features, for curved boundaries. Give one of the two."""

    polynomial: Annotated[int, Field(ge=1, le=5)] | None = None
    """All powers and products up to this degree."""
    splines: Annotated[int, Field(ge=3, le=20)] | None = None
    """A natural cubic spline with this many knots, at quantiles."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if (self.polynomial is None) == (self.splines is None):
            raise ValueError("give either `polynomial` or `splines`")
        return self


class Preprocess(Input):
    """Fitted on the training rows, and stored with the model."""

    scale: Literal["auto", Scale] = "auto"
    """`auto` is `zscore` wherever units would change the answer."""
    range: Annotated[list[_End], Field(min_length=2, max_length=2)] | None = None
    """What `minmax` maps onto. Default: [0, 1]."""
    missing: Literal["impute", "refuse"] = "impute"
    """`impute` takes the mean for a number, and a level of its own for a category."""
    expand: Expand | None = None

    @model_validator(mode="after")
    def _range_fits_the_scale(self) -> Self:
        if self.range is not None and self.scale != "minmax":
            raise ValueError("`range` needs the scale `minmax`")
        if self.range is not None and self.range[1] - self.range[0] < 1e-6:
            raise ValueError("`range` must run from a lower number to a higher one")
        return self
