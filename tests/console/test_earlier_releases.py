import shutil
from pathlib import Path

import pytest

from tests.console.reading import text, visit
from tests.service import running

RELEASES = Path(__file__).parents[1] / "releases"


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_every_page_of_an_earlier_releases_data_opens(tmp_path, release):
    shutil.unpack_archive(RELEASES / release / "data.zip", tmp_path)
    with running(tmp_path, job_slots=0) as client:
        models = client.get("/models").json()["items"]
        assert models
        for name in (model["name"] for model in models):
            for tab in ("", "/predict", "/monitor", "/versions", "/schedule"):
                assert name in text(visit(client, f"/console/models/{name}{tab}").find(".//h1"))
        for dataset in client.get("/datasets").json()["items"]:
            assert "Train a classifier" in text(visit(client, f"/console/datasets/{dataset['id']}"))
