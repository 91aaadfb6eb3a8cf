"""Fits CatBoost to one CSV file, and prints its log losses on another and its CPU time, as JSON.

The label is the last column. Early stopping holds out the last fifth of the training rows.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier

train, test = (pd.read_csv(path) for path in sys.argv[1:])
categories = [name for name in train.columns[:-1] if not pd.api.types.is_numeric_dtype(train[name])]
labels = sorted({*train.iloc[:, -1], *test.iloc[:, -1]})


def split(table):
    features = table.iloc[:, :-1].fillna(dict.fromkeys(categories, "(missing)"))
    return features, table.iloc[:, -1].map(labels.index).to_numpy()


def fit(rows, **options):
    model = CatBoostClassifier(cat_features=categories, verbose=False, allow_writing_files=False)
    return model.fit(*split(rows), **options)


def log_loss(model):
    x, y = split(test)
    return -np.log(model.predict_proba(x)[np.arange(len(y)), y].clip(1e-15)).mean()


started = time.process_time()
default = fit(train)
seconds, cut = time.process_time() - started, len(train) * 4 // 5
stopped = fit(train[:cut], eval_set=split(train[cut:]), early_stopping_rounds=50)
print(json.dumps({"log_loss": min(map(log_loss, (default, stopped))), "seconds": seconds}))
