"""The role of each column (target, feature, group, order or identifier), and the classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from app.classifiers.base import check_class_names
from app.core.errors import Choice, Invalid
from app.core.values import Label, as_text, listed, quoted
from app.pipeline.cells import ClassMatcher, LabelMap, are_short_codes, caseless_key, check_one_type
from app.tables.files.formats.header import match_columns
from app.tables.inline import LABELS
from app.tables.reader import Relabel
from app.tables.table import Column, Table
from app.training.request import TrainingSpec

MIN_ROWS = 20
NEARLY_ALL = 0.95
MOST_DISTINCT = 0.8
"""A category with more distinct values for each row names its rows, as email addresses do."""

_KEYS = {"id", "uid", "uuid", "guid", "rowid", "userid", "customerid", "objid"}
_COUNTERS = {
    *("", "unnamed", "index", "idx", "row", "rownames", "rownum", "rownumber", "line", "key"),
    *("no", "nr", "num", "number", "serial", "seq", "record", "obs", "case", "counter"),
}
_PEOPLE = {
    *("customer", "cust", "client", "user", "member", "subscriber", "account", "acct", "patient"),
    *("employee", "applicant", "borrower", "person", "student", "subject", "email", "msisdn"),
}
_OF_A_PERSON = _KEYS | {
    "no",
    "nr",
    "num",
    "number",
    "key",
    "code",
    "ref",
    "name",
    "address",
    "hash",
}
_PERIODS = {"year", "quarter", "month", "week", "day", "date", "period", "wave", "time", "yyyymm"}
_OF_A_PERIOD = {"snapshot", "as", "of", "report", "reporting", "obs", "id", "index", "no", "number"}
_TOKEN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_NAMELESS = re.compile(r"X(\.\d+)?")  # as R reads a row index that has no name
_NUMBERED = re.compile(r"(x|X|V|[cC]ol(umn)?[ _]?)\d+")
_WHOLE = re.compile(r"-?\d+")


@dataclass(frozen=True)
class ColumnRoles:
    target: Column
    relabel: Relabel
    features: Sequence[Column]
    """With the types that the request gives them."""
    group: str | None
    order: Column | None
    others: list[str]
    """All columns but the target and the features."""
    counters: set[str]
    """The numeric features that may turn out to number the rows, or to be ids."""
    id: str | None = None
    time: Column | None = None
    identifiers: set[str] = field(default_factory=set)
    """The columns that say who a row is about. They are not used."""
    possible_id: str | None = None
    """A feature that may say so too."""
    protected: Sequence[Column] = ()
    time_in_digits: bool = False
    cost_only: set[str] = field(default_factory=set)
    """Those of `features` that are read only because the decision's costs name them."""
    other_times: Collection[str] = ()
    """Features that only move on with the time, as 2025Q1 or the date of the last bill does."""

    @property
    def target_name(self) -> str | None:
        return None if self.target.name == LABELS else self.target.name

    @property
    def keys(self) -> list[str]:
        """The columns that govern the splits."""
        order = self.order.name if self.order else None
        return [name for name in (order, self.group) if name is not None]


def target_column(table: Table, name: str | None) -> Column:
    """The column of that name, in whatever letter case if only one fits."""
    wanted = LABELS if name is None else name
    found = [column for column in table.columns if column.name == wanted] or [
        column for column in table.columns if column.name.casefold() == wanted.strip().casefold()
    ]
    if len(found) != 1:
        raise _unknown_column_error(["target"], [wanted], table)
    return found[0]


