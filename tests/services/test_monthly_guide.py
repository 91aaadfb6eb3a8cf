"""The commands of the guide to schedules, on 18 simulated months of churn in PostgreSQL."""

import re
import runpy
import shlex
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tests.cli.test_remote import run
from tests.learning import DATA
from tests.receivers import receiving
from tests.servers import Server, eventually
from tests.warehouses import Warehouse, ok

PAGE = (Path(__file__).parents[2] / "docs/guides/churn-on-a-schedule.md").read_text()
SIMULATION = DATA.parent / "simulate" / "churn.py"
MONTHS = [str(day.date()) for day in pd.date_range("2025-01-01", periods=18, freq="MS")]
PRICE_RISE, IN_CENTS = MONTHS[12], MONTHS[15]

pytestmark = pytest.mark.skipif(not SIMULATION.exists(), reason="the simulation is not here")


@pytest.fixture(scope="module")
def history():
    table = pd.concat(runpy.run_path(SIMULATION)["make"]())
    labelled_on = pd.to_datetime(table.snapshot_date) + pd.DateOffset(months=2)
    return table.assign(labelled_on=labelled_on.dt.date)


def follow_the_page(server, receiver, folder):
    (schedule,) = re.findall(r"```json\n(.*?)```", PAGE, re.DOTALL)
    (folder / "schedule.json").write_text(schedule)
    text = PAGE[PAGE.index("## Train") : PAGE.index("## Eighteen")].replace("\\\n", "")
    text = text.replace("https://hooks.slack.com", receiver.url)
    for line in re.findall(r"^classifyd (.*)", text, re.MULTILINE):
        result = run(
            server.url, *shlex.split(line.replace("schedule.json", f"{folder}/schedule.json"))
        )
        assert result.exit_code == 0, result.output


def test_one_schedule_writes_each_sound_month_learns_the_rise_and_holds_the_cents(
    postgres, history, tmp_path
):
    warehouse = Warehouse(postgres.new_database())
    warehouse.load("churn", history)
    with (
        receiving() as receiver,
        Server(
            tmp_path, connections=warehouse.setting("scores"), webhook_prefixes=receiver.url
        ) as server,
    ):
        follow_the_page(server, receiver, tmp_path)

        def ended():
            found = ok(server.client.get("/models/churn/schedule/runs?limit=1000"))["items"][::-1]
            return len(found) >= 18 and found[17]["finished_at"] and found[:18]

        runs = eventually(ended, 1800)
        eventually(lambda: any(IN_CENTS in body["text"] for _, body in receiver.received))
    scores = pd.read_sql("select * from scores", warehouse.engine)
    scored = scores.merge(history, on=["customerID", "snapshot_date"], validate="one_to_one")
    months = {str(day): rows for day, rows in scored.groupby("snapshot_date")}
    for number, each in enumerate(runs, 1):
        rows = months.get(each["as_of"])
        figures = () if rows is None else (rows.version.max(), *map("{:.3f}".format, measure(rows)))
        print(number, *(each[step]["state"] for step in ("outcomes", "retrain", "score")), *figures)

    assert [each["as_of"] for each in runs] == MONTHS
    sizes = history.groupby(history.snapshot_date.astype(str)).size().drop(IN_CENTS)
    assert ({day: len(rows) for day, rows in months.items()}, len(scores)) == (
        dict(sizes),
        sum(sizes),
    )
    trouble = [
        (each["as_of"], step, each[step]["state"])
        for each in runs
        for step in ("outcomes", "retrain", "score")
        if each[step]["state"] in ("held", "failed")
    ]
    # The labels of the month in cents come two months later.
    assert trouble == [(IN_CENTS, "score", "held"), (MONTHS[17], "retrain", "held")]
    assert [each["outcomes"]["answer"]["matched"] for each in runs[2:17]] == list(sizes[:15])
    alerts = [
        x for _, body in receiver.received for x in body["alerts"] if x["code"] == "schedule_failed"
    ]
    assert all(words in alerts[0]["message"] for words in (IN_CENTS, "'MonthlyCharges'"))

    (auc_before, left_before, said_before), (auc, left, said) = (
        measure(months[day]) for day in (PRICE_RISE, MONTHS[17])
    )
    assert said_before < left_before / 2
    assert said == pytest.approx(left, rel=0.35)
    assert auc > auc_before + 0.03


def measure(rows):
    """The ROC AUC, and of the customers whose price rose, who left and what the scores expected."""
    dsl = rows[rows.InternetService == "DSL"]
    auc = roc_auc_score(rows.Churn == "Yes", rows.probability_Yes)
    return auc, (dsl.Churn == "Yes").mean(), dsl.probability_Yes.mean()
