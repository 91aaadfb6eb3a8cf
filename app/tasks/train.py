"""The `train` job: from a request or a file to a version, and through its gate."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from io import BytesIO
from typing import Any

from sqlalchemy import Connection

from app.core.errors import Conflict, Invalid, NotFound, validate_json
from app.core.values import listed
from app.evaluation.comparison import PASSES
from app.jobs.job import JobResult
from app.jobs.leases import Commit
from app.pipeline.sampling import Sampling
from app.pipeline.schema import Feature
from app.registry.artifact import Artifact
from app.registry.datasets import StoredDataset, new_dataset_id
from app.registry.promotion import PendingPromotion, find_champion
from app.registry.versions import Version
from app.tables.checksums import unordered_checksum
from app.tables.reader import TableReader
from app.tables.request_data import (
    CombinedData,
    InlineData,
    LogSelection,
    dataset_ids,
    external_data,
)
from app.tables.table import Table
from app.tasks.appending import choose_datasets
from app.tasks.context import TaskContext
from app.tasks.evaluate import check_outcomes, load_version
from app.tasks.gate import NewFit, gate_new_version
from app.tasks.inputs import open_files
from app.tasks.lineage import Lineage
from app.tasks.runners import runner_for
from app.tasks.sampling_checks import require_sampled_alike
from app.tasks.specs import FileTraining, TrainJob
from app.tasks.tables import open_dataset, remove_partitions, store_partitions, training_table
from app.tasks.unchanged import refuse_unchanged
from app.tasks.unused_columns import keep_unused
from app.training.constraints import warn_of_lost_constraints
from app.training.data.protected import warn_of_lost_protection
from app.training.decision_change import CHANGEABLE, change_decision
from app.training.like import INHERITED
from app.training.progress import ProgressTracker
from app.training.request import TrainingRequest, TrainingSpec
from app.training.train import train

READING = 0.2
"""The share of the job's progress that goes to reading an uploaded file."""
GATE_SHARE = 0.1
"""The share that goes to the gate's comparison."""


def train_version(job: TrainJob, context: TaskContext) -> Commit:
    context.progress(0, "reading")
    if job.form is not None:
        form = FileTraining.model_validate_json(job.form)
        return _Training.start(job.model, form, context).from_file(form, job)
    with BytesIO(job.request.encode()) if job.request else context.open_input() as file:
        request = validate_json(TrainingRequest, file.read())
    if source := external_data(request.data):  # Its rows are read as a file's are.
        fields = request.model_dump_json(exclude={"data"}, exclude_unset=True)
        return train_version(job.model_copy(update={"form": fields, "data": source}), context)
    training = _Training.start(job.model, request, context)
    if request.data is None:
        return training.from_parent(request)
    given, request = request, training.lineage.complete(request)
    if request.target is None and request.reads_only_the_log:
        registry = context.backend.registry
        number = registry.models.state(job.model).serving_or_latest()
        serving = registry.versions.get(job.model, str(number))
        request = request.model_copy(update={"target": serving.target})
    table, origin = training.open_table(request), training.describe(request)
    if job.is_scheduled:
        training = training.knowing(table, job, given, origin)
    request = request.model_copy(update={"data": None})  # Frees inline rows for the fit.
    return training.fit(table, request, origin, 0)


