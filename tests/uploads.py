"""Sending files to the service, as a client does."""

import csv
import io
from pathlib import Path

PENGUINS = Path(__file__).parents[1] / "examples" / "penguins.csv"
QUICK = {"algorithm": "lda", "validation": "null"}


def upload(client, path, content, **fields):
    content = content.encode() if isinstance(content, str) else content
    files = {"file": ("table.csv", content)}
    return client.post(path, params={"wait": 120}, files=files, data=fields)


def created(response):
    assert response.status_code == 201, response.text
    return response.json()


def train_file(client, name, content, target, **fields):
    path = f"/models/{name}/train/file"
    return created(upload(client, path, content, target=target, **QUICK | fields))


def records(response):
    assert response.status_code == 200, response.text
    return list(csv.DictReader(io.StringIO(response.text, newline="")))