def assign_roles(table: Table, spec: TrainingSpec, serving: Sequence[str] = ()) -> ColumnRoles:
    """`serving` names the features of the version that serves, in order."""
    target = target_column(table, spec.target)
    group = spec.validation.group_by if spec.validation else None
    order = spec.validation.order_by if spec.validation else None
    columns = {c.name: _apply_type(c, spec) for c in table.columns if c is not target}
    for loc, names in {
        ("features",): spec.features or [],
        ("exclude",): [name for name in spec.exclude if name != target.name],
        ("types",): [name for name in spec.types if name != target.name],
        ("monotone",): list(spec.monotone),
        ("feature_options",): list(spec.feature_options),
        ("validation", "group_by"): [] if group is None else [group],
        ("validation", "order_by"): [] if order is None else [order],
        ("decision", "costs"): spec.amounts,
        ("weights",): [] if spec.weights is None else [spec.weights],
        ("id_column",): [] if spec.id_column is None else [spec.id_column],
        ("time_column",): [] if spec.time_column is None else [spec.time_column],
    }.items():
        if target.name in names:
            detail = f"`{loc[-1]}` names the target, {quoted(target.name)}. Take it out."
            raise Invalid.at(loc, "invalid_request", detail)
        if unknown := [name for name in names if name not in columns]:
            raise _unknown_column_error(loc, unknown, table)
    protected = _find_protected(table, columns, target, spec)
    left_out = {*spec.exclude, group, order, spec.weights, *(each.name for each in protected)}
    chosen = {name: columns[name] for name in spec.features or columns if name not in left_out}
    if not chosen:
        raise Invalid("no_features", "No column is left to be a feature. Add one.")
    if named := [each.name for each in protected if each.name in spec.amounts]:
        detail = f"`costs` names {listed(named)}, but a `protected` column may sway no decision."
        raise Invalid.at(["decision", "costs"], "invalid_decision", detail)
    cost_only = {name: columns[name] for name in spec.amounts if name not in chosen}
    chosen |= cost_only
    others = [name for name in columns if name not in chosen]
    names = list(chosen) if spec.features else _keep_order(list(chosen), serving)
    features = [chosen[name] for name in names]
    if spec.id_column is not None and spec.id_column == spec.time_column:
        detail = "`id_column` and `time_column` are one column. Name two."
        raise Invalid.at(["time_column"], "invalid_request", detail)
    return ColumnRoles(
        target,
        LabelMap(spec.label_map).apply,
        features,
        group,
        _find_time(columns, order, ["validation", "order_by"]),
        others,
        possible_counters(features, table),
        spec.id_column,
        _find_time(columns, spec.time_column, ["time_column"]),
        {spec.id_column} if spec.id_column else set(),
        protected=protected,
        cost_only=set(cost_only),
    )


def _find_protected(
    table: Table, columns: Mapping[str, Column], target: Column, spec: TrainingSpec
) -> list[Column]:
    """In any letter case, so that a renamed header cannot make a feature of one."""
    found: dict[str, Column] = {}
    for name in spec.protected:
        key = name.strip().casefold()
        named = [column for column in columns.values() if column.name.strip().casefold() == key]
        if not named and key != target.name.casefold():
            raise _unknown_column_error(["protected"], [name], table)
        for use, is_refused in {
            "the target": not named,
            "the `weights`": any(column.name == spec.weights for column in named),
            "a vector": any(column.type == "vector" for column in named),
        }.items():
            if is_refused:
                detail = f"{quoted(name)} is {use}, so it cannot be `protected`."
                raise Invalid.at(["protected"], "invalid_request", detail)
        found |= {column.name: column for column in named}
    return list(found.values())


def _keep_order(names: list[str], serving: Sequence[str]) -> list[str]:
    """Keep each feature where the serving version has it, since its clients may send arrays.

    A new feature takes the place of one that is gone. Arrays of another length are refused anyway.
    """
    if len(names) != len(serving):
        return names
    found, left = match_columns(serving, names), dict[int | None, str](enumerate(names))
    kept = [left.pop(found[name], None) for name in serving]
    new = iter(left.values())
    return [next(new) if name is None else name for name in kept]


def _apply_type(column: Column, spec: TrainingSpec) -> Column:
    wanted = spec.types.get(column.name)
    return column if wanted is None else column.model_copy(update={"type": wanted})


def _find_time(columns: Mapping[str, Column], name: str | None, loc: list[str]) -> Column | None:
    if name is not None and (kind := columns[name].type) not in ("numeric", "date"):
        detail = f"`{loc[-1]}` needs numbers or dates, and {quoted(name)} is {kind}."
        raise Invalid.at(loc, "invalid_request", detail)
    return None if name is None else columns[name]


def _unknown_column_error(loc: Sequence[str], names: Iterable[str], table: Table) -> Invalid:
    columns = listed((column.name for column in table.columns if column.name != LABELS), 30)
    detail = f"`{loc[-1]}` names {listed(names)}, but the columns are {columns}."
    if any(warning.code == "nested_column" for warning in table.warnings):
        detail += " A column of lists is kept only if `types` names it as vector at the upload."
    return Invalid.at(loc, "unknown_column", detail)


def _tokens(name: str) -> set[str]:
    return {token.lower() for token in _TOKEN.findall(name)} or {"" if name in "#" else name}


def is_named_as_key(name: str) -> bool:
    return bool(_tokens(name) & _KEYS)


def is_named_as_person(name: str) -> bool:
    """Such as `customer`, `CustomerID` or `account_no`, but not `customer_city`."""
    tokens = _tokens(name)
    words = {
        token.removesuffix("id") for token in tokens - (_OF_A_PERSON - {"userid", "customerid"})
    }
    return bool(words) and words <= _PEOPLE


def is_named_as_time(name: str) -> bool:
    """Such as `month` or `snapshot_week`, but not `month_of_contract`."""
    words = _tokens(name) - _OF_A_PERIOD
    return bool(words) and words <= _PERIODS


