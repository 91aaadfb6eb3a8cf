"""The version that a model's page shows."""

from typing import Annotated

from fastapi import Depends, Request

from app.api.auth.keys import caller_of
from app.api.auth.version_access import get_visible_version
from app.api.dependencies import ModelName, Selector
from app.api.services import ServicesDep
from app.registry.versions import Version
from app.serving.predictor import Predictor
from app.storage.offload import in_storage_thread


@in_storage_thread
def _version(
    request: Request, services: ServicesDep, name: ModelName, version: Selector = None
) -> Version:
    """A page opens even if no version is serving, since one is promoted from there."""
    selector = version or str(services.registry.models.state(name).serving_or_latest())
    return get_visible_version(services, caller_of(request.scope), name, selector)


ShownVersion = Annotated[Version, Depends(_version)]


async def _predictor(services: ServicesDep, shown: ShownVersion) -> Predictor:
    return await services.predictors.get(shown.model, str(shown.version))


ShownPredictor = Annotated[Predictor, Depends(_predictor)]
