"""A schedule that catches up on many dates while its cluster's processes are killed."""

import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from tests.drill.cluster import Cluster
from tests.servers import eventually
from tests.warehouses import Warehouse, month, ok, output, query, train_on

ROWS = 200


def kills_during_runs(folder, postgres, backend, dates, random):
    """Each date has new rows, so each run makes one version, and writes its scores once."""
    warehouse, today = Warehouse(postgres.new_database()), datetime.now(UTC).date()
    days = [today - timedelta(back) for back in range(dates, -1, -1)]
    for number, day in enumerate(days):
        warehouse.load("churn", month(1 + number % 12, ROWS).assign(month=day, batch=number))
    warehouse.run("update churn set fee = fee + batch / 1000.0")
    columns = "select customer, month, fee, plan, gone from churn"
    current = query(f"{columns} where month = :as_of")
    schedule = {
        "cron": "0 0 * * *",
        "start": str(days[1]),
        "retrain": {"data": current},
        "score": {"data": current, "output": output()},
    }
    with Cluster(folder, connections=warehouse.setting("scores"), **backend) as cluster:
        client, kills = cluster.clients[0], 0
        train_on(client, "scheduled", f"{columns} where batch = 0")
        ok(client.put("/models/scheduled/schedule", json=schedule))

        def items(path):
            return ok(client.get(path, params={"limit": 1000}))["items"][::-1]

        def ended():
            return [run for run in items("/models/scheduled/schedule/runs") if run["finished_at"]]

        while len(ended()) < dates - 1:
            time.sleep(random.uniform(0.5, 4))
            random.choice(cluster.replicas + cluster.workers).crash()
            cluster.wait()
            kills += 1
        runs = eventually(lambda: (found := ended())[dates - 1 :] and found[:dates], 300)
        jobs, versions = items("/jobs"), items("/models/scheduled/versions")
    assert [run["as_of"] for run in runs] == list(map(str, days[1:]))
    assert all(a["finished_at"] <= b["started_at"] for a, b in pairwise(runs))
    assert {run[step]["state"] for run in runs for step in ("retrain", "score")} == {"succeeded"}
    assert len(versions) == 1 + dates
    written = "select month, count(*), count(distinct customer) from scores group by 1 order by 1"
    assert warehouse.run(written) == [(day, ROWS, ROWS) for day in days[1:]]
    return {
        "kills": kills,
        "dates, each run once": dates,
        "steps that started again": sum(job["attempt"] > 1 for job in jobs),
    }
