"""What a training request takes from the version that `like` names: its settings and its data."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, TypeVar

from app.core.errors import Invalid, NotFound, validate_json
from app.core.notices import Notice
from app.core.values import listed, quoted
from app.registry.datasets import Datasets
from app.registry.models import LATEST, PRODUCTION, ModelState
from app.registry.promotion import find_champion
from app.registry.registry import Registry
from app.registry.upgrade import stored_request
from app.tables.request_data import InlineData
from app.tables.table import DatasetSource, Table
from app.tasks.specs import FileTraining
from app.training.data.columns import target_column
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
        return cls(stored.version, artifact.report, inherited, warnings)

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
        return request.model_copy(update={name: getattr(spec, name) for name in fields})

    def leave_out_new_columns(self, spec: TrainingSpec, table: Table) -> TrainingSpec:
        """Keep to the parent's features. Its clients do not send any other."""
        if self.report is None:
            return spec
        present, excluded = (
            [column.name for column in table.columns],
            self.inherited.get("exclude", []),
        )
        validation = spec.validation or Validation()
        known = {
            *(feature.name for feature in self.report.features),
            *(spec.features or ()),
            *excluded,
            *spec.exclude,
            *(
                spec.weights,
                spec.id_column,
                spec.time_column,
                validation.group_by,
                validation.order_by,
            ),
            target_column(table, spec.target).name,
        }
        if (new := [name for name in present if name not in known]) and not spec.features:
            message = (
                f"Not used, since version {self.parent} does not have it: {listed(new)}. To use a "
                "new column, name it in `features` with the others."
            )
            self.warnings.append(Notice(code="new_column", message=message))
        kept = [name for name in spec.exclude if name in present or name not in excluded]
        return spec.model_copy(update={"exclude": kept + new})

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

    def find_datasets(self, datasets: Datasets, with_log: bool) -> list[DatasetSource]:
        """The parent's datasets, to append to. Never returns silently with only a part of them."""
        assert self.report is not None
        named = self.report.data.datasets if self.report.data else []
        had_log = self.report.data is not None and self.report.data.log is not None
        if had_log and not with_log:
            if not named:
                raise self._nothing_to_append("was trained on the log alone", "Give `log` too")
            message = f"Version {self.parent} was also trained on the log, and this one is not."
            self.warnings.append(Notice(code="log_left_out", message=message))
        if named or had_log:
            return [self._find_dataset(datasets, source) for source in named]
        if (copy := datasets.find(self.report.checksum)) is None:
            raise self._nothing_to_append(
                "was trained on rows that were not kept as a dataset",
                "Train once on the earlier file with `like` and `keep_dataset`, or upload the "
                "files and name them in `data.datasets`",
            )
        return [_as_source(datasets, copy)]

    def warn_of_later_data(self, latest: Report, checksums: Collection[str]) -> None:
        """A month whose version was held back is not among the serving version's datasets."""
        later = latest.data.datasets if latest.data else []
        if names := [source.name for source in later if source.checksum not in checksums]:
            message = (
                f"The newest version was also trained on {listed(names)}, and this one is not, "
                f"since version {self.parent} was not. To include it, give `like` as `latest`."
            )
            self.warnings.append(Notice(code="datasets_left_out", message=message))

    def _find_dataset(self, datasets: Datasets, source: DatasetSource) -> DatasetSource:
        """A dataset that was deleted and uploaded again is found by its checksum."""
        try:
            return _as_source(datasets, source.id)
        except NotFound:
            if (copy := datasets.find(source.checksum)) is not None:
                return _as_source(datasets, copy)
        raise self._nothing_to_append(
            f"was trained on the dataset {quoted(source.name)} ({source.id}), which is gone",
            "Name the datasets to train on in `data.datasets`",
        )

    def _nothing_to_append(self, cause: str, remedy: str) -> Invalid:
        detail = f"`append` cannot apply: version {self.parent} {cause}. {remedy}."
        return Invalid.at(["append"], "nothing_to_append", detail)


def _as_source(datasets: Datasets, dataset_id: str) -> DatasetSource:
    dataset = datasets.get(dataset_id)
    return DatasetSource.model_validate(dataset, from_attributes=True)


def _needs_target(request: TrainingRequest | FileTraining) -> bool:
    if isinstance(request, FileTraining):
        return True
    return request.data is not None and not request.reads_only_the_log
