"""Stored tables, and the form that trains on one."""

import re

from fastapi import APIRouter, Request, Response

from app.api.parameters import NewestFirst
from app.api.routes.datasets import DatasetId
from app.api.services import Service
from app.console.pages import CONSOLE, page
from app.storage.pages import Window
from app.training.request import ALGORITHMS

router = APIRouter(prefix=f"{CONSOLE}/datasets")


@router.get("")
def show_datasets(request: Request, services: Service, window: NewestFirst) -> Response:
    return page(request, "datasets", datasets=services.registry.datasets.page(window))


@router.get("/{id}")
def show_dataset(dataset_id: DatasetId, request: Request, services: Service) -> Response:
    dataset = services.registry.datasets.get(dataset_id)
    return page(
        request,
        "dataset",
        dataset=dataset,
        algorithms=ALGORITHMS,
        name=_model_name(dataset.name),
        models=services.registry.models.page(Window()).items,
    )


def _model_name(filename: str) -> str:
    stem = filename.lower().partition(".")[0]
    return re.sub(r"[^a-z0-9_]+", "-", stem).strip("-_")[:63] or "model"
