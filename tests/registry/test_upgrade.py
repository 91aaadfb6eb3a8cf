"""The warnings here are worded as release 0.1.0 stored them."""

import json
import zipfile
from pathlib import Path

from app.pipeline.schema import Schema
from app.registry.artifact import Manifest
from app.registry.upgrade import upgrade_profile
from app.tables.files.profile import Profile
from tests.tables.files.reading import read

EXPORT = Path(__file__).parents[1] / "releases" / "0.1.0" / "exports" / "lda.zip"
TAIL = ", so scoring a file needs that option too."
WARNINGS = [
    {"code": "needs_decimal", "message": 'The training file was read with `decimal` ","' + TAIL},
    {
        "code": "needs_missing_values",
        "message": 'The training file was read with `missing_values` ["-999", "–"]' + TAIL,
    },
]


def test_a_first_release_version_gets_its_read_options_from_its_warnings():
    with zipfile.ZipFile(EXPORT) as archive:
        stored = json.loads(archive.read("manifest.json"))
    first = stored["report"]["features"][0]["name"]
    percent = {"code": "percent_column", "message": "", "feature": first}
    stored["report"]["warnings"] = [*WARNINGS, percent]
    manifest = Manifest.parse(json.dumps(stored).encode())
    schema = Schema.model_validate(manifest.pipeline["inputs"])
    assert (schema.missing_values, schema.needed_options) == (["-999", "–"], {"decimal": ","})
    assert [feature.percent_scale for feature in schema.features[:2]] == ["percent", None]
    assert manifest.report.features == schema.features


def test_a_first_release_dataset_gets_its_read_options_from_its_warnings():
    stored = read("x\n1\n").profile.model_dump(exclude={"missing_values", "needed_options"})
    profile = upgrade_profile(Profile.model_validate(stored | {"warnings": WARNINGS}))
    assert (profile.missing_values, profile.needed_options) == (["-999", "–"], {"decimal": ","})
