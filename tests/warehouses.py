"""A user's own database, and a table of customers by month to put in it."""

import json
from datetime import date

import numpy as np
import pandas as pd
from sqlalchemy import NullPool, create_engine

from tests.uploads import created

PANEL = {"target": "gone", "id_column": "customer", "time_column": "month", "algorithm": "logistic"}


class Warehouse:
    def __init__(self, url):
        self.url, self.is_sqlite = url, url.startswith("sqlite")
        self.engine = create_engine(
            url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool
        )

    def setting(self, *writable):
        return json.dumps({"warehouse": {"url": self.url, "write": writable}})

    def run(self, statement):
        with self.engine.begin() as connection:
            result = connection.exec_driver_sql(
                statement, execution_options={"no_parameters": True}
            )
            return list(map(tuple, result)) if result.returns_rows else None

    def load(self, table, frame):
        frame.to_sql(table, self.engine, index=False, if_exists="append")


def query(text, **more):
    return {"connection": "warehouse", "query": text, **more}


def output(table="scores", **more):
    return {"connection": "warehouse", "table": table, **more}


def month(number, rows=300, cents=False, seed=None):
    """Customers who pay more, or who are on `plus`, leave more often."""
    rng = np.random.default_rng(number if seed is None else seed)
    fee, plan = rng.uniform(20, 80, rows).round(2), rng.choice(["basic", "plus"], rows)
    chances = 1 / (1 + np.exp(-((fee - 55) / 10 + (plan == "plus"))))
    return pd.DataFrame(
        {
            "customer": [f"C{at:04d}" for at in range(rows)],
            "month": date(2025, number, 1),
            "fee": fee * (100 if cents else 1),
            "plan": plan,
            "gone": np.where(rng.random(rows) < chances, "yes", "no"),
        }
    )


def train_on(client, name, text, **fields):
    body = PANEL | {"data": query(text)} | fields
    return created(client.post(f"/models/{name}/train?wait=120", json=body))


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()
