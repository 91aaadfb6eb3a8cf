"""Seeded loan applicants, whose income and district follow their race."""

import numpy as np

from tests.replacing import train

SPEC = {"algorithm": "logistic", "target": "bad", "protected": ["race"], "exclude": ["age"]}


def applicants(n=1_200, seed=0, gap=1.2):
    rng = np.random.default_rng(seed)
    race = rng.choice(["amber", "blue", "coral"], n, p=[0.55, 0.3, 0.15])
    income = rng.normal(size=n) - gap * (race == "blue")
    debt = rng.normal(size=n)
    is_east = rng.random(n) < np.where(race == "coral", 0.8, 0.2)
    bad = rng.random(n) < 1 / (1 + np.exp(1.5 + 1.3 * income - debt))
    columns = {
        "income": income.round(3),
        "debt": debt.round(3),
        "district": np.where(is_east, "east", "west"),
        "race": race,
        "age": rng.integers(18, 80, n),
        "bad": np.where(bad, "yes", "no"),
    }
    cells = zip(*(each.tolist() for each in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in cells]


def train_lender(client, name, rows=None, **fields):
    return train(client, name, rows or applicants(), **SPEC | fields)


def by_value(fairness, column="race"):
    return {group["value"]: group for group in fairness if group["column"] == column}