@dataclass(frozen=True)
class _Training:
    model: str
    lineage: Lineage
    champion: int | None
    """The version that a gate compares with: its alias's, when the job starts."""
    context: TaskContext
    rows_checksum: str | None = None
    """Of the rows that a query or a location gave, in any order."""

    @classmethod
    def start(cls, model: str, spec: TrainingSpec, context: TaskContext) -> "_Training":
        registry = context.backend.registry
        state = registry.models.state(model)
        champion = find_champion(state, spec.promote.alias) if spec.promote else None
        return cls(model, Lineage.of(spec, state, registry), champion, context)

    def describe(self, request: TrainingRequest | FileTraining) -> dict[str, Any]:
        return self.lineage.describe(request) | {"created_by": self.context.lease.actor}

    def knowing(
        self, rows: Table, job: TrainJob, given: TrainingSpec, origin: dict[str, Any]
    ) -> "_Training":
        """Note which rows were fetched. A schedule does not train on the same ones twice."""
        checksum, registry = unordered_checksum(rows), self.context.backend.registry
        if job.is_scheduled:
            refuse_unchanged(registry, self.model, rows.checksum, checksum, given, origin)
        return replace(self, rows_checksum=checksum)

    def open_table(self, request: TrainingRequest) -> Table:
        data, backend = request.data, self.context.backend
        assert data is not None
        if isinstance(data, InlineData) and self.lineage.parent is not None:
            data = self.lineage.blank_new_columns(request, data)
        if request.append:
            log = data.log if isinstance(data, CombinedData) else None
            new = {each: backend.registry.datasets.contents(each) for each in dataset_ids(data)}
            data = CombinedData(datasets=self._append(new, request, log), log=log)
        return training_table(data, request, backend, self.model, {}, self.lineage.suspect_log)

    def from_file(self, given: FileTraining, job: TrainJob) -> Commit:
        """A file that is kept becomes a dataset in the transaction that adds the version."""
        backend, form = self.context.backend, self.lineage.complete(given)
        with open_files(job.data, self.context) as found:
            progress, needed = (
                self.context.stage("reading", 0, READING),
                _column_filter(form, self.lineage),
            )
            profile, parts = store_partitions(found, form, backend, progress, needed)
        name, origin, training = job.filename, self.describe(form), self
        if job.data is not None:
            name, origin["request"]["data"] = job.data.name, job.data.model_dump(mode="json")
        dataset_id, upload = new_dataset_id(), StoredDataset(profile, [p.key for p in parts], name)
        with ExitStack() as cleanup:
            cleanup.callback(remove_partitions, parts, backend)
            if form.keeps_file:
                new = {dataset_id: upload}
                ids = self._append(new, form, form.log) if form.append else [dataset_id]
                data = CombinedData(datasets=ids, log=form.log)
                table = training_table(
                    data, form, backend, self.model, new, self.lineage.suspect_log
                )
            else:
                ids, table = [], open_dataset(upload, backend)
            if job.data is not None:
                fetched = table if form.log else open_dataset(upload, backend)
                training = self.knowing(fetched, job, given, origin)
            add_version = training.fit(table, form, origin, READING)
            if dataset_id not in ids:
                return add_version
            cleanup.pop_all()

        def commit(connection: Connection) -> JobResult:
            backend.registry.datasets.add(
                connection, name, profile, parts, form, dataset_id, is_temporary=job.is_scheduled
            )
            return add_version(connection)

        return commit

    def from_parent(self, request: TrainingRequest) -> Commit:
        """The parent's fit, under another decision or with other notes."""
        assert self.lineage.parent is not None
        spec = self.lineage.complete(request)
        unchanged = self.lineage.complete(TrainingRequest(like=request.like))
        changed = [n for n in INHERITED & request.model_fields_set if n not in CHANGEABLE]
        if refit := sorted(n for n in changed if getattr(spec, n) != getattr(unchanged, n)):
            detail = (
                f"A change of {listed(refit)} needs a new fit, so give `data`. Without it, only "
                f"{listed(CHANGEABLE)} can change."
            )
            raise Invalid.at(refit[:1], "invalid_request", detail)
        _, parent = load_version(self.model, self.lineage.parent, self.context)
        pipeline, report = parent.pipeline, parent.report
        if request.model_fields_set & {"decision", "positive_class"}:
            pipeline, report = change_decision(pipeline, report, parent.record, spec)
        warnings = [*self.lineage.warnings, *report.warnings]
        notes = {"description": spec.description, "tags": spec.tags, "warnings": warnings}
        held = self.context.backend.registry.versions.is_held_back(self.model, self.lineage.parent)
        origin = self.describe(spec) | {"earlier_authors": report.authors if held else []}
        report = report.model_copy(update=notes | origin)
        artifact = Artifact(pipeline, report, parent.record)
        return self.context.publish(self.model, artifact, self._apply_gate(artifact, None, spec))

    def fit(self, table: Table, spec: TrainingSpec, origin: dict[str, Any], start: float) -> Commit:
        end, settings = 1 - GATE_SHARE * bool(spec.promote), self.context.backend.settings

        def progress(done: float, stage: str) -> None:
            self.context.progress(start + (end - start) * done, stage)

        spec = self.lineage.leave_out_new_columns(spec, table)
        table = keep_unused(self.lineage.with_protected(spec, table), spec, self.lineage)
        serving = self._find_serving()
        features = serving.features if serving else []
        table = _keep_accepting_strings(table, features)
        with runner_for(table, settings) as runner:
            trained = train(table, spec, settings, progress, runner, features)
            pipeline, report, record, *_ = trained
            if self.lineage.report and self.lineage.inherits_sampling and not spec.promote:
                require_sampled_alike(self.lineage.report, trained.refitting.data)
            used = {None, report.target, *(each.name for each in report.features if each.used)}
            warnings = [warning for warning in table.warnings if warning.feature in used]
            findings = check_outcomes(self.model, table, self.context)
            warnings = [*self.lineage.warnings, *warnings, *findings, *report.warnings]
            if serving:
                warnings += warn_of_lost_protection(serving.protected, pipeline.schema)
                warnings += warn_of_lost_constraints(serving, report)
            changes = origin | {"data": table.sources, "warnings": warnings}
            artifact = Artifact(pipeline, report.model_copy(update=changes), record)
            tracker = ProgressTracker(lambda done, stage: progress(1 + done * GATE_SHARE, stage))
            if spec.promote:
                tracker.begin("comparing", 1, PASSES * len(table.partitions))
            sampling = Sampling.of(spec.sampling, pipeline.classes)
            reader = TableReader(table, runner, tracker.tick, spec.weights, sampling=sampling)
            pending = self._apply_gate(
                artifact, NewFit(trained, reader, self.lineage.checked, findings), spec
            )
        return self.context.publish(self.model, artifact, pending, rows_checksum=self.rows_checksum)

    def _find_serving(self) -> Version | None:
        try:
            return self.context.backend.registry.versions.get(self.model, None)
        except (NotFound, Conflict):
            return None

    def _apply_gate(
        self, artifact: Artifact, fit: NewFit | None, spec: TrainingSpec
    ) -> PendingPromotion | None:
        if spec.promote is None:
            return None
        return gate_new_version(self.model, self.champion, artifact, fit, spec, self.context)

    def _append(
        self, new: dict[str, StoredDataset], spec: TrainingSpec, log: LogSelection | None
    ) -> list[str]:
        registry, lineage = self.context.backend.registry, self.lineage
        assert lineage.parent is not None
        accept_data = spec.promote is not None and spec.promote.accept_data
        chosen = choose_datasets(
            registry,
            self.model,
            lineage.parent,
            new,
            with_log=log is not None,
            accept_data=accept_data,
        )
        lineage.warnings.extend(chosen.warnings)
        lineage.checked.update(chosen.checked)
        lineage.suspect_log.extend(chosen.suspect_log)
        return list(chosen.ids.values())


def _keep_accepting_strings(table: Table, serving: Sequence[Feature]) -> Table:
    """Clients go on sending strings, even if the model is retrained from a file or the log."""
    names = {feature.name for feature in serving if feature.accepts_strings}
    columns = [
        column.model_copy(update={"accepts_strings": True}) if column.name in names else column
        for column in table.columns
    ]
    return replace(table, columns=columns)


def _column_filter(form: FileTraining, lineage: Lineage) -> Callable[[str], bool]:
    """Whether training reads a column. A bad cell in any other does not refuse the file."""
    assert form.target is not None
    target, chosen, left_out = (
        form.target.strip().casefold(),
        set(form.features or ()),
        form.exclude,
    )
    is_new, auxiliary = lineage.is_new_column(form), form.auxiliary_columns

    def needed(name: str) -> bool:
        is_feature = (name in chosen or not chosen) and not (name in left_out or is_new(name))
        return (
            is_feature
            or name in auxiliary
            or name.strip().casefold()
            in {target, *(each.strip().casefold() for each in form.protected)}
        )

    return needed
