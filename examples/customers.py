"""Write nine monthly snapshots of a made-up company's customers, for the guide.

    python examples/customers.py

`2025-01.csv` and the others hold who was a customer on the first of that month. `left` says who
cancelled during it. In April a price rise starts to drive away the customers on `plus`. In June
the billing system sends `fee` in cents.
"""

import csv
import math
import random
from itertools import count
from pathlib import Path

CUSTOMERS = 4_000
FEES = {"basic": 20, "plus": 45, "pro": 80}

draw, numbers = random.Random(1), count(1)


def join(tenure):
    plan = draw.choice(list(FEES))
    return {
        "customer": f"C{next(numbers):05d}",
        "plan": plan,
        "contract": draw.choice(["monthly", "monthly", "yearly"]),
        "tenure": tenure,
        "fee": round(FEES[plan] * draw.uniform(0.8, 1.2), 2),
    }


def leaves(row, month):
    odds = -1.8 - 1.4 * (row["contract"] == "yearly") - 0.4 * math.log1p(row["tenure"])
    odds += 0.6 * row["complaints"] + 0.9 * (month >= 4 and row["plan"] == "plus")
    return draw.random() < 1 / (1 + math.exp(-odds))


customers = [join(draw.randrange(60)) for _ in range(CUSTOMERS)]
for month in range(1, 10):
    with Path(f"2025-{month:02d}.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["month", *customers[0], "complaints", "left"])
        writer.writeheader()
        for at, customer in enumerate(customers):
            row = customer | {"complaints": draw.choices(range(4), [60, 25, 10, 5])[0]}
            left = leaves(row, month)
            if month == 6:
                row["fee"] = round(100 * row["fee"])
            writer.writerow(
                row | {"month": f"2025-{month:02d}-01", "left": "yes" if left else "no"}
            )
            customers[at] = join(0) if left else customer | {"tenure": customer["tenure"] + 1}
