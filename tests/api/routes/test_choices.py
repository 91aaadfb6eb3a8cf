"""A refusal's choices, each sent back as it came, and reading a kept file again."""

import json

import pytest

from tests.service import refusal
from tests.uploads import QUICK, created, train_file, upload

NUMBERS = "".join(f"{n},a\n" for n in range(40))


def choices(response):
    assert response.status_code == 422, response.text
    (fault,) = response.json()["errors"]
    return {one["label"]: one["read_options"] | one["fields"] for one in fault["choices"]}


def answered(client, path, content, **fields):
    """By label, the response to the same request with each choice."""
    offered = choices(upload(client, path, content, **fields))
    return {
        label: upload(client, path, content, spec=json.dumps(more), **fields)
        for label, more in offered.items()
    }


@pytest.mark.parametrize(
    ("content", "field", "expected"),
    [
        (
            "x,y\n03/04/2025,a\n",
            "minimum",
            {
                "3 April 2025: the day comes first": "2025-04-03",
                "4 March 2025: the month comes first": "2025-03-04",
            },
        ),
        ("x;y\n1,125;a\n", "minimum", {"1,125 has decimals": 1.125, "1,125 is 1125": 1125}),
        (
            f"x,y\n{NUMBERS}gone,b\nNA,b\n",
            "missing",
            {"'gone' means no value": 2, "Read 'x' as categories": 1},
        ),
        (
            "9,2\n5,7\n8,3\n",
            "name",
            {"The columns have no names": "x1", "Line 1 has the names": "9"},
        ),
        ("a|b;c\n1|2;3\n", "name", {"Split at ';'": "a|b", "Split at '|'": "a"}),
    ],
)
def test_each_choice_reads_the_file_as_its_label_says(client, content, field, expected):
    answers = answered(client, "/datasets", content)
    assert {label: created(one)["columns"][0][field] for label, one in answers.items()} == expected


def test_another_encoding_is_offered(client):
    content = "цена,y\n1,a\n".encode("cp1251")
    options = choices(upload(client, "/datasets", content))["Cyrillic (cp1251)"]
    assert created(upload(client, "/datasets", content, **options))["columns"][0]["name"] == "цена"


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (
            ["EU", "NA", "SA"],
            {"'NA' is a class": ["EU", "NA", "SA"], "'NA' means no label": ["EU", "SA"]},
        ),
        (
            ["yes", "no", "yes", "Yes"],
            {
                "Letter case makes no difference": ["no", "yes"],
                "They are different classes": ["Yes", "no", "yes"],
            },
        ),
    ],
)
def test_each_choice_gives_the_classes_that_its_label_says(client, name, labels, expected):
    content = "x,y\n" + "".join(f"{n % 7},{label}\n" for n, label in enumerate(labels * 4))
    answers = answered(client, f"/models/{name}/train/file", content, target="y", **QUICK)
    assert {label: created(one)["classes"] for label, one in answers.items()} == expected


def test_scoring_offers_the_option_that_training_needed(client, name):
    content = "x,y\n1.125,a\n1.250,a\n3.125,b\n3.500,b\n"
    train_file(client, name, content, "y", decimal=",")
    assert choices(upload(client, f"/models/{name}/predict/file", content)) == {
        "',', as in training": {"decimal": ","},
        "'.'": {"decimal": "."},
    }


def test_scoring_offers_to_go_on_without_a_column_to_keep(client, name):
    train_file(client, name, "x,y\n1,a\n2,a\n8,b\n9,b\n", "y")
    path, content = f"/models/{name}/predict/file", "x,Ref\n1,r1\n"
    assert choices(upload(client, path, content, keep="ref,id")) == {
        "Go on without it": {"keep": ["ref"]}
    }
    assert choices(upload(client, path, content, keep="id,key")) == {
        "Go on without them": {"keep": []}
    }
    assert upload(client, path, content, spec='{"keep": []}').text.startswith('"prediction"')


def test_a_kept_file_is_read_again_under_the_new_options_alone(client):
    first = created(upload(client, "/datasets", "x,y\n1.125,7\n", decimal=",", keep_file="true"))
    assert (first["options"], first["has_file"]) == ({"decimal": ","}, True)
    again = {"dataset": first["id"], "types": {"y": "categorical"}}
    response = client.post("/datasets?wait=120", json=again)
    second = created(response)
    assert (first["columns"][0]["minimum"], second["columns"][0]["minimum"]) == (1125, 1.125)
    assert (second["name"], second["columns"][1]["levels"]) == ("table.csv", {"7": 1})
    assert client.get(f"/jobs/{response.headers['x-job-id']}").json()["filename"] == "table.csv"
    listed = client.get("/datasets").json()["items"][0]
    assert (listed["options"], listed["has_file"]) == ({"types": {"y": "categorical"}}, False)

    not_kept = client.post("/datasets", json={"dataset": second["id"]})
    assert refusal(not_kept) == (409, "file_not_kept")
    both = upload(client, "/datasets", "x,y\n1,a\n", dataset=first["id"])
    assert refusal(both) == (422, "invalid_request")
    assert client.delete(f"/datasets/{first['id']}").status_code == 204
    assert refusal(client.post("/datasets", json=again)) == (404, "dataset_not_found")
