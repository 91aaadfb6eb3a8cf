"""The rates of a protected column's groups, and each group's ratio to the best treated one.

The negative class is the favourable one. A group's ratio is the least of its ratios to every
group, itself included, so its interval is the least of those ratios' intervals. Each of these comes
from the two rates' Wilson intervals, by the method of variance estimates recovery (MOVER) of Donner
and Zou. The upper end allows for the number of pairs, by Bonferroni's rule.

Servers compute these for the monitor, so this module must not import PyArrow.
"""

from collections.abc import Iterator, Mapping, Sequence
from math import comb, inf, sqrt
from statistics import NormalDist
from typing import NamedTuple, Self

from app.compute.arrays import Floats
from app.evaluation.intervals import Uncertainty
from app.evaluation.schemas import GroupFairness, Interval
from app.pipeline.protected import ProtectedColumn

TAIL = 0.025
Z = NormalDist().inv_cdf(1 - TAIL)


class Rate(NamedTuple):
    value: float
    uncertainty: Uncertainty

    @classmethod
    def of(cls, part: float, whole: float, known: Uncertainty | None = None) -> Self | None:
        """Unless its uncertainty is `known`, the whole is a count of independent rows."""
        return cls(float(part / whole), known or Uncertainty(0, whole, Z)) if whole else None

    def interval(self, widening: float = 1) -> Interval:
        quantile = self.uncertainty.quantile * widening
        return self.uncertainty._replace(quantile=quantile).around_share(self.value)

    def complement(self) -> Self:
        return self._replace(value=1 - self.value)


class GroupRates(NamedTuple):
    rows: int
    base_rate: float | None
    selection_rate: Rate
    false_positive_rate: Rate | None
    false_negative_rate: Rate | None

    @classmethod
    def of(
        cls, rows: int, predicted: Floats, confusion: Floats, known: Mapping[str, Uncertainty]
    ) -> Self:
        """The arrays have the negative class first. `confusion` is of the rows with a label."""
        selection = Rate.of(predicted[1], predicted.sum(), known.get("selection_rate"))
        assert selection is not None
        return cls(
            rows,
            float(confusion[1].sum() / confusion.sum()) if confusion.any() else None,
            selection,
            Rate.of(confusion[0, 1], confusion[0].sum(), known.get("false_positive_rate")),
            Rate.of(confusion[1, 0], confusion[1].sum(), known.get("false_negative_rate")),
        )


def compare_groups(
    column: ProtectedColumn, rates: Mapping[str | None, GroupRates]
) -> Iterator[GroupFairness]:
    """The rows without a value are listed last. They are no group, so none is measured by them."""
    favoured = {group: each.selection_rate.complement() for group, each in rates.items()}
    for group in [*column.groups, None]:
        if (own := rates.get(group)) is None:
            continue
        defined = {name: x for name, x in own._asdict().items() if isinstance(x, Rate)}
        intervals = {name: rate.interval() for name, rate in defined.items()}
        others = [rate for name, rate in favoured.items() if name not in (None, group)]
        ratio, rivals = None, others if group is None else [*others, favoured[group]]
        if best := max((rate.value for rate in rivals), default=0):
            ratio = favoured[group].value / best
            cap = inf if group is None else 1
            intervals["favourable_ratio"] = _least_ratio(favoured[group], others, cap)
        yield GroupFairness(
            column=column.name,
            value=group,
            rows=own.rows,
            base_rate=own.base_rate,
            **{name: rate.value for name, rate in defined.items()},
            favourable_ratio=ratio,
            intervals=intervals,
            proxies=column.proxies.get(group or "", []),
        )


def _least_ratio(rate: Rate, others: Sequence[Rate], cap: float) -> Interval:
    widening = NormalDist().inv_cdf(1 - TAIL / max(1, comb(len(others) + 1, 2))) / Z
    lows = [_lower_limit(rate, other, 1) for other in others]
    inverses = [_lower_limit(other, rate, widening) for other in others]
    return Interval(low=min([cap, *lows]), high=min([cap, *(1 / x for x in inverses if x)]))


def _lower_limit(above: Rate, below: Rate, widening: float) -> float:
    """Of their ratio. It is the lesser root of a quadratic, in a form that also holds at 0."""
    low, high = above.interval(widening).low, below.interval(widening).high
    product, constant = above.value * below.value, low * (2 * above.value - low)
    discriminant = product**2 - constant * high * (2 * below.value - high)
    return constant / (product + sqrt(max(0, discriminant))) if constant > 0 else 0
