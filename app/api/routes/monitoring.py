"""Routes that show and change a model's monitoring settings, and that read its monitor."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from sqlalchemy import Connection

from app.api.auth.keys import caller_of
from app.api.dependencies import ModelName
from app.api.fields import FieldsQuery, json_response
from app.api.http import bodies
from app.api.http.problems import problem_responses
from app.api.openapi import accepts
from app.api.services import Services, ServicesDep
from app.config.roles import Role
from app.config.webhook_urls import WebhookUrl, require_allowed_webhook
from app.core.errors import Conflict, Invalid, NotFound, TooLarge
from app.core.values import Moment, listed, quoted
from app.monitoring.alert_checks import announce_again
from app.monitoring.schemas import MonitorReport, PeriodLength
from app.monitoring.webhook_messages import WebhookMessage
from app.monitoring.webhooks import read_failures
from app.pipeline.cells import ClassMatcher
from app.registry.models import NAME, change_monitoring, read_state
from app.registry.monitoring import Monitoring, WebhookStatus
from app.storage.offload import in_storage_thread

router = APIRouter(prefix="/models/{name}", tags=["Monitor"], responses=problem_responses(NotFound))


@router.get("/monitor", response_model=MonitorReport)
@in_storage_thread
def get_monitor(
    name: ModelName,
    services: ServicesDep,
    version: Annotated[
        str | None,
        Query(
            pattern=NAME,
            description="A number, an alias, `latest`, or `all` for what callers got from "
            "whichever version answered. Default: the serving version.",
        ),
    ] = None,
    since: Annotated[
        Moment | None,
        Query(
            description="A date or a time, in UTC unless it has an offset. Default: 7 days back, "
            "or 12 months with `by=month`."
        ),
    ] = None,
    until: Annotated[Moment | None, Query(description="Exclusive. Default: now.")] = None,
    by: Annotated[PeriodLength, Query(description="The length of each period.")] = "day",
    fields: FieldsQuery = None,
) -> Response:
    """What a version has served: its drift, its expected and measured performance, and alerts."""
    services.flush_traffic()
    report = services.monitor.report(name, version, since, until, by)
    return json_response(report.model_dump_json(by_alias=True), fields)


@router.get("/monitoring")
def get_monitoring(name: ModelName, request: Request, services: ServicesDep) -> Monitoring:
    """A model's monitoring settings. Only an admin sees the webhook's path and its secret."""
    with services.database.read() as connection:
        monitoring = _with_status(connection, services, name)
    if caller_of(request.scope).role >= Role.ADMIN:
        return monitoring
    origin = monitoring.webhook and f"{WebhookUrl.parse(monitoring.webhook).origin}/…"
    return monitoring.model_copy(update={"webhook": origin, "webhook_secret": None})


def _with_status(connection: Connection, services: Services, name: str) -> Monitoring:
    state = read_state(connection, name)
    state.require_exists()
    status = services.webhooks.status(connection, state)
    return state.monitoring.model_copy(update={"webhook_status": status})


async def _changes(request: Request, services: ServicesDep) -> Monitoring:
    return await bodies.parse(request, services.settings, Monitoring)


@router.put("/monitoring", responses=problem_responses(TooLarge))
@accepts(Monitoring, log={"log": True})
def set_monitoring(
    name: ModelName, changes: Annotated[Monitoring, Depends(_changes)], services: ServicesDep
) -> Monitoring:
    """Change the settings that the body names, and keep the others."""
    if changes.webhook is not None:
        require_allowed_webhook(changes.webhook, services.settings.webhook_prefixes)
    _check_names(services, name, changes)
    with services.database.write() as connection:
        before, after = change_monitoring(connection, name, changes)
        if before.receiver != after.receiver:
            announce_again(connection, services.webhooks, name)
        monitoring = _with_status(connection, services, name)
    services.predictors.refresh()
    return monitoring


@router.post("/monitoring/test", responses=problem_responses(Conflict))
def send_test_message(name: ModelName, services: ServicesDep) -> WebhookStatus:
    """Send the webhook a test message now. One that works again is told of the open alerts."""
    state, webhooks = services.registry.models.state(name), services.webhooks
    message = WebhookMessage.of("test", name, state.serving_or_latest(), [])
    if state.monitoring.webhook is None:
        detail = (
            f"The model {quoted(name)} has no webhook. Set one with PUT /models/{name}/monitoring."
        )
        raise Conflict("no_webhook", detail)
    attempt = webhooks.send(message, state.monitoring)
    with services.database.write() as connection:
        if attempt.failure is None and read_failures(connection).get(name):
            announce_again(connection, webhooks, name)
        webhooks.record(connection, name, attempt)
        status = webhooks.status(connection, state)
    assert status is not None
    return status


def _check_names(services: Services, name: str, changes: Monitoring) -> None:
    """Refuse a class or a feature that neither the serving version nor the newest has."""
    if changes.default_outcome is None and not changes.ignore:
        return
    state = services.registry.models.state(name)
    numbers = dict.fromkeys([state.serving_or_latest(), state.latest])
    versions = [services.registry.versions.get(name, str(number)) for number in numbers]
    label = changes.default_outcome
    if label is not None and all(ClassMatcher(v.classes).find(label) is None for v in versions):
        detail = f"{quoted(label)} is none of the model's classes, {listed(versions[0].classes)}."
        raise Invalid.at(["default_outcome"], "unknown_class", detail)
    known = {*state.monitoring.ignore, *(f.name for version in versions for f in version.features)}
    if unknown := [feature for feature in changes.ignore if feature not in known]:
        detail = f"`ignore` names {listed(unknown)}, and the model has no such feature."
        raise Invalid.at(["ignore"], "invalid_request", detail)
