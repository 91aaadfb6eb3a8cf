"""A dataset's page, as the server draws it."""

import pytest

from app.console.wording import LABELS, prose
from app.tables.files.options import ReadOptions
from tests.console.reading import by_id, text, visit
from tests.service import LOANS, running, train
from tests.uploads import created


def dataset_page(client, filename):
    files = {"file": (filename, b"x,y\n1,a\n2,b\n")}
    dataset = created(client.post("/datasets?wait=120", files=files))
    return visit(client, f"/console/datasets/{dataset['id']}")


def suggestion(page):
    return page.find(".//input[@name='name']").get("value")


def test_every_setting_that_algorithms_lists_has_a_control_with_its_help(client):
    page = dataset_page(client, "table.csv")
    for algorithm in client.get("/algorithms").json()["items"]:
        fieldset, settings = by_id(page, f"{algorithm['name']}-settings"), algorithm["params"]
        names = [control.get("name") for control in fieldset.iterfind(".//*[@name]")]
        assert names == [f"params.{name}" for name in settings["properties"]]
        for schema in settings["properties"].values():
            assert " ".join(prose(schema["description"]).striptags().split()) in text(fieldset)


@pytest.mark.parametrize(
    ("filename", "expected"),
    [("Crédit Maß 2025.csv.gz", "credit-mass-2025"), ("_ßq.csv", "ssq"), ("q" * 99, "q" * 56)],
)
def test_a_name_is_suggested_from_the_files(client, filename, expected):
    assert suggestion(dataset_page(client, filename)) == expected


@pytest.mark.slow
def test_a_name_is_not_suggested_while_its_model_exists_or_is_being_trained(tmp_path):
    with running(tmp_path) as client:
        train(client, "model")
        assert suggestion(dataset_page(client, "顧客.csv")) == "model-2"
        (dataset,) = client.get("/datasets").json()["items"]
    with running(tmp_path, job_slots=0) as client:
        client.post("/models/model-2/train?wait=0", json=LOANS)
        assert suggestion(visit(client, f"/console/datasets/{dataset['id']}")) == "model-3"


def test_every_read_option_has_a_label():
    assert LABELS.keys() >= ReadOptions.model_fields.keys()


def test_the_consoles_own_address_leads_to_the_models(client):
    for path in ("/console", "/console/"):
        response = client.get(f"{client.base_url.copy_with(path=path)}", follow_redirects=False)
        assert (response.status_code, response.headers["location"]) == (303, "/")
