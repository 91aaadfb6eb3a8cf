"""The training request."""

from functools import reduce
from itertools import product
from math import prod
from operator import not_, or_
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from app.classifiers.base import Params
from app.classifiers.catalogue import CLASSIFIERS
from app.core.values import Cell, ColumnType, Input, Label
from app.evaluation.schemas import LabelRenames, Metric, SegmentColumns, VersionSelector
from app.evaluation.verdict import Gate
from app.pipeline.feature_options import Direction, FeatureOptions
from app.pipeline.postprocessing import Calibration
from app.pipeline.preprocess import Preprocess
from app.pipeline.sampling import SampledShares
from app.tables.request_data import CombinedData, Data, InlineData, external_data

MAX_SEARCH = 200
Goal = Literal["f1", "accuracy", "balanced_accuracy"]


class AutoParams(Params):
    """Settings of `auto`."""

    seconds: Annotated[float, Field(gt=0, le=86_400)] | None = None
    """A cap on the search's time. Without it, the same data always get the same search."""
    interpretable: bool = False
    """Keep to models that are a sum over single features and pairs of them."""


class _UncheckedParams(Params):
    """Under `like`, the algorithm may be known only once the version has been read."""

    model_config = ConfigDict(extra="allow")


ALGORITHMS: dict[str, tuple[str, type[Params]]] = {
    "auto": ("Tries the suitable methods on the same folds, and keeps the best.", AutoParams),
    **{name: (method.summary, method.Params) for name, method in CLASSIFIERS.items()},
}

if TYPE_CHECKING:
    Algorithm = str
    AnyParams = Params
else:
    Algorithm = Literal[*ALGORITHMS]
    AnyParams = reduce(or_, (params for _, params in ALGORITHMS.values()))


class Validation(Input):
    """How rows are held out, both for the metrics and for every choice of a setting.

    By default that is by the `time_column` if it has several times, and otherwise by the id.
    """

    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    """Default: 5, or a holdout for a very large table."""
    holdout: Annotated[float, Field(ge=0.001, le=0.9)] | None = None
    """The share of rows to test on, in place of folds."""
    seed: int = Field(default=0, ge=0, lt=1 << 32)
    group_by: str | None = None
    """A column whose rows stay together. It is no feature."""
    order_by: str | None = None
    """A column of numbers or dates: train on earlier rows, test on later. It is no feature."""
    metric: Metric | None = None
    """What a search optimises. Default: log loss; for `knn` or without probabilities, accuracy."""
    segments: SegmentColumns = []
    """Columns for each of whose values the metrics are given apart. They need not be features."""

    @model_validator(mode="after")
    def _is_one_scheme(self) -> Self:
        if self.folds is not None and self.holdout is not None:
            raise ValueError("give `folds` or `holdout`, not both")
        if self.group_by is not None and self.order_by is not None:
            raise ValueError("give `group_by` or `order_by`, not both")
        return self


