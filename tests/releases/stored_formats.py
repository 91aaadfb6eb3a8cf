"""Every name that the service stores, apart from the database's tables and columns.

`stored/` keeps these for each release, and `test_stored_formats.py` compares them with the code.
An optional field may be added with no change there. To rename a stored field in the code, give it
its old name as an alias. A new kind of stored document needs a line in `DOCUMENTS`.
"""

import json
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import TypeAdapter

from app.classifiers.catalogue import CLASSIFIERS
from app.compute.arrays import declared_arrays
from app.evaluation.schemas import Comparison, Evaluation
from app.jobs.job import CATEGORIES, Failure, JobResult
from app.pipeline.drift import DriftReference
from app.pipeline.encoder import Encoder
from app.pipeline.model import _Document
from app.pipeline.postprocessing import CALIBRATORS, Conformal
from app.registry.artifact import Manifest
from app.registry.versions import ReportSummary
from app.tables.files.profile import Profile
from app.tasks.__main__ import TASKS
from app.tasks.specs import FileTraining
from app.training.report import Report

STORED = Path(__file__).parent / "stored"

DOCUMENTS = {
    "manifest": Manifest,
    "manifest.pipeline": _Document,
    **{f"manifest.pipeline.params of {name}": kind.Params for name, kind in CLASSIFIERS.items()},
    "versions.report": Report,
    "versions.synopsis": ReportSummary,
    "datasets.profile": Profile,
    **{f"jobs.arguments of {arguments.kind}": arguments for arguments in TASKS},
    "jobs.arguments.form of train": FileTraining,
    "jobs.error": Failure,
    "jobs.error.category": Literal[*CATEGORIES],
    "jobs.result": JobResult,
    "jobs.result.text of evaluate": Evaluation,
    "jobs.result.text of compare": Comparison,
}
FITTED_PARTS = {
    "encoder": Encoder,
    "reference": DriftReference,
    "conformal": Conformal,
    **{f"classifier {name}": kind for name, kind in CLASSIFIERS.items()},
    **{f"calibrator {name}": kind for name, kind in CALIBRATORS.items()},
}


def stored_formats():
    """Each part's arrays, and each document's JSON Schema with references as in OpenAPI."""
    schemas, shared = TypeAdapter.json_schemas(
        [(name, "validation", TypeAdapter(kind)) for name, kind in DOCUMENTS.items()],
        ref_template="#/components/schemas/{model}",
    )
    return {
        "arrays": {part: _arrays(kind) for part, kind in FITTED_PARTS.items()},
        "documents": {name: schema for (name, _), schema in schemas.items()},
        "components": {"schemas": shared["$defs"]},
    }


def record_stored_formats(release):
    text = json.dumps(_without_prose(stored_formats()), indent=1)
    (STORED / f"{release}.json").write_text(text + "\n")


def _arrays(kind):
    return {
        name: f"{len(axes)}-d {np.dtype(dtype).name}" for name, dtype, axes in declared_arrays(kind)
    }


def _without_prose(node):
    if not isinstance(node, dict):
        return node
    return {
        key: _without_prose(value)
        for key, value in node.items()
        if not (key in ("title", "description") and isinstance(value, str))
    }
