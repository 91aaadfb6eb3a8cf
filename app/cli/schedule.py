"""The command that sets, shows and runs a model's schedule."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option

from app.cli import display
from app.cli.connection import connect
from app.cli.options import LOCAL, AsJson, Key, Url
from app.cli.replacing import HELD_BACK

STEPS = ("outcomes", "retrain", "score")


def schedule(
    model: str,
    file: Annotated[
        Path | None, Argument(exists=True, dir_okay=False, help="The schedule to set, as JSON.")
    ] = None,
    run: Annotated[bool, Option("--run", help="Run it now, and wait.")] = False,
    as_of: Annotated[str | None, Option(help="The date to --run for. Default: today.")] = None,
    runs: Annotated[bool, Option("--runs", help="List the last 20 runs.")] = False,
    delete: Annotated[bool, Option("--delete", help="Delete it, and cancel its run.")] = False,
    url: Url = LOCAL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Show, set or run a model's schedule. A run exits with 1 if a step fails, or 3 if held."""
    if sum([file is not None, run, runs, delete]) > 1:
        raise BadParameter("Give only one of FILE, --run, --runs and --delete.")
    if as_of is not None and not run:
        raise BadParameter("--as-of applies only with --run.")
    fields = _read_schedule(file) if file else {}
    with connect(url, key) as client:
        if delete:
            client.delete_schedule(model)
            print(f"Deleted the schedule of {model}.")
        elif runs:
            (display.show_json if as_json else _show_runs)(client.schedule_runs(model, limit=20))
        elif run:
            ended = client.run_schedule(model, as_of)
            (display.show_json if as_json else _show_run)(ended)
            raise Exit({"failed": 1, "held": HELD_BACK}.get(ended.state, 0))
        else:
            (display.show_json if as_json else _show_schedule)(client.schedule(model, **fields))


def _read_schedule(file: Path) -> dict[str, Any]:
    try:
        fields = json.loads(file.read_bytes())
    except ValueError as error:
        raise BadParameter(f"{file} is not JSON: {error}") from None
    if not isinstance(fields, dict) or "cron" not in fields or fields.keys() & {"self", "model"}:
        raise BadParameter(f"{file} must hold a JSON object of `cron` and the steps.")
    return fields


def _show_schedule(found: dict[str, Any]) -> None:
    steps = ", ".join(step for step in STEPS if found[step])
    when = f"{display.printable(found['cron'])} ({found['timezone']})"
    print(
        f"{found['model']} runs {steps} at {when}. The next run is due at {found['next_run_at']}."
    )
    if found["last_run"]:
        _show_run(found["last_run"])
    for kind, notices in ("Warning", found["warnings"]), ("Alert", found["alerts"]):
        for notice in notices:
            print(f"{kind}: {display.printable(notice['message'])}")


def _show_run(run: dict[str, Any]) -> None:
    print(f"The run for {run['as_of']}: {run['state']}.")
    for name in filter(run.get, STEPS):
        print(f"  {name}: {run[name]['state']}. {display.printable(_outcome(run[name]))}")


def _outcome(step: dict[str, Any]) -> str:
    answer = step["answer"]
    if step["reason"]:
        return str(step["reason"])
    if "matched" in answer:
        return "{matched:,} matched, {unmatched:,} unmatched, {ambiguous:,} ambiguous.".format(
            **answer
        )
    where = f" into {answer['output']['table']}" if answer.get("output") else ""
    return (
        f"Scored {display.counted_rows(answer['rows'])}{where}, {answer['errors']:,} with an error."
    )


def _show_runs(runs: list[Any]) -> None:
    rows = [
        [run["as_of"], run["state"], *(run[step] and run[step]["state"] for step in STEPS)]
        for run in runs
    ]
    display.show_table(["as_of", "state", *STEPS], rows)