class Decision(Input):
    """How a class is chosen from the probabilities. Give exactly one field."""

    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """Two classes: the positive one wins when its probability exceeds this."""
    optimize: Goal | None = None
    """Two classes: take the threshold that does best by this on held-out rows."""
    min_recall: Annotated[float, Field(gt=0, le=1)] | None = None
    """Two classes: the most precise threshold that reaches this recall on held-out rows."""
    min_precision: Annotated[float, Field(gt=0, le=1)] | None = None
    """Two classes: the threshold with the most recall that reaches this precision."""
    share: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Two classes: the lowest threshold that flags at most this share of the held-out rows."""
    costs: dict[str, dict[str, Annotated[float, Field(ge=0, le=1e15)] | str]] | None = None
    """By truth, then prediction: a number, or the name of a column that holds each row's cost. The
    least expected cost wins; an error not named costs 1."""

    @model_validator(mode="after")
    def _is_one_rule(self) -> Self:
        if sum(rule is not None for _, rule in self) != 1:
            raise ValueError(
                "give exactly one of `threshold`, `optimize`, `min_recall`, `min_precision`, "
                "`share` and `costs`"
            )
        return self

    @property
    def is_tuned(self) -> bool:
        """Whether the threshold is to be found on held-out rows."""
        return self.threshold is None and self.costs is None

    @property
    def amounts(self) -> list[str]:
        """The columns that the costs name."""
        costs = (cost for row in (self.costs or {}).values() for cost in row.values())
        return sorted({cost for cost in costs if isinstance(cost, str)})


class TrainingSpec(Input):
    """What to train, on whatever data."""

    like: VersionSelector | None = None
    """A version or alias whose request supplies every field that is not given here."""
    algorithm: Algorithm = "auto"
    params: Params = Field(default={}, validate_default=True)
    """The algorithm's own settings: see `/algorithms`."""
    target: str | None = None
    """The label column."""
    features: Annotated[list[str], Field(min_length=1, fail_fast=True)] | None = None
    """The columns to use, in this order. Default: all but the target."""
    exclude: list[str] = Field(default=[], fail_fast=True)
    """Columns to leave out."""
    protected: list[str] = Field(default=[], max_length=10)
    """Columns such as race or age. They are never features; `fairness` compares their groups."""
    types: dict[str, ColumnType] = {}
    """By column, a type in place of the inferred one."""
    weights: str | None = None
    """A column of row weights. A row of weight 3 counts as three rows. It is no feature."""
    sampling: SampledShares = {}
    """By class, the share of its rows that the table holds, such as {"0": 0.05}. Probabilities,
    metrics and decisions are then those of the whole population."""
    id_column: str | None = None
    """Who a row is about. It may recur, is never a feature, and comes back beside each score."""
    time_column: str | None = None
    """When the row was true. Its trend is no feature, unless `features` names it."""
    window_days: Annotated[float, Field(ge=0, le=1e6)] | None = None
    """Train on only the rows within this many days of the newest."""
    label_map: LabelRenames = {}
    """Renames labels before they are used, such as {">50K.": ">50K"}."""
    monotone: dict[str, Direction | Annotated[list[Cell], Field(min_length=2, max_length=200)]] = {}
    """By feature: the positive class's probability never falls as an `increasing` one rises, and
    never rises with a `decreasing` one. For a category, its levels in rising order."""
    feature_options: dict[str, FeatureOptions] = {}
    preprocess: Preprocess = Preprocess()
    validation: Validation | None = Validation()
    """Null skips validation."""
    search: dict[str, Annotated[list[Cell | dict[str, float]], Field(min_length=1)]] | None = None
    """Values of `params` to try, in every combination."""
    decision: Decision | None = None
    positive_class: Label | None = None
    """For thresholds and two-class metrics. Default: true, 1 or yes."""
    calibration: Calibration | None = None
    """Fitted on held-out rows."""
    description: Annotated[str, Field(max_length=10_000)] | None = None
    tags: (
        Annotated[dict[str, Annotated[str, Field(max_length=500)]], Field(max_length=100)]
        | Annotated[list[Annotated[str, Field(max_length=500)]], Field(max_length=100)]
    ) = {}
    """Your own notes: a list, or an object of strings."""
    append: bool = False
    """Train on the datasets that `like` names, followed by the new data."""
    promote: Gate | None = None
    """Keep the new version from serving, unless it beats the one that an alias points to."""

    @property
    def amounts(self) -> list[str]:
        return self.decision.amounts if self.decision else []

    @property
    def auxiliary_columns(self) -> set[str]:
        """The columns that are read whether or not they are features."""
        validation = self.validation or Validation()
        names = [self.weights, self.id_column, self.time_column, *self.amounts]
        names += [validation.group_by, validation.order_by, *validation.segments]
        return {name for name in names if name is not None}

    @field_validator("params", mode="plain", json_schema_input_type=AnyParams)
    @classmethod
    def _of_the_algorithm(cls, params: Any, info: ValidationInfo) -> Params:
        if "algorithm" not in info.data:  # It is invalid, so `params` cannot be checked.
            return Params()
        if info.data.get("like") is not None:
            return _UncheckedParams.model_validate(params)
        return ALGORITHMS[info.data["algorithm"]][1].model_validate(params)

    @field_serializer("params")
    def _as_given(self, params: Params) -> dict[str, Any]:
        return params.model_dump(exclude_unset=True)

    @field_validator("search")
    @classmethod
    def _names_params(cls, search: Any, info: ValidationInfo) -> Any:
        if not search or "params" not in info.data or "algorithm" not in info.data:
            return search
        if info.data.get("like") is not None:
            return search
        if info.data["algorithm"] == "auto":
            raise ValueError("`search` needs an `algorithm`; `auto` runs searches of its own")
        if (size := prod(map(len, search.values()))) > MAX_SEARCH:
            raise ValueError(f"there are {size:,} combinations, and the limit is {MAX_SEARCH}")
        combinations(info.data["params"], search)
        return search

    @field_validator("append")
    @classmethod
    def _has_a_base(cls, append: bool, info: ValidationInfo) -> bool:
        if append and lacks_like(info):
            raise ValueError("`append` needs `like`, the version whose datasets come first")
        return append


