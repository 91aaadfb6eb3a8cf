"""Queries, written scores and schedules, through the Python client and the command line."""

import json
from datetime import date

import pandas as pd
import pytest

from classifyd import Client, Query
from tests.cli.test_remote import run
from tests.receivers import receiving
from tests.servers import Server
from tests.warehouses import PANEL, Warehouse, month, output

MONTH = "select * from churn where month = :as_of"
STEPS = {
    "retrain": {"data": Query("warehouse", "select * from churn where month < :as_of")},
    "score": {"data": Query("warehouse", MONTH), "output": output()},
}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    warehouse = Warehouse(f"sqlite:///{folder}/warehouse.db")
    warehouse.load("churn", pd.concat([month(1), month(2), month(3, cents=True)]))
    with (
        receiving() as receiver,
        Server(
            folder, connections=warehouse.setting("scores"), webhook_prefixes=receiver.url
        ) as server,
    ):
        server.receiver = receiver
        yield server


def test_the_client_takes_a_query_wherever_it_takes_a_table(site, name):
    january, february = (Query("warehouse", MONTH, date(2025, number, 1)) for number in (1, 2))
    with Client(site.url, warn=False) as api:
        assert [each.write for each in api.connections()] == [["scores"]]
        assert api.upload(january).checksum == api.train(name, january, **PANEL).checksum
        assert api.retrain(name, february, append=True).rows == 600
        api.monitoring(name, log=True)
        assert list(api.predict(name, february).prediction) == list(
            api.predict(name, month(2)).prediction
        )
        assert api.score(name, february, output()).summary.output.rows == 300
        assert api.outcomes(name, february).matched == 300
        assert api.evaluate(name, february).metrics.rows == api.drift(name, february).rows == 300
        assert api.compare(name, [1, 2], february).changes.rows == 300

        assert api.schedule(name, "0 6 29 2 *", **STEPS) == api.schedule(name)
        ended = api.run_schedule(name, date(2025, 3, 1))
        assert (ended.score.state, api.schedule_runs(name)) == ("held", [ended])
        api.delete_schedule(name)


def test_the_commands_take_a_query_wherever_they_take_a_file(site, name, tmp_path):
    def command(*arguments, month=None, exits=0):
        rows = ["--connection", "warehouse", "--query", MONTH, "--as-of", f"2025-0{month}-01"]
        result = run(site.url, *arguments, *(rows if month else ()))
        assert result.exit_code == exits, result.output
        return result.output

    panel = ["--id-column", "customer", "--time-column", "month", "--exclude", "plan"]
    command("train", "--name", name, "--target", "gone", "--algorithm", "lda", *panel, month=1)
    assert "600 rows" in command("retrain", name, "--append", month=2)
    command("monitoring", name, "--log")
    top = command("predict", name, "--top", "0.1", "--keep", "fee,plan", month=2)
    assert ('"fee","plan"' in top, top.count('"C0')) == (True, 30)
    assert "Wrote 300 rows to scores" in command(
        "predict", name, "--output-table", "scores", month=2
    )
    assert "suspect" in command("predict", name, "--output-table", "scores", month=3, exits=1)
    assert json.loads(command("outcomes", name, "--json", month=2))["matched"] == 300
    assert json.loads(command("evaluate", name, "--json", month=2))["metrics"]["rows"] == 300
    assert "300 rows" in command("compare", name, "--from", "1", month=2)
    assert "--connection" in command("predict", name, "--query", MONTH, exits=2)

    (file := tmp_path / "schedule.json").write_text(json.dumps({"cron": "0 6 29 2 *", **STEPS}))
    assert "-02-29T06:00" in command("schedule", name, file)
    assert "Scored 300 rows into scores" in command(
        "schedule", name, "--run", "--as-of", "2025-02-01"
    )
    assert "score: held" in command("schedule", name, "--run", "--as-of", "2025-03-01", exits=3)
    assert "2025-02-01" in command("schedule", name, "--runs")
    assert "Alert:" in command("schedule", name)
    command("schedule", name, "--delete")
    assert "has no schedule" in command("schedule", name, exits=1)

    site.receiver.statuses = [403]
    assert "403" in command(
        "monitoring", name, "--webhook", site.receiver.url, "--test-webhook", exits=1
    )
