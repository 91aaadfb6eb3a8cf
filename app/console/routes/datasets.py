"""Stored tables, and the form that trains on one."""

import re

from fastapi import APIRouter, Request, Response

from app.api.dependencies import PageNewestFirst
from app.api.routes.datasets import DatasetId
from app.api.services import ServicesDep
from app.console.pages import CONSOLE, page
from app.storage.pagination import Paging
from app.training.request import ALGORITHMS

router = APIRouter(prefix=f"{CONSOLE}/datasets")


@router.get("")
def show_datasets(request: Request, services: ServicesDep, paging: PageNewestFirst) -> Response:
    return page(request, "datasets", datasets=services.registry.datasets.page(paging))


@router.get("/{id}")
def show_dataset(dataset_id: DatasetId, request: Request, services: ServicesDep) -> Response:
    dataset = services.registry.datasets.get(dataset_id)
    return page(
        request,
        "dataset",
        dataset=dataset,
        algorithms=ALGORITHMS,
        name=_model_name(dataset.name),
        models=services.registry.models.page(Paging()).items,
    )


def _model_name(filename: str) -> str:
    stem = filename.lower().partition(".")[0]
    return re.sub(r"[^a-z0-9_]+", "-", stem).strip("-_")[:63] or "model"
