"""Simulated months of a churn table, and the requests that replace a model trained on them."""

import csv
import io
import json

import numpy as np

WAIT = {"wait": 120}


def month(seed, n=400):
    """Rows as objects. `usage` tells much about the label, `age` a little, and `noise` nothing."""
    rng = np.random.default_rng(seed)
    usage, age, noise = rng.normal(size=(3, n)).round(4)
    leaves = rng.random(n) < 1 / (1 + np.exp(0.5 - 2 * usage - 0.5 * age))
    plans = rng.choice(["basic", "plus", "pro"], n)
    return [
        {"usage": u, "age": a, "noise": z, "plan": plan, "churn": "yes" if left else "no"}
        for u, a, z, plan, left in zip(
            *(each.tolist() for each in (usage, age, noise, plans, leaves)), strict=True
        )
    ]


def scrambled(rows, seed=0):
    """The same rows with their labels shuffled, so that nothing can be learnt from them."""
    labels = np.random.default_rng(seed).permutation([row["churn"] for row in rows]).tolist()
    return [row | {"churn": label} for row, label in zip(rows, labels, strict=True)]


def as_csv(rows, delimiter=","):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def answer(response):
    assert response.status_code in (200, 201), response.text
    return response.json()


def post_train(client, name, rows=None, **fields):
    """Without `like`, trains `lda` for `churn` unless the fields say otherwise."""
    base = {} if "like" in fields else {"algorithm": "lda", "target": "churn"}
    data = {} if rows is None else {"data": {"rows": rows}}
    return client.post(f"/models/{name}/train", params=WAIT, json=base | data | fields)


def train(client, name, rows=None, **fields):
    return answer(post_train(client, name, rows, **fields))


def post_file(client, name, content, filename="month.csv", **fields):
    base = {} if "like" in fields else {"algorithm": "lda", "target": "churn"}
    form, files = {"spec": json.dumps(base | fields)}, {"file": (filename, content)}
    return client.post(f"/models/{name}/train/file", params=WAIT, data=form, files=files)


def upload(client, rows, filename="month.csv"):
    return answer(client.post("/datasets", params=WAIT, files={"file": (filename, as_csv(rows))}))


def post_compare(client, name, rows=None, **fields):
    body = {"versions": [1, 2]} | ({} if rows is None else {"data": {"rows": rows}}) | fields
    return client.post(f"/models/{name}/compare", params=WAIT, json=body)


def compare(client, name, rows=None, **fields):
    return answer(post_compare(client, name, rows, **fields))


def warnings(document):
    return {warning["code"]: warning["message"] for warning in document["warnings"]}
