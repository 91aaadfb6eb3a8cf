"""The manual against the product."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from app.settings import Settings
from tests.service import ROOT

PROJECT = Path(__file__).parents[2]
RAISED = r"(?:Invalid|TooLarge|NotFound|Conflict|Unavailable|Forbidden|Damaged|Error|Format)"


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_readmes_commands_lead_to_a_prediction(server):
    blocks = re.findall(r"```sh\n(.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)
    script = next(block for block in blocks if block.startswith("curl"))
    script = script.replace("localhost:8000", server.url).replace(
        "curl", "curl --noproxy '*' -w '\\n'"
    )
    run = subprocess.run(["sh", "-ec", script], cwd=PROJECT, capture_output=True, check=True)
    version, answer = map(json.loads, run.stdout.splitlines())
    assert version["metrics"]["accuracy"] > 0.95
    assert answer["predictions"] == ["Gentoo"]


def test_every_setting_is_documented():
    pages = "".join((PROJECT / "docs" / page).read_text() for page in ("api.md", "settings.md"))
    assert [key for key in Settings.model_fields if f"CLASSIFYD_{key.upper()}" not in pages] == []


def test_every_route_is_documented(client):
    page = (PROJECT / "docs" / "api.md").read_text()
    paths = client.get(f"{ROOT}/openapi.json").json()["paths"]
    assert [path for path in paths if f"{path.removeprefix('/api/v1')}`" not in page] == []


def test_every_error_code_is_documented():
    source = "".join(path.read_text() for path in PROJECT.glob("app/**/*.py"))
    codes = re.findall(RAISED + r'(?:\(|\.at\([^"]*(?:\[.*?\][^"]*)?)\s*"([a-z_]+)",', source)
    page = (PROJECT / "docs" / "api.md").read_text()
    assert len(codes) > 20
    assert {code for code in codes if f"`{code}`" not in page} == set()
