"""What a version keeps of its training, for `like` and for comparisons.

Servers load it with the artifact, so this module must not import PyArrow.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray

from app.compute.arrays import Arrays, Flags, Floats, Ints, from_arrays, to_arrays
from app.evaluation.fingerprints import Fingerprints, TrainingRows

PREFIX = "training"


@dataclass(frozen=True)
class HeldOutScores:
    """A bounded sample of each fold's `HeldOut`, as arrays. What it lacks is an empty array."""

    folds: Annotated[Ints, "rows"]
    scores: Annotated[Floats, "rows", "classes"]
    probabilities: Annotated[Floats, "probabilities", "classes"]
    choices: Annotated[Ints, "rows"]
    y: Annotated[Ints, "rows"]
    known: Annotated[Flags, "rows"]
    weights: Annotated[Floats, "weights"]
    groups: Annotated[Ints, "groups"]
    segments: Annotated[Ints, "rows", "segment_columns"]
    amounts: Annotated[Floats, "amount_columns", "amount_rows"]
    """The rows' values in each of the schema's `amounts`."""

    def check(self) -> None:
        labels, classes = np.append(self.y, self.choices), np.arange(self.scores.shape[1])
        lengths = {
            len(each) for each in (self.probabilities, self.weights, self.groups, *self.amounts)
        }
        if not (
            np.isin(labels, classes).all()
            and lengths <= {0, len(self.y)}
            and (self.weights > 0).all()
            and (np.abs(self.probabilities - 0.5) <= 0.5 + 1e-9).all()
        ):
            raise ValueError("its held-out scores do not fit together")


@dataclass(frozen=True)
class TrainingRecord:
    fitted_on: TrainingRows
    held_out: HeldOutScores

    def arrays(self) -> dict[str, NDArray[Any]]:
        return to_arrays(self, PREFIX)

    @classmethod
    def restore(cls, arrays: Arrays, n_classes: int) -> Self | None:
        """None if the arrays hold no record. Raises ValueError if they hold a faulty one."""
        if not any(name.startswith(f"{PREFIX}.") for name in arrays):
            return None

        def part(kind: type[Any], name: str, **rest: Any) -> Any:
            return from_arrays(kind, arrays, f"{PREFIX}.{name}", {"classes": n_classes}, **rest)

        sets = {
            name: part(Fingerprints, f"fitted_on.{name}") for name in ("rows", "groups", "runs")
        }
        timeless = {} if f"{PREFIX}.fitted_on.newest" in arrays else {"newest": np.zeros(0)}
        fitted_on = part(TrainingRows, "fitted_on", **sets, **timeless)
        unpriced = {} if f"{PREFIX}.held_out.amounts" in arrays else {"amounts": np.zeros((0, 0))}
        record = cls(fitted_on, part(HeldOutScores, "held_out", **unpriced))
        for each in *sets.values(), record.held_out:
            each.check()
        return record
