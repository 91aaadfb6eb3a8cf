"""Per-class settings: priors and class weights."""

from collections.abc import Collection, Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from app.classifiers.arrays import Floats
from app.classifiers.base import Params
from app.classifiers.sample import Sample
from app.errors import Invalid
from app.notices import Notice
from app.values import Label, as_text, listed

ByClass = dict[str, Annotated[float, Field(ge=1e-12, le=1e12)]]


def check_named(loc: Sequence[str], named: Collection[str], classes: Sequence[Label]) -> None:
    """Refuse the setting at `loc` if it names a class that the data does not have."""
    if unknown := sorted(set(named) - set(map(as_text, classes))):
        detail = f"`{loc[-1]}` names {listed(unknown)}, but the classes are {listed(classes)}."
        raise Invalid.at(loc, "unknown_class", detail)


class PriorParams(Params):
    priors: Literal["empirical", "uniform"] | ByClass = "empirical"
    """Each class's share of the training rows, equal shares, or a share for every class."""

    def check(self, classes: Sequence[Label]) -> None:
        if not isinstance(self.priors, dict):
            return
        check_named(["params", "priors"], self.priors, classes)
        if absent := [label for label in classes if as_text(label) not in self.priors]:
            detail = f"`priors` needs a share for every class, and has none for {listed(absent)}."
            raise Invalid.at(["params", "priors"], "invalid_params", detail)

    @property
    def reweighs(self) -> bool:
        return self.priors != "empirical"

    def shares(self, sample: Sample) -> tuple[Floats, list[Notice]]:
        """Return the priors, normalised to sum to 1, and a warning if they had to be rescaled."""
        if not isinstance(self.priors, dict):
            sizes = sample.counts if self.priors == "empirical" else np.ones(sample.n_classes)
            return sizes / sizes.sum(), []
        given = np.array([self.priors[as_text(label)] for label in sample.design.classes])
        message = f"The priors add up to {given.sum():g}, so they were rescaled to sum to 1."
        rescaled = [Notice(code="priors_rescaled", message=message)]
        return given / given.sum(), [] if np.isclose(given.sum(), 1) else rescaled
