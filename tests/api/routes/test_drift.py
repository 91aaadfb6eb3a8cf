import pytest

from tests.learning import mixed


@pytest.fixture(scope="module")
def trees(client):
    rows, labels = mixed(400)
    body = {"algorithm": "lda", "data": {"rows": rows, "labels": labels}}
    assert client.post("/models/drifting/train?wait=120", json=body).status_code == 201
    return lambda route, **data: client.post(
        f"/models/drifting/{route}?wait=120", json={"data": data}
    )


def test_rows_like_the_training_rows_raise_no_alert(client, trees):
    rows, _ = mixed(300, seed=1)
    found = trees("drift", rows=rows).json()
    assert (found["rows"], found["version"], found["alerts"]) == (300, 1, [])
    answers = client.post("/models/drifting/predict", json={"rows": rows}).json()["predictions"]
    for each in found["predicted"]["classes"]:
        assert each["share"] == pytest.approx(answers.count(each["label"]) / 300)


def test_drift_and_evaluate_agree_on_each_features_bad_cells(trees):
    rows, labels = mixed(200, seed=1)
    for row in rows[:50]:
        row |= {"size": 1e6, "shade": "mauve"}
    found = trees("drift", rows=rows).json()
    assert found["drift"] == trees("evaluate", rows=rows, labels=labels).json()["drift"]
    drift = {each["feature"]: each for each in found["drift"]}
    assert (drift["size"]["out_of_range"], drift["shade"]["unseen"]) == (0.25, 0.25)
    assert drift["mass"]["missing"] == sum(row["mass"] is None for row in rows) / 200
    named = {each["feature"] for each in found["alerts"] if each["code"] == "data_quality"}
    assert named == {"size", "shade"}


def test_a_stored_table_with_labels_is_read_without_them(client, trees):
    text = "size,mass,shade,tree\n" + "0,-2,mid,not a class\n" * 30
    dataset = client.post("/datasets?wait=120", files={"file": ("new.csv", text)}).json()
    assert trees("drift", dataset=dataset["id"]).json()["rows"] == 30


def test_a_missing_feature_is_named(trees):
    refusal = trees("drift", rows=[{"size": 1, "shade": "mid"}])
    assert refusal.status_code == 422
    assert "'mass'" in refusal.json()["detail"]


def test_the_console_shows_the_result(client, trees):
    rows = [row | {"shade": "<b>"} for row in mixed(100, seed=1)[0]]
    assert trees("drift", rows=rows).status_code == 200
    job = client.get("/jobs?model=drifting").json()["items"][0]
    page = client.get(client.base_url.join(f"/console/jobs/{job['id']}"))
    assert "holds a category that training never met in 100% of the rows" in page.text