def possible_counters(features: Sequence[Column], table: Table) -> set[str]:
    """The numeric columns whose values are worth counting, to see if they number the rows."""
    return {
        column.name
        for column in features
        if column.type == "numeric"
        and (
            _tokens(column.name) & (_KEYS | _COUNTERS)
            or is_named_as_person(column.name)
            or (len(features) > 1 and _is_nameless_counter(column, table))
        )
    }


def _is_nameless_counter(column: Column, table: Table) -> bool:
    """A name such as x1 says nothing, so the column must run from 0 or 1 to about the row count."""
    if _NAMELESS.fullmatch(column.name):
        return column is table.columns[0] or column.name != "X" or _starts_counting(column, table)
    return bool(_NUMBERED.fullmatch(column.name)) and _starts_counting(column, table)


def _starts_counting(column: Column, table: Table) -> bool:
    low, high = column.bounds or (-1, 0)
    return low in (0, 1) and NEARLY_ALL * table.rows <= high - low + 1 < 1.5 * table.rows


def is_identifier(column: Column, values: Collection[str], distinct: int, cells: int) -> bool:
    """Nearly unique: text, or whole numbers named as a key, or named and spaced as a counter."""
    if cells < MIN_ROWS:
        return False
    if column.type != "numeric":
        return column.type == "categorical" and distinct >= MOST_DISTINCT * cells
    if distinct < NEARLY_ALL * cells or not all(map(_WHOLE.fullmatch, values)):
        return False
    numbers = list(map(int, values))
    return is_named_as_key(column.name) or max(numbers) - min(numbers) < 1.5 * cells


def find_classes(counts: Counter[Label], target: Column, *, typed_by_hand: bool) -> list[Label]:
    check_one_type(counts)
    classes = sorted(counts)
    if len(classes) < 2:
        found = f"every label is {quoted(classes[0])}" if classes else "no row has a label"
        raise Invalid("too_few_classes", f"Training needs two or more classes, but {found}.")
    if typed_by_hand:
        _check_spellings(counts, target)
    return classes


def _check_spellings(counts: Counter[Label], target: Column) -> None:
    """Single letters are left alone: `a` and `A` may well be two classes."""
    spellings = defaultdict(list)
    for label in sorted(counts):
        if isinstance(label, str) and len(label) > 1:
            spellings[label.casefold()].append(label)
    if not (groups := [alike for alike in spellings.values() if len(alike) > 1]):
        return
    commonest = {label: max(alike, key=counts.__getitem__) for alike in groups for label in alike}
    renames = {label: usual for label, usual in commonest.items() if label != usual}
    named = " and ".join(f"{quoted(label)} ({counts[label]:,} rows)" for label in groups[0])
    raise Invalid.at(
        ["target"],
        "ambiguous_labels",
        f"The labels {named} differ only in letter case. Spell them alike, or if they are "
        "different classes, name the target as categorical in `types`.",
        [
            Choice(label="Letter case makes no difference", fields={"label_map": renames}),
            Choice(
                label="They are different classes", fields={"types": {target.name: "categorical"}}
            ),
        ],
    )


def check_na_is_no_class(target: Column, classes: Sequence[Label], markers: Sequence[str]) -> None:
    """Refuse a missing marker that may be a class: NA among EMEA and APAC, or beside one class."""
    if "NA" in target.markers and are_short_codes([as_text(label) for label in classes]):
        code, marker = "ambiguous_labels", "NA"
        other_remedy = ' To leave those rows out, give ["NA"].'
    elif target.markers and len(classes) == 1:
        code, marker, other_remedy = "too_few_classes", next(iter(target.markers)), ""
    else:
        return
    detail = (
        f"{target.markers[marker]:,} rows have the label {quoted(marker)}, which may mean no label "
        f"or be a class like {listed(classes, 3)}. To keep it, give `missing_values` without it, "
        f"such as [].{other_remedy}"
    )
    others = [other for other in markers if other != marker]
    answers = {f"{quoted(marker)} is a class": others}
    if other_remedy:  # The default list would count as not given, so the marker moves to its end.
        answers[f"{quoted(marker)} means no label"] = [*others, marker]
    raise Invalid.asking("missing_values", code, detail, answers)


def find_positive_class(classes: Sequence[Label], wanted: Label | None) -> int | None:
    if wanted is None:
        keys = [caseless_key(as_text(label)) for label in classes]
        usual = [k for k, key in enumerate(keys) if key in ("true", 1, "yes")]
        return usual[0] if len(usual) == 1 and len(classes) == 2 else None
    if (position := ClassMatcher(classes).find(wanted)) is None:
        check_class_names(["positive_class"], [as_text(wanted)], classes)
    if len(classes) > 2:
        detail = (
            f"`positive_class` is for two classes, and there are {listed(classes)}. If some mean "
            "the same, say so in `label_map`."
        )
        raise Invalid.at(["positive_class"], "invalid_request", detail)
    return position
