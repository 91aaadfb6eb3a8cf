"""What a training request takes from the version that `like` names: its settings and its data."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from app.core.errors import Invalid, validate_json
from app.core.notices import Notice
from app.core.values import listed
from app.registry.models import LATEST, PRODUCTION, ModelState
from app.registry.promotion import find_champion
from app.registry.registry import Registry
from app.registry.upgrade import stored_request
from app.tables.files.formats.header import match_columns
from app.tables.inline import LABELS
from app.tables.omitted_keys import with_empty_columns
from app.tables.request_data import InlineData
from app.tables.table import Column, SuspectSpan, Table
from app.tasks.specs import FileTraining
from app.training.like import INHERITED, READ_OPTIONS, Fields, override
from app.training.report import Report
from app.training.request import TrainingRequest, TrainingSpec, Validation

Request = TypeVar("Request", TrainingRequest, FileTraining)


@dataclass(frozen=True)
class Lineage:
    """A request's parent version, if it has one."""

    parent: int | None = None
    report: Report | None = None
    inherited: Fields = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)
    checked: set[str] = field(default_factory=set)
    """The ids of the appended datasets that an earlier gate found sound."""
    suspect_log: list[SuspectSpan] = field(default_factory=list)
    """The parts of the log that an earlier gate found suspect."""
    inherits_sampling: bool = False

    @classmethod
    def of(cls, spec: TrainingSpec, state: ModelState, registry: Registry) -> "Lineage":
        if spec.like is None:
            return cls()
        selector = str(spec.like)
        if spec.promote and selector in (PRODUCTION, spec.promote.alias):
            selector = str(find_champion(state, selector) or LATEST)
        stored = registry.versions.locate(state.name, str(state.resolve(selector)))
        artifact = registry.artifacts.load(stored)
        inherited, warnings = stored_request(artifact.report)
        if isinstance(spec, FileTraining):  # A dataset's options are not in the request.
            schema = artifact.pipeline.schema
            inherited = {
                "missing_values": schema.missing_values,
                **schema.needed_options,
            } | inherited
        if _leaves_tables_for_the_log(spec, artifact.report):  # The log is no sample.
            inherited.pop("sampling", None)
        inherits = bool(inherited.get("sampling")) and "sampling" not in spec.model_fields_set
        return cls(stored.version, artifact.report, inherited, warnings, inherits_sampling=inherits)

    def complete(self, request: Request) -> Request:
        """The request with what it inherits, validated as a whole."""
        if self.parent is None:
            return request
        given = request.model_dump(mode="json", include=INHERITED, exclude_unset=True)
        shape = FileTraining if isinstance(request, FileTraining) else TrainingSpec
        fields = {
            k: v for k, v in override(self.inherited, given).items() if k in shape.model_fields
        }
        if isinstance(request, TrainingRequest) and request.has_inline_labels:
            fields["target"] = None
        elif fields.get("target") is None and _needs_target(request):
            detail = (
                f"Version {self.parent} was given `labels`, so name the label column, `target`."
            )
            raise Invalid.at(["target"], "invalid_request", detail)
        spec = validate_json(shape, json.dumps(fields).encode())
        if request.append and spec.sampling != (before := self.inherited.get("sampling", {})):
            detail = (
                f"`append` needs the `sampling` of version {self.parent}, {json.dumps(before)}, "
                "since one applies to all the datasets. Sample the new rows alike, or leave out "
                "`append`."
            )
            raise Invalid.at(["sampling"], "invalid_request", detail)
        return request.model_copy(update={name: getattr(spec, name) for name in fields})

    def is_new_column(self, spec: TrainingSpec) -> Callable[[str], bool]:
        """A test of whether neither the parent nor the request has a use for a column."""
        if self.report is None:
            return lambda name: False
        validation = spec.validation or Validation()
        names = [
            *(feature.name for feature in self.report.features),
            *(spec.features or ()),
            *self.inherited.get("exclude", []),
            *spec.exclude,
            *spec.protected,
            *(spec.target or LABELS, spec.weights, spec.id_column, spec.time_column),
            *(validation.group_by, validation.order_by),
        ]
        known = {name.strip().casefold() for name in names if name is not None}
        return lambda name: name.strip().casefold() not in known

    def blank_new_columns(self, spec: TrainingSpec, data: InlineData) -> InlineData:
        """Their cells are not used, so one that cannot be read must not refuse the request."""
        names = data.columns or {key for row in data.rows if isinstance(row, dict) for key in row}
        if not (new := set(filter(self.is_new_column(spec), names)) - spec.auxiliary_columns):
            return data

        def blank(row: Any) -> Any:
            if isinstance(row, dict):
                return row | dict.fromkeys(new)
            if isinstance(row, list) and len(row) == len(data.columns or ()):
                return [None if name in new else x for name, x in zip(names, row, strict=True)]
            return row

        return data.model_copy(update={"rows": list(map(blank, data.rows))})

    def leave_out_new_columns(self, spec: TrainingSpec, table: Table) -> TrainingSpec:
        """Keep to the parent's features. Its clients do not send any other."""
        if self.report is None:
            return spec
        present = [column.name for column in table.columns]
        if (new := list(filter(self.is_new_column(spec), present))) and not spec.features:
            message = (
                f"Not used, since version {self.parent} does not have it: {listed(new)}. To use a "
                "new column, name it in `features` with the others."
            )
            self.warnings.append(Notice(code="new_column", message=message))
        excluded = self.inherited.get("exclude", [])
        kept = [name for name in spec.exclude if name in present or name not in excluded]
        return spec.model_copy(update={"exclude": kept + new})

    def with_protected(self, spec: TrainingSpec, table: Table) -> Table:
        """A protected column of the parent that the table lacks is empty, and stays protected."""
        found = match_columns(spec.protected, [column.name for column in table.columns])
        inherited = self.inherited.get("protected", [])
        absent = [name for name, at in found.items() if at is None and name in inherited]
        added = [Column(name=name, type="categorical", is_empty=True) for name in absent]
        return with_empty_columns(table, added) if added else table

    def describe(self, request: TrainingRequest | FileTraining) -> dict[str, Any]:
        """The fields of a report that say how its version came about, given a complete request."""
        inline = isinstance(getattr(request, "data", None), InlineData)
        asked = request.model_dump(mode="json", exclude={"data"} if inline else None)
        options = {name: value for name, value in self.inherited.items() if name in READ_OPTIONS}
        return {
            "request": options | asked | {"params": request.params.model_dump(mode="json")},
            "given_params": sorted(request.params.model_fields_set),
            "parent": self.parent,
        }


def _leaves_tables_for_the_log(spec: TrainingSpec, parent: Report) -> bool:
    had_only_the_log = parent.data is not None and parent.data.log and not parent.data.datasets
    has_only_the_log = isinstance(spec, TrainingRequest) and spec.reads_only_the_log
    return has_only_the_log and not (spec.append or had_only_the_log)


def _needs_target(request: TrainingRequest | FileTraining) -> bool:
    if isinstance(request, FileTraining):
        return True
    return request.data is not None and not request.reads_only_the_log
