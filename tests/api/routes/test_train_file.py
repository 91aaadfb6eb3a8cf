import json

import pytest

from tests.learning import data_file
from tests.service import ROOT, refusal
from tests.tables.files.test_saved_forms import FORMS
from tests.uploads import PENGUINS, QUICK, created, train_file, upload

TARGETS = {
    "bank_semicolon.csv": "y",
    "default.csv": "default",
    "german_credit.csv": "class",
    "golub_train.csv": "cancer",
    "house_votes.csv": "party",
    "iris.csv": "Species",
    "mammography.csv": "calcification",
    "saheart.csv": "chd",
    "sdss.csv": "class",
    "spam_train.csv": "spam",
    "vowel_train.csv": "vowel",
    "zip_test.csv.gz": "digit",
}


def model_of(client, name, content):
    version = train_file(client, name, content, "MEMBER", params='{"shrinkage": 0.5}')
    as_written = dict.fromkeys(["unit", "percent_scale", "date_order"])  # These differ by design.
    features = [feature | as_written for feature in version["features"]]
    return features, client.get(f"/models/{name}/parameters").text.lower()


@pytest.fixture(scope="module")
def clean(client):
    return model_of(client, "clean-file", FORMS["clean"])


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_each_saved_form_gives_the_clean_files_model(client, name, clean, form):
    assert model_of(client, name, FORMS[form]) == clean


def test_the_spec_holds_the_rest_of_the_request(client, name):
    spec = {"params": {"k": 3}, "features": ["body_mass_g"], "header_row": 1, "tags": ["a"]}
    version = train_file(
        client, name, PENGUINS.read_bytes(), "species", algorithm="knn", spec=json.dumps(spec)
    )
    assert (version["algorithm"], version["params"]["k"], version["tags"]) == ("knn", 3, ["a"])
    assert [feature["name"] for feature in version["features"]] == ["body_mass_g"]


def test_the_docs_pages_form_works_with_its_defaults(client, name):
    operation = client.get(f"{ROOT}/openapi.json").json()["paths"][
        "/api/v1/models/{name}/train/file"
    ]
    schema = operation["post"]["requestBody"]["content"]["multipart/form-data"]["schema"]
    fields = {key: one["default"] for key, one in schema["properties"].items() if key != "file"}
    table = "x,y\n1.5,a\n2.5,a\n7.5,b\n9.5,b\n"
    assert train_file(client, name, table, **fields | {"target": "y"})["classes"] == ["a", "b"]


def test_the_readers_warnings_are_the_versions(client, name):
    version = train_file(client, name, FORMS["title"], "member")
    assert version["warnings"][0]["code"] == "skipped_lines"


@pytest.mark.parametrize(
    ("labels", "classes"),
    [("1 2", [1, 2]), ("01 02", ["01", "02"]), ("no yes", ["no", "yes"])],
)
def test_labels_come_back_as_the_file_wrote_them(client, name, labels, classes):
    rows = [f"{x}.5,{label}" for x, label in enumerate(labels.split() * 3)]
    assert train_file(client, name, "\n".join(["x,y", *rows]), "y")["classes"] == classes


def test_labels_that_differ_in_case_alone_are_refused(client, name):
    table = "x,y\n1.5,Yes\n2.5,yes\n3.5,no\n4.5,no\n"
    response = upload(client, f"/models/{name}/train/file", table, target="y")
    assert refusal(response) == (422, "ambiguous_labels")


def test_an_ambiguous_column_matters_only_if_it_is_used(client, name):
    table = "x,day,y\n" + "".join(f"{n}.5,0{n}/04/2025,{n // 5}\n" for n in range(1, 10))
    response = upload(client, f"/models/{name}/train/file", table, target="y", **QUICK)
    assert refusal(response) == (422, "ambiguous_date")
    assert "date_format" in response.text
    assert len(train_file(client, name, table, "y", exclude="day")["features"]) == 1
    assert len(train_file(client, name, table, "y", date_format="%d/%m/%Y")["features"]) == 2


def test_a_repeated_upload_returns_the_first_version(client, name):
    def post(content):
        fields, key = {"target": "member", **QUICK}, {"Idempotency-Key": name}
        path = f"/models/{name}/train/file"
        return client.post(path, files={"file": content.encode()}, data=fields, headers=key)

    assert created(post(FORMS["clean"])) == created(post(FORMS["clean"]))
    assert refusal(post(FORMS["tabs"])) == (422, "idempotency_key_reused")


@pytest.mark.slow
@pytest.mark.parametrize("file", TARGETS)
def test_real_files_train_as_they_are(client, name, file):
    assert train_file(client, name, data_file(file).read_bytes(), TARGETS[file])["serving"]


def test_blank_charges_stay_numbers_and_an_identifier_goes_unused(client, name):
    version = train_file(client, name, data_file("telco_churn.csv").read_bytes(), "Churn")
    features = {feature["name"]: feature for feature in version["features"]}
    assert (features["TotalCharges"]["type"], features["TotalCharges"]["missing"]) == (
        "numeric",
        11,
    )
    assert features["customerID"]["unused_because"] == "identifier"
    assert "units_column" not in [warning["code"] for warning in version["warnings"]]
