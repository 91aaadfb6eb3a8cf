"""Liveness and readiness probes."""

from typing import Literal

from fastapi import APIRouter

from app.api.http.problems import problem_responses
from app.api.services import ServicesDep
from app.core.errors import Unavailable
from app.core.values import Value

router = APIRouter(prefix="/health", tags=["Health"])


class Health(Value):
    status: Literal["ok", "degraded"] = "ok"
    """`degraded`: the database is down, and only the versions already loaded answer."""


@router.head("/live", include_in_schema=False)
@router.get("/live")
async def check_liveness() -> Health:
    """Succeeds whenever the process is running."""
    return Health()


@router.head("/ready", include_in_schema=False)
@router.get("/ready", responses=problem_responses(Unavailable))
async def check_readiness(services: ServicesDep) -> Health:
    """The service is not stopping, and it reaches its database or has versions loaded."""
    if services.shutdown.draining.is_set():
        raise Unavailable("shutting_down", "This server is stopping. Send requests to another.")
    # Replicas share the database. If its outage made them unready, none would be left to serve.
    predictors = services.predictors
    if predictors.database_reachable:
        return Health()
    if predictors.any_loaded:
        return Health(status="degraded")
    detail = "The database does not answer, and no version is loaded. The log has the cause."
    raise Unavailable("database_unavailable", detail)
