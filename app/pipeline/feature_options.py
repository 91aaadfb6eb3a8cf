"""What a training request may say about one feature."""

from typing import Annotated, Literal

from pydantic import Field

from app.core.values import Input

Direction = Literal["increasing", "decreasing"]
Policy = Literal["impute", "refuse", "worst"]
_Name = Annotated[str, Field(min_length=1, max_length=200)]


class FeatureOptions(Input):
    """How one feature's unusual values are treated, and how reasons name it."""

    special_values: Annotated[
        list[Annotated[float, Field(ge=-1e100, le=1e100)]], Field(max_length=20)
    ] = []
    """Numbers that are codes, such as -9 for "no record". Each gets an effect of its own."""
    missing: Policy | None = None
    """For a missing value. `worst` scores it as the value that most favours the positive class.
    Default: as `preprocess.missing` says."""
    unseen: Policy = "impute"
    """The same for a category's level that training never met."""
    label: _Name | None = None
    """The feature's name in a reason."""
    group: _Name | None = None
    """Features of one group make one reason, under this name."""
