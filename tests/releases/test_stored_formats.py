"""The code still reads every name that a release stored, so a rename cannot pass unnoticed."""

import json

import pytest

from tests.releases.openapi_breaks import Documents
from tests.releases.stored_formats import STORED, stored_formats

pytestmark = pytest.mark.parametrize("record", sorted(STORED.iterdir()), ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def current():
    return stored_formats()


def test_each_part_of_a_model_has_the_same_arrays(record, current):
    """A new array fails too, since the release's artifacts lack it."""
    released = json.loads(record.read_text())["arrays"]
    assert {part: current["arrays"].get(part) for part in released} == released


def test_each_stored_document_is_still_accepted(record, current):
    assert list(Documents(json.loads(record.read_text()), current).stored_breaks()) == []


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('"roc_auc"', '"auc"', "versions.report: metrics roc_auc is gone"),
        ('"selector"', '"alias"', "jobs.arguments of score: selector is gone"),
        ('"media_type"', '"type"', "jobs.result: "),
        ('"TooLarge"', '"OverLimit"', "jobs.error.category: lost a value"),
        ("of ingest", "of upload", "jobs.arguments of ingest: is gone"),
    ],
)
def test_a_renamed_field_or_value_is_a_break(record, old, new, expected):
    text = record.read_text()
    breaks = Documents(json.loads(text), json.loads(text.replace(old, new))).stored_breaks()
    assert any(found.startswith(expected) for found in breaks)


@pytest.mark.parametrize("required", [False, True])
def test_a_new_field_is_a_break_only_if_it_is_required(record, required):
    changed = json.loads(record.read_text())
    report = changed["components"]["schemas"]["Report"]
    report["properties"]["added"] = {"type": "number"}
    report["required"] += ["added"] * required
    assert any(Documents(json.loads(record.read_text()), changed).stored_breaks()) == required
