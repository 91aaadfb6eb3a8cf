"""Probes for an orchestrator."""

from typing import Literal

from fastapi import APIRouter

from app.api.problems import problems
from app.api.services import Service
from app.errors import Unavailable
from app.values import Value

router = APIRouter(prefix="/health", tags=["Health"])


class Health(Value):
    status: Literal["ok"] = "ok"


@router.get("/live")
async def check_liveness() -> Health:
    """The process answers."""
    return Health()


@router.get("/ready", responses=problems(Unavailable))
def check_readiness(services: Service) -> Health:
    """The service has started, and reaches its database."""
    with services.database.read():
        return Health()
