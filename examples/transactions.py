"""Write a made-up card issuer's transactions, about 0.3% of them fraud, for the guide.

    python examples/transactions.py

`history.csv` has January to April: every fraud, and one in twenty of the other transactions.
`may.csv` has all of May, without labels. `chargebacks.csv` names the frauds among those.
"""

import csv
import math
import random
from datetime import datetime, timedelta
from pathlib import Path

PER_DAY = 1_500
CATEGORIES = {  # The mean log amount, the share online, and the risk in log odds.
    "grocery": (3.4, 0.05, -0.8),
    "restaurant": (3.1, 0.1, -0.6),
    "clothing": (4.0, 0.4, 0.0),
    "digital": (2.5, 1.0, 0.5),
    "electronics": (4.9, 0.6, 0.9),
    "travel": (5.3, 0.8, 0.4),
}

draw = random.Random(1)


def transaction(number):
    time = datetime(2025, 1, 1) + timedelta(seconds=86_400 * number // PER_DAY)
    category = draw.choices(list(CATEGORIES), [30, 30, 15, 10, 8, 7])[0]
    log_amount, share_online, risk = CATEGORIES[category]
    amount, online = math.exp(draw.gauss(log_amount, 1)), draw.random() < share_online
    foreign = draw.random() < (0.12 if online else 0.03)
    odds = -7.4 + risk + 1.2 * online + 1.8 * foreign + 1.8 * (time.hour < 5)
    odds += 0.4 * max(0, math.log(amount / 100))
    return {
        "txn_id": f"T{number:06d}",
        "timestamp": time.isoformat(),
        "category": category,
        "channel": "online" if online else "store",
        "foreign": "yes" if foreign else "no",
        "amount": round(amount, 2),
        "fraud": int(draw.random() < 1 / (1 + math.exp(-odds))),
    }


def write(name, columns, rows):
    with Path(name).open("w", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)


everything = [transaction(number) for number in range(151 * PER_DAY)]
history, may = everything[: 120 * PER_DAY], everything[120 * PER_DAY :]
names = list(everything[0])
write("history.csv", names, (row for row in history if row["fraud"] or draw.random() < 0.05))
write("may.csv", names[:-1], may)
write("chargebacks.csv", ["txn_id", "fraud"], (row for row in may if row["fraud"]))
