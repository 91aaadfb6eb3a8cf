"""When the result of a run's step starts an alert, and when it ends one."""

from datetime import date

from sqlalchemy import Connection

from app.core.values import listed
from app.monitoring.schedule_alerts import StepAlert, change_step_alerts, read_step_alerts
from app.monitoring.webhooks import Webhooks
from app.registry.models import read_state
from app.tasks.schedule.schemas import ScheduleRun, StepName, StepResult
from app.tasks.schedule.steps import AWAITS_APPROVAL


def update_alert(
    connection: Connection, webhooks: Webhooks, run: ScheduleRun, name: StepName, result: StepResult
) -> None:
    earlier = read_step_alerts(connection, run.model).get(name)
    undone = [day for day in (earlier.undone if earlier else ()) if day != run.as_of]
    step = f"The step `{name}` of the run for {run.as_of}"
    if result.state in ("held", "failed"):
        is_held = result.state == "held"
        alert = StepAlert(
            # Each version that awaits approval is news, and a fault that goes on is not.
            cause=str(result.job if result.code == AWAITS_APPROVAL else result.code),
            message=f"{step} {'was held' if is_held else 'failed'}. {result.reason}",
            is_held=is_held,
            version=(result.answer or {}).get("version"),
            undone=sorted([*undone, run.as_of]),
        )
        change_step_alerts(connection, webhooks, run.model, {name: alert})
    elif earlier and (result.state == "succeeded" or _ends_on_skip(connection, run, name, earlier)):
        # Repeating an old date says nothing about a later one.
        is_still_on = any(run.as_of < day <= run.started_at.date() for day in undone)
        left = earlier.model_copy(update={"undone": undone}) if is_still_on else None
        ended = "succeeded" if result.state == "succeeded" else "had nothing to do"
        resolution = f"{step} {ended}.{_left_undone(undone)}"
        change_step_alerts(connection, webhooks, run.model, {name: left}, resolution)


def end_alert_if_serving(connection: Connection, webhooks: Webhooks, model: str) -> None:
    """A retraining that was held needs no more attention once its version serves."""
    alert = read_step_alerts(connection, model).get("retrain")
    if alert and alert.version and alert.version == read_state(connection, model).find():
        resolution = f"Version {alert.version}, which was held, has been promoted."
        change_step_alerts(connection, webhooks, model, {"retrain": None}, resolution)


def _ends_on_skip(
    connection: Connection, run: ScheduleRun, name: StepName, alert: StepAlert
) -> bool:
    """Finding no new rows shows that a source is back, but not that its rows are sound."""
    if not alert.is_held:
        return True
    state = read_state(connection, run.model)
    return name == "retrain" and state.latest in state.aliases.values()  # Promoted by hand.


def _left_undone(days: list[date]) -> str:
    if not days:
        return ""
    return (
        f" It has not succeeded for {listed(map(str, days))}. Run any date that matters again, "
        "with `as_of`."
    )
