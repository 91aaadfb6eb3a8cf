"""Checking a schedule as it is set, so that a typo is found today and not at its first run."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import date

from app.classifiers.base import check_class_names
from app.config.connections import require_writable
from app.config.locations import Glob, require_allowed
from app.connections.queries import read_column_names
from app.connections.tables import check_output
from app.core.errors import ClassifydError, Fault, Invalid, validate_json
from app.core.notices import Notice
from app.core.values import as_text, listed, quoted
from app.pipeline.cells import ClassMatcher
from app.pipeline.model import Pipeline
from app.registry.models import LATEST, PRODUCTION, ModelState
from app.registry.promotion import find_champion
from app.registry.registry import Registry
from app.registry.upgrade import stored_request
from app.settings import Settings
from app.storage.external_files import LocationFiles, open_file_system
from app.tables.request_data import LocationData, QueryData, dataset_ids, external_data
from app.tasks.schedule import steps
from app.tasks.schedule.schemas import OutcomesStep, RetrainStep, ScheduleRequest, ScoreStep, Step
from app.tasks.score.keys import find_key
from app.training.like import INHERITED, override
from app.training.request import TrainingSpec


class ScheduleCheck:
    def __init__(self, registry: Registry, settings: Settings, state: ModelState) -> None:
        self._registry, self._settings, self._state = registry, settings, state

    def check(self, request: ScheduleRequest) -> list[Notice]:
        """Raises the first step's error that a run would be sure to meet. No row is read."""
        self._state.require_exists()
        today, warnings = request.times.date_of(time.time()), list[Notice]()
        for name, step in request.steps.items():
            try:
                warnings += self._check_step(step, today)
            except ClassifydError as error:
                faults = [Fault(loc=[name, *x.loc], message=x.message) for x in error.errors]
                raise type(error)(error.code, f"In `{name}`: {error.detail}", faults) from None
        return warnings

    def _check_step(self, step: Step, today: date) -> Iterator[Notice]:
        steps.job_for(step, self._state, today)
        source, columns = external_data(step.data), None
        if isinstance(source, QueryData):
            dated = source.model_copy(update={"as_of": today})
            columns = read_column_names(dated, self._settings)
        elif source is not None:
            yield from self._check_location(source)
        if isinstance(step, RetrainStep):
            self._check_retraining(step, columns)
        elif isinstance(step, ScoreStep):
            self._check_scoring(step, columns, today)
        elif columns is not None:
            self._check_outcomes(step, columns)

    def _check_location(self, data: LocationData) -> Iterator[Notice]:
        is_dated = ":as_of" in data.location
        text = data.location.replace(":as_of", "????-??-??")
        location = require_allowed(text, self._settings.dataset_prefixes)
        file_system = open_file_system(location, self._settings)
        if not is_dated:
            if not file_system.has_delta_log(location.path):
                with closing(LocationFiles(text, self._settings)):
                    return
        elif not file_system.entries(Glob.parse(location.path, file_system.roots)):
            message = f"No file matches {quoted(data.location)} on any date so far."
            yield Notice(code="no_files", message=message)

    def _check_outcomes(self, step: OutcomesStep, columns: Sequence[str]) -> None:
        schema = self._load(self._state.serving_or_latest()).schema
        _require(columns, [*step.columns(columns, schema).values(), step.time_column])

    def _check_retraining(self, step: RetrainStep, columns: Sequence[str] | None) -> None:
        selector = str(steps.parent_of(step))
        if selector in (PRODUCTION, step.promote.alias):
            selector = str(find_champion(self._state, selector) or LATEST)
        parent = self._registry.versions.get(self._state.name, selector)
        for dataset in dataset_ids(step.data):
            self._registry.datasets.get(dataset)
        has_kept = parent.data is not None and (parent.data.datasets or parent.data.log)
        if step.append and not (has_kept or self._registry.datasets.find(parent.checksum)):
            detail = (
                f"`append` cannot apply: version {parent.version} was trained on rows that were "
                "not kept as a dataset. Train once more on them, with `keep_dataset`."
            )
            raise Invalid.at(["append"], "nothing_to_append", detail)
        given = step.model_dump(mode="json", include=INHERITED, exclude_unset=True)
        fields = override(stored_request(parent)[0], given)
        own = {name: fields[name] for name in fields.keys() & TrainingSpec.model_fields.keys()}
        spec = validate_json(TrainingSpec, json.dumps(own).encode())
        if columns is not None:
            if spec.target is None:
                detail = f"Version {parent.version} was given `labels`, so name the `target`."
                raise Invalid.at(["target"], "invalid_request", detail)
            used = [x.name for x in parent.features if x.used and x.name not in spec.exclude]
            keys = [spec.target, spec.id_column, spec.time_column, spec.weights]
            _require(columns, [*keys, *(spec.features or used), *step.exclude])

    def _check_scoring(self, step: ScoreStep, columns: Sequence[str] | None, today: date) -> None:
        job, output = steps.scoring(step, self._state, today), step.output
        pipeline, kept = self._load(job.version), step.keep or []
        pipeline.rule_with(step.threshold)
        if (top := step.top_class) is not None and ClassMatcher(pipeline.classes).find(top) is None:
            check_class_names(["top_class"], [as_text(top)], pipeline.classes)
        if columns is not None:
            used = [feature.name for feature in pipeline.schema.features if feature.used]
            _require(columns, [*used, *kept, step.id_column, step.time_column, step.top_by])
        if output is None:
            return
        require_writable(output.connection, output.table, self._settings.connections)
        key = [] if columns is None else find_key(job.form, pipeline.schema, columns)
        classes = pipeline.classes if pipeline.probabilistic else []
        own = ["prediction", *(f"probability_{as_text(x)}" for x in classes), "warnings", "error"]
        options = {"version": step.add_version, "reason_1": step.reasons}
        options |= dict.fromkeys(["rank", "input_row"], bool(step.top or step.top_by))
        options[f"expected_{step.top_by}"] = bool(step.top_by)
        own += [name for name, is_asked in options.items() if is_asked]
        copied = {name.casefold(): name for name in [*kept, *key]}
        check_output(output, [*copied.values(), *own], self._settings)

    def _load(self, version: int) -> Pipeline:
        stored = self._registry.versions.locate(self._state.name, str(version))
        return self._registry.artifacts.load(stored).pipeline


def _require(columns: Sequence[str], needed: Sequence[str | None]) -> None:
    present = {name.strip().casefold() for name in columns}
    if absent := [x for x in needed if x is not None and x.strip().casefold() not in present]:
        detail = f"The query gives no column {listed(absent)}. It gives {listed(columns, 30)}."
        raise Invalid.at(["data", "query"], "missing_column", detail)
