"""A seeded table of loan applications, whose true effects turn back and interact."""

import numpy as np

GRADES = ["A", "B", "C", "D"]
REGIONS = {f"r{k}": [-1.0, 0.0, 1.0][k % 3] for k in range(9)}
CODES = {-9: -1.0, -8: 2.0, -7: -1.0}


def applications(count=1_500, seed=0):
    """Return the rows, and 1 for each that defaulted."""
    rng = np.random.default_rng(seed)
    debt, income = rng.uniform(0, 1, count).round(3), rng.lognormal(10.5, 0.5, count).round()
    age, grade = rng.integers(20, 70, count), rng.integers(4, size=count)
    region = rng.choice(list(REGIONS), count)
    bureau = np.where(
        rng.random(count) < 0.3, rng.choice(list(CODES), count), rng.integers(0, 100, count)
    )
    log_odds = (
        2 * debt
        + np.sin(9 * debt) * np.where(age > 45, 1, -0.3)
        - 1.2 * (np.log(income) - 10.5)
        + 0.04 * (age - 45) * (grade - 1.5)
        + np.array([0, 0.8, 0.4, 1.2])[grade]
        + np.array([REGIONS[each] for each in region])
        + np.array([CODES.get(each, (50 - each) / 50) for each in bureau])
        - 2.5
    )
    columns = {
        "debt": debt,
        "income": np.where(rng.random(count) < 0.08, None, income),
        "age": age,
        "grade": np.array(GRADES)[grade],
        "region": region,
        "bureau": bureau,
    }
    cells = zip(*(column.tolist() for column in columns.values()), strict=True)
    rows = [dict(zip(columns, row, strict=True)) for row in cells]
    return rows, (rng.logistic(size=count) < log_odds).astype(int)
