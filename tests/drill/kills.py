"""Hard kills of servers and workers while they train, run a schedule, predict and log."""

import math
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import pairwise

from tests.drill.cluster import START_SECONDS, Cluster
from tests.drill.load import Orders, every, repeating, until_answered
from tests.drill.monitoring import PROMISED_SECONDS, Traffic
from tests.servers import eventually
from tests.warehouses import Warehouse, month, ok, output, query, train_on

ROWS = 200
REPORT_EVERY = 10
MAX_OVERDUE = 10
ATTEMPTS = 100
"""Kills come so often here that a sound job could use up the usual five."""
PATH = "/models/scheduled"
COLUMNS = "select customer, month, fee, plan, gone from churn"


class Runs:
    """A schedule that catches up on overdue dates, and is then run by hand for ever earlier ones.

    Each date has new rows. So each run joins the outcomes of the run before, makes one version, and
    writes and logs its scores once.
    """

    def __init__(self, cluster, warehouse, overdue):
        self._clients, self._warehouse, self._days = cluster.clients, warehouse, []
        last_due = datetime.now(UTC) - timedelta(hours=12)  # No other falls due during the drill.
        for back in range(overdue, -1, -1):
            self._load(last_due.date() - timedelta(back))
        train_on(self._clients[0], "scheduled", f"{COLUMNS} where batch = 0")
        current = query(f"{COLUMNS} where month = :as_of")
        before = "select min(batch) - 1 from churn where month = :as_of"
        schedule = {
            "cron": f"0 {last_due.hour} * * *",
            "start": str(self._days[1]),
            "outcomes": {"data": query(f"{COLUMNS} where batch = ({before})")},
            "retrain": {"data": current, "promote": {"if": "better", "accept_data": True}},
            "score": {"data": current, "output": output(), "accept_data": True},
        }
        ok(self._clients[0].put(f"{PATH}/schedule", json=schedule))

    def _load(self, day):
        batch = len(self._days)
        self._warehouse.load("churn", month(1, ROWS, seed=batch).assign(month=day, batch=batch))
        self._days.append(day)

    def _have_ended(self):
        last = ok(until_answered(self._clients, "GET", f"{PATH}/schedule"))["last_run"]
        return last and last["finished_at"] and last["as_of"] == str(self._days[-1])

    def keep_going(self):
        if self._have_ended():
            self._load(day := min(self._days) - timedelta(1))
            sent = {"json": {"as_of": str(day)}, "headers": {"Idempotency-Key": str(day)}}
            until_answered(self._clients, "POST", f"{PATH}/schedule/run?wait=0", **sent)

    def audit(self):
        eventually(self._have_ended, 600)
        client, days = self._clients[0], self._days[1:]
        runs = every(client, f"{PATH}/schedule/runs")[::-1]
        assert [run["as_of"] for run in runs] == list(map(str, days))
        assert all(a["finished_at"] <= b["started_at"] for a, b in pairwise(runs))
        for run in runs:
            states = [run[step]["state"] for step in ("outcomes", "retrain", "score")]
            assert states == ["succeeded"] * 3, run
        assert len(every(client, f"{PATH}/versions")) == 1 + len(days)
        written = "select month, count(*), count(distinct customer) from scores group by 1"
        assert sorted(self._warehouse.run(written)) == [(day, ROWS, ROWS) for day in sorted(days)]
        logged = [
            (record["time"][:10], record["outcome"] is not None)
            for record in every(client, f"{PATH}/predictions", limit=1000)
        ]
        assert sorted(logged) == sorted([(str(day), day != days[-1]) for day in days] * ROWS)
        counted = client.get(f"{PATH}/monitor", params={"version": "all", "since": min(days)})
        assert ok(counted)["rows"] == len(logged)
        return every(client, "/jobs", model="scheduled")


def kills(folder, postgres, backend, count, random, minutes=math.inf):
    warehouse, times = Warehouse(postgres.new_database()), defaultdict(list)
    settings = {"connections": warehouse.setting("scores"), "job_attempts": ATTEMPTS}
    with Cluster(folder, **settings, **backend) as cluster:
        traffic, orders = Traffic(cluster), Orders(cluster, "killed")
        runs = Runs(cluster, warehouse, min(count // 5 + 1, MAX_OVERDUE))
        # A replica lives for about ten seconds here, so a longer wait might never be answered.
        callers = [runs.keep_going, *(partial(orders.place, wait) for wait in (0, 4))]
        made, deadline = 0, time.monotonic() + 60 * minutes
        with traffic.flowing(), repeating(callers, pause=2):
            while made < count and time.monotonic() < deadline:
                time.sleep(random.uniform(0.5, 4))
                victim = random.choice(eventually(cluster.list_dispensable, START_SECONDS))
                times[victim].append(time.monotonic())
                victim.crash()
                made += 1
                if made % REPORT_EVERY == 0:
                    print(f"{made} kills, {len(traffic.answered)} rows answered", flush=True)
            cluster.wait()
        time.sleep(PROMISED_SECONDS)
        trainings, steps = orders.audit(), runs.audit()
        rows = traffic.assert_only_the_last_are_lost([times[one] for one in cluster.replicas])
    return {
        "kills": made,
        "training requests, each with one version": len(trainings),
        "runs, each made once": sum(job["kind"] == "run" for job in steps),
        "jobs that started again": sum(job["attempt"] > 1 for job in trainings + steps),
        **rows,
    }
