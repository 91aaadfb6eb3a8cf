"""The manual against the product."""

import csv
import json
import re
from pathlib import Path

import pytest

from app.settings import Settings
from classifyd import ServiceWarning
from tests.guides import DOCS, blocks, needs_curl, run_script
from tests.servers import Server
from tests.service import ROOT

PROJECT = Path(__file__).parents[2]
RAISED = (
    "(?:Invalid|TooLarge|NotFound|Conflict|Unavailable|Forbidden|Unauthorized|Unauthorized"
    "|Damaged|Error|Format|_ambiguous)"
)


@needs_curl
def test_the_readmes_commands_lead_to_a_prediction(server, tmp_path):
    """The server stands for `make serve`, and this interpreter's folder for the activated one."""
    shown = re.findall(r"```\w+\n(.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)
    session, (activate, *commands) = map(str.splitlines, shown[:2])
    assert activate == ". .venv/bin/activate"
    (tmp_path / "examples").symlink_to(PROJECT / "examples")

    def run(line):
        return run_script(line, server, tmp_path)

    def rounded(text):
        return json.loads(text, parse_float=lambda number: round(float(number), 4))

    for call, answer in zip(session[::2], session[1::2], strict=True):
        assert rounded(run(call.removeprefix("$ "))) == rounded(answer)
    for command in commands:
        run(command)
    rows = list(csv.DictReader((tmp_path / "scores.csv").read_text().splitlines()))
    assert sum(row["prediction"] == row["species"] for row in rows) > 335


@pytest.fixture
def follow(tmp_path):
    """Run a page's commands on a new service, and return what each block prints."""
    (tmp_path / "examples").symlink_to(PROJECT / "examples")
    with Server(tmp_path) as server:

        def follow(page, setup=""):
            # With --fail, curl ends the script on an error's status.
            start = 'set -e; curl() { command curl --silent --fail "$@"; }\n'
            run_script(setup, server, tmp_path)
            scripts = blocks((DOCS / page).read_text())
            return [run_script(start + script, server, tmp_path) for script in scripts]

        yield follow


@needs_curl
@pytest.mark.slow
def test_the_tutorial(follow, tmp_path):
    trained, evaluated, answer, _, fault, retrained, moved, _ = follow("tutorial.md")
    for table in (trained, evaluated):
        assert float(re.search(r"─\n(\S+)", table)[1]) == pytest.approx(0.99, abs=0.011)
    assert json.loads(answer)["predictions"] == ["Gentoo"]
    assert re.findall(r"'(\w+)' has drifted", fault) == ["body_mass_g"]
    assert fault.endswith("Call someone.\n")
    kilograms, sound = re.findall(r"Not promoted: (.*)\nHeld back", retrained)
    assert "'body_mass_g' is far from" in kilograms
    assert "not shown to be better than version 1" in sound
    assert re.findall(r"points to version (\d)", moved) == ["3", "1"]
    assert "probability_Gentoo" in (tmp_path / "birds.sql").read_text()


@needs_curl
@pytest.mark.slow
def test_the_examples_of_the_reference_run(follow):
    train = "classifyd train examples/penguins.csv --target species --algorithm lda --name"
    follow("guides/rollout.md", f"{train} churn; {train} churn; {train} penguins")
    for page, expected in {
        "api": '"predictions":["Y","N"]',
        "prediction-log": '"ids":["c-17"]',
        "files": '"rank","input_row"',
        "features": "curves: logistic",
        "methods": "nearest: knn",
        "validation": '"threshold"',
        "monitoring": '"expect_rows_every_days": 35',
        "exports": '"probability_Gentoo"',
        "observability": "classifyd_database_up 1",
    }.items():
        assert expected in "".join(follow(f"reference/{page}.md")), page


@pytest.mark.slow
def test_the_python_guides_first_example(tmp_path, monkeypatch):
    example, *_ = blocks((DOCS / "guides/python.md").read_text(), "python")
    monkeypatch.chdir(PROJECT)
    with Server(tmp_path) as server, pytest.warns(ServiceWarning):
        exec(example.replace("http://localhost:8000", server.url), names := {})
    names["client"].close()
    assert (names["scored"].prediction == names["birds"].species).sum() > 335
    assert "probability_Gentoo" in names["sql"]


def test_every_setting_is_documented():
    page = (DOCS / "reference/settings.md").read_text()
    assert [key for key in Settings.model_fields if f"CLASSIFYD_{key.upper()}" not in page] == []


def test_every_route_describes_itself(client):
    paths = client.get(f"{ROOT}/openapi.json").json()["paths"]
    routes = [route for methods in paths.values() for route in methods.values()]
    assert len(routes) > 40
    assert [route["operationId"] for route in routes if not route.get("description")] == []


def test_every_error_code_is_documented():
    source = "".join(path.read_text() for path in PROJECT.glob("app/**/*.py"))
    codes = re.findall(RAISED + r'(?:\(|\.at\([^"\[]*(?:\[.*?\][^"]*)?)\s*"([a-z_]+)",', source)
    page = "".join(path.read_text() for path in DOCS.glob("**/*.md"))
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
    assert not broken, "\n".join(broken)


def test_the_readme_lists_every_page():
    listed = {target for target, _ in links(PROJECT / "README.md")}
    assert set(DOCS.resolve().glob("**/*.md")) - listed == set()
