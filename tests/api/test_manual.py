"""The manual against the product."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from app.settings import Settings
from tests.service import ROOT

PROJECT = Path(__file__).parents[2]
RAISED = (
    "(?:Invalid|TooLarge|NotFound|Conflict|Unavailable|Forbidden|Unauthorized|Unauthorized"
    "|Damaged|Error|Format|_ambiguous)"
)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_readmes_commands_lead_to_a_prediction(server):
    """The server stands for `make serve`, and this interpreter's folder for the activated one."""
    blocks = re.findall(r"```\w+\n(.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)
    session, (activate, *commands) = map(str.splitlines, blocks[:2])
    assert activate == ". .venv/bin/activate"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "CLASSIFYD_URL": server.url, "no_proxy": "*"}

    def run(line):
        line = line.replace("localhost:8000", server.url)
        return subprocess.check_output(line, shell=True, cwd=PROJECT, env=environment, text=True)

    def rounded(text):
        return json.loads(text, parse_float=lambda number: round(float(number), 4))

    for call, shown in zip(session[::2], session[1::2], strict=True):
        assert rounded(run(call.removeprefix("$ "))) == rounded(shown)
    *_, scored = map(run, commands)
    rows = list(csv.DictReader(scored.splitlines()))
    assert sum(row["prediction"] == row["species"] for row in rows) > 335


def test_every_setting_is_documented():
    pages = "".join((PROJECT / "docs" / page).read_text() for page in ("api.md", "settings.md"))
    assert [key for key in Settings.model_fields if f"CLASSIFYD_{key.upper()}" not in pages] == []


def test_every_route_is_documented(client):
    page = "".join(path.read_text() for path in PROJECT.glob("docs/**/*.md"))
    paths = client.get(f"{ROOT}/openapi.json").json()["paths"]
    assert [path for path in paths if f"{path.removeprefix('/api/v1')}`" not in page] == []


def test_every_error_code_is_documented():
    source = "".join(path.read_text() for path in PROJECT.glob("app/**/*.py"))
    codes = re.findall(RAISED + r'(?:\(|\.at\([^"\[]*(?:\[.*?\][^"]*)?)\s*"([a-z_]+)",', source)
    page = "".join(path.read_text() for path in PROJECT.glob("docs/**/*.md"))
    assert len(codes) > 20
    assert {code for code in codes if f"`{code}`" not in page} == set()


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.relative_to(PROJECT)}: {target.name}#{anchor}"
        for page in (*PROJECT.glob("*.md"), *PROJECT.glob("docs/**/*.md"))
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []
