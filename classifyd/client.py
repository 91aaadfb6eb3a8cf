"""A model's whole life, from Python."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from io import BytesIO
from pathlib import Path
from typing import IO, Any, Literal, Self, TypeAlias

from classifyd import predictions, tables
from classifyd.answers import Answer, Dataset, Problem, Version
from classifyd.session import Session, segment
from classifyd.sources import external_data, named_data
from classifyd.tables import Table

Selector: TypeAlias = int | str | None
"""A version's number, an alias or `latest`. None is the serving version."""
Data: TypeAlias = Table | Dataset | Sequence[Dataset] | Mapping[str, Any]
"""A table, stored datasets, a `Query`, or the API's own `data`, such as `{"log": {}}`."""
Condition: TypeAlias = Literal["better", "not_worse"]
ExportFormat: TypeAlias = Literal["sql", "onnx", "scorecard", "points"]

_FORMAT_OF_SUFFIX: dict[str, ExportFormat] = {".sql": "sql", ".onnx": "onnx", ".csv": "scorecard"}


class Client:
    """Keywords that a method does not name are sent as fields of the API's request.

    A failure raises `Problem`. The service's warnings become `ServiceWarning`s, unless `warn` is
    false. With `progress`, a terminal or a notebook shows a bar for each job.
    """

    def __init__(
        self,
        url: str = "http://localhost:8000",
        key: str | None = None,
        *,
        retries: int = 3,
        timeout: float = 600,
        progress: bool = True,
        warn: bool = True,
    ) -> None:
        self._session = Session(
            url, key, retries=retries, timeout=timeout, progress=progress, warn=warn
        )

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def upload(
        self,
        data: Table,
        *,
        name: str | None = None,
        to_measure: Sequence[Version] = (),
        **options: Any,
    ) -> Dataset:
        """Store a table or a query as a dataset. A frame's is called `name`, or after the time.

        A column of lists is left out unless `types` says `vector`, or it is a vector feature of a
        version in `to_measure`.
        """
        features = [feature for version in to_measure for feature in version.features]
        vectors = {each.name: "vector" for each in features if each.type == "vector" and each.used}
        defaults: dict[str, Any] = {"types": vectors} if vectors else {}
        if source := external_data(data):
            job = self._session.run("/datasets", _merge(defaults, options) | source)
            return Dataset(self._session.result(job))
        defaults = _merge(tables.read_options(data), defaults)
        with tables.as_file(data, name or tables.dated_name("frame")) as file:
            job = self._session.run("/datasets", _merge(defaults, options), file)
        return Dataset(self._session.result(job))

    def connections(self) -> list[Answer]:
        """The databases that a `Query` may name, and the tables that `score` may write."""
        return self._session.items("/connections")

    def datasets(self) -> list[Dataset]:
        return list(map(Dataset, self._session.items("/datasets")))

    def dataset(self, dataset_id: str) -> Dataset:
        return Dataset(self._session.call("GET", f"/datasets/{segment(dataset_id)}"))

    def delete_dataset(self, dataset: Dataset | str) -> None:
        dataset_id = dataset if isinstance(dataset, str) else dataset.id
        self._session.call("DELETE", f"/datasets/{segment(dataset_id)}")

    def train(
        self,
        model: str,
        data: Data | None = None,
        target: str | int | None = None,
        *,
        name: str | None = None,
        **fields: Any,
    ) -> Version:
        """Train a new version, and wait for it. With `like`, `data` and `target` may be absent.

        A table is kept as a dataset, so that `retrain` can append to it, unless `keep_dataset` is
        false. A frame's dataset is called `name`, or else after the model and the time.
        """
        if target is not None:
            # Rows in the API's own `data` keep their names as they are.
            target = str(target) if "rows" in named_data(data) else tables.stored_name(target)
            fields["target"] = target
        fields = _with_gate(fields)
        if fields.pop("accept_data", False):
            if fields.get("promote") is None:
                raise ValueError("`accept_data` applies only with `promote`.")
            fields["promote"] = {**fields["promote"], "accept_data": True}
        if external_data(data):
            fields = {"keep_dataset": True, **fields}
        if data is None or named_data(data):
            body = fields if data is None else fields | {"data": named_data(data)}
            return Version(self._session.result(self._session.run(_path(model, "train"), body)))
        defaults = tables.read_options(data, target) | {"keep_dataset": True}
        if "like" in fields:
            defaults.pop("types", None)  # The earlier version's types hold.
        if isinstance(tables.first_label(data, target), bool):  # A file's labels are text.
            defaults["label_map"] = {"true": True, "false": False}
        with tables.as_file(data, name or tables.dated_name(model)) as file:
            job = self._session.run(_path(model, "train/file"), _merge(defaults, fields), file)
        return Version(self._session.result(job))

    def retrain(
        self,
        model: str,
        data: Data | None = None,
        *,
        append: bool = False,
        log: bool = False,
        promote: Condition | Mapping[str, Any] | None = None,
        alias: str = "production",
        metric: str | None = None,
        margin: float | None = None,
        **fields: Any,
    ) -> Version:
        """Train like the alias's version, on new rows. With `promote`, move it on that verdict.

        `accept_data=True` tells the gate that suspect data is sound, because the world did change.
        A `decision` without new rows keeps the fit, and changes only the rule.
        """
        if data is None and not log and "decision" not in fields:
            raise ValueError("Give new data, log=True, or a decision.")
        fields = {
            "like": fields.pop("like", None) or _answering(self.model(model), alias),
            **fields,
        }
        if isinstance(promote, str):
            promote = {"alias": alias, "if": promote, "metric": metric, "margin": margin}
        fields |= {"promote": promote} if promote else {}
        logged: dict[str, Any] = {"log": {}} if log else {}
        if data is None or named_data(data):
            return self.train(model, (named_data(data) | logged) or None, append=append, **fields)
        return self.train(model, data, append=append, **(logged | fields))

    def predict(
        self,
        model: str,
        data: Table | Dataset,
        *,
        version: Selector = None,
        threshold: float | None = None,
        id_column: str | None = None,
        **options: Any,
    ) -> Any:
        """The same kind of table, with each row's id, `prediction` and `probability_<class>`.

        A small table goes as JSON, and a large one as Parquet, through a job. A row that cannot be
        predicted raises `Problem`; `score` writes its error beside it instead.
        """
        if options.get("top") is not None:
            raise ValueError("`top` reorders the rows, which `predict` never does. Use `score`.")
        is_file = bool(named_data(data)) or tables.is_path(data)
        if not (is_file or options) and predictions.is_small(data):
            columns, path = tables.columns_of(data), _path(model, "predict")
            body = predictions.request_for(columns, threshold, id_column)
            try:
                answer = self._session.call("POST", path, body, safe=True, version=version)
            except Problem as problem:
                if not predictions.needs_file_reader(problem, columns):
                    raise
            else:
                self._session.warn(answer.warnings)
                return tables.like(data, predictions.from_answer(answer, with_ids=not id_column))
        fields = {"keep": [], "threshold": threshold, "id_column": id_column, **options}
        with tempfile.TemporaryFile() as file:
            fields |= {"keep_types": True, "format": "parquet"}
            job = self.score(model, data, file, version=version, **fields)
            with suppress(Problem):  # Its result would count toward the key's quota.
                self._session.call("DELETE", f"/jobs/{job.id}")
            columns, warnings = predictions.from_file(file)
        self._session.warn(warnings)
        return tables.like(None if is_file else data, columns)

    def score(
        self,
        model: str,
        data: Table | Dataset,
        output: str | os.PathLike[str] | IO[bytes] | Mapping[str, Any],
        *,
        version: Selector = None,
        **fields: Any,
    ) -> Answer:
        """Write the scored table, as CSV or Parquet, and return the job with its `summary`.

        An `output` such as `{"connection": "warehouse", "table": "scores"}` is a database's table.
        """
        if isinstance(output, Mapping):
            fields["output"] = dict(output)
        if _suffix(output) == ".parquet":
            fields = {"format": "parquet", **fields}
        path = _path(model, "predict/file")
        if isinstance(data, Dataset):
            job = self._session.run(path, fields | {"dataset": data.id}, version=version)
        else:
            job = self._run_on(path, data, fields, version)
        if not isinstance(output, Mapping):
            self._save(f"/jobs/{job.id}/result", output)
        if summary := job.get("summary"):
            self._session.warn([*summary.get("checks", ()), *summary.notices])
        return job

    def evaluate(
        self, model: str, data: Data, *, version: Selector = None, **fields: Any
    ) -> Answer:
        """Metrics on labelled rows, and each feature's drift."""
        return self._measure(model, "evaluate", data, fields, version)

    def drift(self, model: str, data: Data, *, version: Selector = None, **fields: Any) -> Answer:
        """Drift and expected performance on rows without labels."""
        return self._measure(model, "drift", data, fields, version)

    def compare(
        self, model: str, versions: Sequence[int | str], data: Data | None = None, **fields: Any
    ) -> Answer:
        """Whether the second version is better than the first."""
        fields = _with_gate(fields) | {"versions": list(versions)}
        return self._measure(model, "compare", data, fields)

    def promote(
        self,
        model: str,
        version: int | str = "latest",
        *,
        alias: str = "production",
        canary: float | None = None,
        **fields: Any,
    ) -> Answer:
        """Point the alias at a version or, with `canary`, give the version that share of it."""
        number = self.version(model, version).version
        target: dict[str, Any] = {"version": number}
        if canary is not None:
            state = self.model(model)
            if not state.aliases.get(alias, state.serving):
                raise Problem(0, "not_serving", "A canary needs a serving version. Promote one.")
            target = {
                "version": _answering(state, alias),
                "expected_version": state.aliases.get(alias, 0),
                "canary": {"version": number, "share": canary},
            }
        body, path = target | fields, _path(model, f"aliases/{segment(alias)}")
        return self._session.call("PUT", path, body, safe="expected_version" not in body)

    def rollback(self, model: str, *, alias: str = "production", **fields: Any) -> Answer:
        """End the alias's canary or, without one, undo its last move."""
        path = _path(model, f"aliases/{segment(alias)}/rollback")
        return self._session.call("POST", path, fields)

    def monitor(self, model: str, **query: Any) -> Answer:
        """Traffic, drift, performance and alerts. Takes `version`, `since`, `until` and `by`.

        `version="all"` gives what callers got from whichever version answered.
        """
        return self._session.call("GET", _path(model, "monitor"), **query)

    def monitoring(self, model: str, **changes: Any) -> Answer:
        """A model's monitoring settings, after the given changes, such as `log=True`."""
        path = _path(model, "monitoring")
        return self._session.call("PUT" if changes else "GET", path, changes or None, safe=True)

    def outcomes(
        self,
        model: str,
        data: Table | None = None,
        *,
        ids: Sequence[int | str] = (),
        labels: Sequence[Any] = (),
        times: Sequence[Any] | None = None,
        **fields: Any,
    ) -> Answer:
        """Give logged predictions their true labels: `ids`, `labels` and `times`, or a table."""
        path = _path(model, "outcomes")
        if data is None:
            given = {"ids": ids, "labels": labels} | ({} if times is None else {"times": times})
            rows = [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]
            return self._session.call("POST", path, tables.columns_of(rows) | fields, safe=True)
        return self._session.result(self._run_on(path, data, fields))

    def send_test_message(self, model: str) -> Answer:
        """Send the model's webhook a message now. The answer says whether it is `failing`."""
        return self._session.call("POST", _path(model, "monitoring/test"))

    def schedule(self, model: str, cron: str | None = None, **fields: Any) -> Answer:
        """The model's schedule. With `cron`, it is first replaced by one of the given steps."""
        if cron is None and fields:
            raise ValueError("A schedule is set as a whole, so give its `cron` too.")
        body = None if cron is None else {"cron": cron, **fields}
        if body and isinstance(body.get("retrain"), Mapping):
            body["retrain"] = _with_gate(dict(body["retrain"]))
        found = self._session.call(
            "PUT" if body else "GET", _path(model, "schedule"), body, safe=True
        )
        self._session.warn(found.warnings)
        return found

    def run_schedule(self, model: str, as_of: date | str | None = None) -> Answer:
        """Run the schedule now, and wait. A step that fails raises nothing: see the `state`."""
        job = self._session.run(_path(model, "schedule/run"), {"as_of": as_of})
        return self._session.result(job)

    def schedule_runs(self, model: str, *, limit: int = 100) -> list[Answer]:
        """Newest first."""
        return self._session.items(_path(model, "schedule/runs"), limit)

    def delete_schedule(self, model: str) -> None:
        self._session.call("DELETE", _path(model, "schedule"))

    def prediction(self, model: str, prediction_id: int | str, **query: Any) -> Answer:
        """The latest logged row with this id. With `replay=True` it is also decided again."""
        path = _path(model, f"predictions/{segment(prediction_id)}")
        return self._session.call("GET", path, **query)

    def predictions(self, model: str, *, limit: int = 100, **query: Any) -> list[Answer]:
        """Up to `limit` logged rows, newest first. Takes `id`, `since`, `until` and `replay`."""
        return self._session.items(_path(model, "predictions"), limit, **query)

    def delete_batch(self, model: str, job: Answer | str) -> None:
        """Take a scored table out of the monitor and the log. `job` is what `score` returned."""
        job_id = job if isinstance(job, str) else job.id
        self._session.call("DELETE", _path(model, f"batches/{segment(job_id)}"))

    def erase(self, model: str, prediction_id: int | str) -> Answer:
        """Erase every logged row with this id."""
        return self._session.call("DELETE", _path(model, f"predictions/{segment(prediction_id)}"))

    def export(
        self,
        model: str,
        output: str | os.PathLike[str] | IO[bytes] | None = None,
        *,
        format: ExportFormat | None = None,
        **query: Any,
    ) -> Any:
        """Write a version to `output`. Without one, return text (SQL, CSV) or bytes.

        The default format is that of a name ending in .sql, .onnx or .csv, and otherwise the zip.
        """
        format = format or _FORMAT_OF_SUFFIX.get(_suffix(output))
        self._save(_path(model, "export"), output or (kept := BytesIO()), format=format, **query)
        if output:
            return None
        return kept.getvalue() if format in (None, "onnx") else kept.getvalue().decode()

    def card(
        self,
        model: str,
        output: str | os.PathLike[str] | IO[bytes] | None = None,
        *,
        version: Selector = None,
    ) -> str | None:
        """Write a version's model card, a page of HTML, to `output`. Without one, return it."""
        self._save(_path(model, "card"), output or (kept := BytesIO()), version=version)
        return None if output else kept.getvalue().decode()

    def import_version(self, model: str, file: str | os.PathLike[str]) -> Version:
        """Add an exported zip as a new version."""
        job = self._session.run(_path(model, "import"), {}, Path(file))
        return Version(self._session.result(job))

    def models(self) -> list[Answer]:
        return self._session.items("/models")

    def model(self, model: str) -> Answer:
        """The model's `serving` and `latest` versions, and its `aliases`."""
        return self._session.call("GET", _path(model))

    def versions(self, model: str) -> list[Answer]:
        return self._session.items(_path(model, "versions"))

    def version(self, model: str, version: Selector = None) -> Version:
        """By default the serving version, or the newest if none is serving."""
        selector = _answering(self.model(model)) if version is None else version
        return Version(self._session.call("GET", _path(model, f"versions/{segment(selector)}")))

    def delete_version(self, model: str, version: int, *, force: bool = False) -> None:
        """A version whose decisions the log holds needs `force`."""
        path = _path(model, f"versions/{segment(version)}")
        self._session.call("DELETE", path, force=force or None)

    def delete_model(self, model: str) -> None:
        self._session.call("DELETE", _path(model))

    def _measure(
        self,
        model: str,
        route: str,
        data: Data | None,
        fields: dict[str, Any],
        version: Selector = None,
    ) -> Answer:
        if data is None or named_data(data):
            body = fields | {"data": named_data(data) or None}
            return self._session.result(
                self._session.run(_path(model, route), body, version=version)
            )
        path, form = _path(model, f"{route}/file"), _merge(tables.read_options(data), fields)
        with tables.as_file(data) as file:
            job = self._session.run(path, form, file, version=version)
        return self._session.result(job)

    def _run_on(
        self, path: str, data: Table, fields: dict[str, Any], version: Selector = None
    ) -> Answer:
        """A job on a route that takes either a file or `data`."""
        if source := external_data(data):
            return self._session.run(path, fields | {"data": source}, version=version)
        with tables.as_file(data) as file:
            return self._session.run(path, fields, file, version=version)

    def _save(self, path: str, output: str | os.PathLike[str] | IO[bytes], **query: Any) -> None:
        """The download is whole before `output` is touched."""
        with tempfile.TemporaryFile() as file:
            self._session.download(path, file, **query)
            if isinstance(output, str | os.PathLike):
                with Path(output).open("wb") as target:
                    shutil.copyfileobj(file, target)
            else:
                shutil.copyfileobj(file, output)


def _path(model: str, route: str = "") -> str:
    return f"/models/{segment(model)}/{route}".rstrip("/")


def _suffix(output: object) -> str:
    return Path(output).suffix.lower() if isinstance(output, str | os.PathLike) else ""


def _answering(model: Answer, alias: str = "production") -> int:
    """The alias's version or, if it is not set, the serving one, or else the newest."""
    return int(model.aliases.get(alias, model.serving or model.latest))


def _with_gate(fields: dict[str, Any]) -> dict[str, Any]:
    """`promote="better"` is short for the API's `{"if": "better"}`."""
    condition = fields.get("promote")
    return fields | {"promote": {"if": condition}} if isinstance(condition, str) else fields


def _merge(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The given fields win. Within an object such as `types`, they win key by key."""
    both = {
        name: defaults[name] | given[name]
        for name in defaults.keys() & given.keys()
        if isinstance(defaults[name], dict) and isinstance(given[name], dict)
    }
    return defaults | given | both
