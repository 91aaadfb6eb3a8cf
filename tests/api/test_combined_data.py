"""Several datasets as one table. The expected values come from one file that holds all the rows."""

import pytest

from tests.service import refusal, running
from tests.uploads import created, train_file, upload

QUICK = {"algorithm": "lda", "validation": None, "target": "y"}


def csv(header, row, rows=range(20)):
    return "\n".join([header, *map(row, rows)]) + "\n"


def store(client, *contents, **fields):
    return [created(upload(client, "/datasets", each, **fields))["id"] for each in contents]


def train(client, name, datasets, **fields):
    body = QUICK | {"data": {"datasets": datasets}} | fields
    return client.post(f"/models/{name}/train?wait=120", json=body)


def intercepts(client, name):
    return client.get(f"/models/{name}/parameters").json()["intercepts"]


def test_files_that_differ_in_form_train_as_one_clean_file_does(client, name):
    def clean(i):
        code = "A7" if i < 3 else 100 + i % 3
        return f"{i * i % 7 + (i >= 20) / 2},{code},{i % 9}%,{i % 4 if i < 20 else ''},{i % 2}"

    def other(i):
        return f"{i % 2}.0,,{i % 9}%,{100 + i % 3}.0,{i * i % 7 + 0.5}"

    header = "x,code,rate,late,y"
    ids = store(client, csv(header, clean), csv("y,late,rate,code,X", other, range(20, 40)))
    version = created(train(client, name, ids))
    whole = train_file(client, f"{name}-whole", csv(header, clean, range(40)), "y")
    assert (version["rows"], version["classes"]) == (40, [0, 1])
    assert version["features"] == whole["features"]
    assert intercepts(client, name) == pytest.approx(intercepts(client, f"{name}-whole"))
    assert "column_types_differ" in {warning["code"] for warning in version["warnings"]}
    measured = client.post(f"/models/{name}/evaluate", json={"data": {"datasets": ids}}).json()
    assert measured["metrics"]["rows"] == 40


def test_ids_that_come_again_in_each_dataset_are_still_no_feature(client, name):
    months = (csv("customer,x,y", lambda i, m=m: f"c-{i},{i * m % 7},{i % 2}") for m in (1, 2))
    version = created(train(client, name, store(client, *months)))
    assert version["features"][0]["unused_because"] == "identifier"


@pytest.mark.parametrize(("later", "classes"), [("AB", "ab"), ("abA", "Aab")])
def test_a_later_source_takes_the_first_spelling_unless_it_has_both(client, name, later, classes):
    files = (csv("x,y", lambda i, y=y: f"{i * i % 7},{y[i % len(y)]}") for y in ("ab", later))
    assert created(train(client, name, store(client, *files)))["classes"] == list(classes)


def test_percentages_follow_the_first_datasets_scale(client, name):
    fractions = csv("rate,y", lambda i: f"{i / 100},{i % 2}")
    percents = csv("rate,y", lambda i: f"{i}%,{i % 2}", range(20, 51))
    version = created(train(client, name, store(client, fractions, percents)))
    assert version["features"][0]["range"] == [0, 0.5]
    assert "percent_scale_assumed" in {warning["code"] for warning in version["warnings"]}


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("2024-01-1{}", "1{}", "date in the dataset"),
        ("$1{}", "€1{}", "the unit is $"),
        ("1{}%", "0.1{}", "another scale"),
        ("$1{}", "band {}", "numeric in the dataset"),
    ],
)
def test_a_column_that_cannot_be_joined_is_refused_unless_it_is_left_out(
    client, name, first, second, cause
):
    files = (
        csv("x,odd,y", lambda i, cell=cell: f"{i},{cell.format(i % 5)},{i % 2}")
        for cell in (first, second)
    )
    ids = store(client, *files)
    response = train(client, name, ids)
    assert refusal(response) == (422, "column_mismatch")
    assert "'odd'" in response.json()["detail"]
    assert cause in response.json()["detail"]
    assert created(train(client, name, ids, exclude=["odd"]))["rows"] == 40


def test_a_column_that_one_dataset_lacks_is_named_with_that_dataset(client, name):
    narrow, wide = csv("x,y", "{0},{0}".format), csv("x,z,y", "{0},{0},{0}".format)
    ids = store(client, narrow, wide)
    response = train(client, name, ids)
    assert refusal(response) == (422, "missing_column")
    assert f"'z' is in the dataset 'table.csv' ({ids[1]}), but not" in response.json()["detail"]


def test_a_cell_cannot_be_a_category_in_one_dataset_and_missing_in_another(client, name):
    content = csv("zone,y", lambda i: f"{['NA', 'EU', 'AS'][i % 3]},{i % 2}")
    ids = store(client, content, missing_values="[]") + store(client, content)
    assert refusal(train(client, name, ids)) == (422, "column_mismatch")


@pytest.mark.parametrize("datasets", [[], ["a", "a"]])
def test_each_source_is_named_once(client, name, datasets):
    assert refusal(train(client, name, datasets)) == (422, "invalid_request")


@pytest.mark.slow
@pytest.mark.parametrize("padding", [0, 300_000])
def test_every_dataset_of_an_unfinished_job_is_protected(tmp_path, new_backend, padding):
    backend = new_backend()
    with running(tmp_path, **backend) as client:
        ids = store(client, *[csv("x,y", lambda i: f"{i},{i % 2}")] * 3)
    with running(tmp_path, job_slots=0, **backend) as client:
        body = f'{{"target": "y", "data": {{"datasets": ["{ids[0]}", "{ids[1]}"]}}}}'
        job = client.post("/models/m/train?wait=0", content=body + " " * padding).json()
        assert [client.delete(f"/datasets/{each}").status_code for each in ids] == [409, 409, 204]
        assert refusal(train(client, "m", ids)) == (404, "dataset_not_found")
        client.post(f"/jobs/{job['id']}/cancel")
        assert client.delete(f"/datasets/{ids[1]}").status_code == 204