def lacks_like(info: ValidationInfo) -> bool:
    """False too if `like` was given but is invalid, which is then the one fault to report."""
    return "like" in info.data and info.data["like"] is None


class TrainingRequest(TrainingSpec):
    data: Data | None = Field(default=None, validate_default=True)
    """Without it, `like` keeps its version's fit, and takes only a new decision or notes."""
    keep_dataset: bool = Field(default=False, exclude_if=not_)
    """Store the rows of a query or a location as a dataset, for a later `append`."""

    @property
    def has_inline_labels(self) -> bool:
        return isinstance(self.data, InlineData) and self.data.labels is not None

    @property
    def reads_only_the_log(self) -> bool:
        """Its outcomes are the labels then, and need no `target`."""
        return isinstance(self.data, CombinedData) and not self.data.datasets

    @field_validator("data")
    @classmethod
    def _is_given(cls, data: Data | None, info: ValidationInfo) -> Data | None:
        if data is None and lacks_like(info):
            raise ValueError("Field required, unless `like` names a version")
        if info.data.get("append") and (data is None or isinstance(data, InlineData)):
            raise ValueError("`append` needs datasets or the log. Send a file to train/file")
        return data

    @field_validator("keep_dataset")
    @classmethod
    def _has_rows_to_keep(cls, keep: bool, info: ValidationInfo) -> bool:
        if keep and "data" in info.data and not external_data(info.data["data"]):
            raise ValueError("It applies only to a query or a location")
        return keep

    @model_validator(mode="after")
    def _has_labels(self) -> Self:
        named = self.target is not None
        is_implied = self.like is not None or self.reads_only_the_log
        if self.has_inline_labels == named and (named or not is_implied):
            raise ValueError("give either `target`, the label column, or `data.labels`")
        return self


def combinations(params: Params, search: dict[str, list[Any]]) -> list[Params]:
    given = params.model_dump(exclude_unset=True)
    return [
        params.model_validate(given | dict(zip(search, values, strict=True)))
        for values in product(*search.values())
    ]


_APPLICANTS = {
    "columns": ["age", "loan", "defaulted"],
    "rows": [
        [25, 40_000, "no"],
        [35, 60_000, "no"],
        [45, 80_000, "no"],
        [20, 20_000, "no"],
        [35, 120_000, "no"],
        [52, 18_000, "no"],
        [58, 45_000, "no"],
        [41, 30_000, "no"],
        [23, 95_000, "yes"],
        [40, 62_000, "yes"],
        [60, 100_000, "yes"],
        [48, 220_000, "yes"],
        [33, 150_000, "yes"],
        [29, 130_000, "yes"],
        [37, 175_000, "yes"],
        [51, 160_000, "yes"],
    ],
}

EXAMPLES: dict[str, dict[str, Any]] = {
    name: {"algorithm": name, "target": "defaulted", "data": _APPLICANTS} for name in ALGORITHMS
}
