"""Fits optbinning's monotone scorecard to one CSV file, and scores another in whole points.

It prints the points and its CPU time, as JSON. The last column is 1 for a bad risk.
"""

import json
import sys
import time

import pandas as pd
from optbinning import BinningProcess, Scorecard
from sklearn.linear_model import LogisticRegression

train, test = (pd.read_csv(path) for path in sys.argv[1:])
names = list(train.columns[:-1])
numbers = list(train[names].select_dtypes("number"))
train, test = (
    x.astype({name: object for name in names if name not in numbers}) for x in (train, test)
)
started = time.process_time()
card = Scorecard(
    BinningProcess(
        names,
        categorical_variables=[name for name in names if name not in numbers],
        binning_fit_params={name: {"monotonic_trend": "auto_asc_desc"} for name in numbers},
    ),
    LogisticRegression(max_iter=1_000),
    scaling_method="pdo_odds",
    scaling_method_params={"pdo": 20, "odds": 50, "scorecard_points": 600},
    rounding=True,
).fit(train[names], train.iloc[:, -1], metric_missing="empirical")
seconds = time.process_time() - started
print(json.dumps({"points": card.score(test[names]).tolist(), "seconds": seconds}))
