"""Stored tables, and the form that trains on one."""

import re
import unicodedata
from fnmatch import fnmatchcase
from itertools import chain, count
from typing import get_args

from fastapi import APIRouter, Request, Response

from app.api.auth.keys import caller_of
from app.api.dependencies import PageNewestFirst
from app.api.routes.datasets import DatasetId
from app.api.services import Services, ServicesDep
from app.config.roles import Role, Roles
from app.console.column_list import column_row
from app.console.model_page import connections, running_jobs
from app.console.pages import CONSOLE, page
from app.console.setting_fields import training_fields
from app.core.values import ColumnType
from app.jobs.job import UNFINISHED
from app.storage.pagination import Paging
from app.training.request import ALGORITHMS

MAX_STEM = 56  # A name has up to 63 characters, and may need a number.

router = APIRouter(prefix=f"{CONSOLE}/datasets")


@router.get("")
def show_datasets(request: Request, services: ServicesDep, paging: PageNewestFirst) -> Response:
    return page(
        request,
        "datasets",
        datasets=services.registry.datasets.page(paging),
        running=running_jobs(request, services),
        connections=connections(request, services),
    )


@router.get("/{id}")
def show_dataset(dataset_id: DatasetId, request: Request, services: ServicesDep) -> Response:
    dataset = services.registry.datasets.get(dataset_id)
    return page(
        request,
        "dataset",
        dataset=dataset,
        running=running_jobs(request, services),
        rows=[column_row(column) for column in dataset.columns],
        types=get_args(ColumnType),
        algorithms=ALGORITHMS,
        fields=training_fields(),
        name=_free_name(_stem(dataset.name), caller_of(request.scope).roles, services),
        models=services.registry.models.page(Paging()).items,
    )


def _stem(filename: str) -> str:
    """What a model's name can hold of a file's name or a location's last part."""
    stem = filename.rstrip("/").rpartition("/")[2].partition(".")[0]
    letters = unicodedata.normalize("NFKD", stem.casefold())
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.sub(r"[^a-z0-9_]+", "-", plain).strip("-_")[:MAX_STEM] or "model"


def _free_name(stem: str, roles: Roles, services: Services) -> str:
    """A name that the caller may train under. It is a new one, unless their role names just one."""
    pattern = roles.patterns(Role.TRAIN)[0]
    if "*" not in pattern:
        return pattern
    stems = chain([stem], (f"{stem}-{number}" for number in count(2)))
    names = (one if fnmatchcase(one, pattern) else pattern.replace("*", one) for one in stems)
    return next(name for name in names if not _is_taken(name, services))


def _is_taken(name: str, services: Services) -> bool:
    """A model whose first version is still being trained has its name already."""
    jobs = (services.queue.page(Paging(1), state, name).items for state in UNFINISHED)
    return bool(services.registry.models.state(name).versions) or any(jobs)
