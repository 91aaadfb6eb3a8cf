"""The Monitor tab in Chromium, behind a prefix and with keys on."""

import csv

from playwright.sync_api import expect

from tests.browser import drop, follow
from tests.uploads import PENGUINS, train_file

BIRDS = [
    bird
    for bird in csv.DictReader(PENGUINS.read_text().splitlines())
    if bird["body_mass_g"].isdigit()
]


def test_from_an_empty_tab_through_drift_to_outcomes(page, site):
    train_file(site.client, "birds", PENGUINS.read_text(), "species", validation="{}")
    page.goto(f"{site.url}/ml/console/models/birds")
    follow(page, "Monitor")
    expect(page.locator("#empty")).to_contain_text("No predictions in the last 7 days")

    lengths = ("bill_length_mm", "bill_depth_mm", "flipper_length_mm", "year")
    rows = [
        bird | {name: float(bird[name]) for name in lengths} | {"body_mass_g": 4.2}
        for bird in BIRDS
    ]

    def serve():
        site.client.post("/models/birds/predict", json={"rows": rows, "ids": [*range(len(rows))]})
        assert site.client.get("/models/birds/monitor").json()["rows"]
        page.reload()

    serve()
    expect(page.locator("#alerts")).to_contain_text("'body_mass_g' has drifted")
    expect(page.locator("#feature-0 h3")).to_have_text("body_mass_g")
    expect(page.locator("#drift-map rect.c3")).to_have_count(1)

    page.get_by_role("button", name="Turn on the log").click()
    expect(page.locator("#outcomes")).to_contain_text("Drop ids and true labels")
    serve()
    outcomes = "".join(f"{n},{bird['species']}\n" for n, bird in enumerate(BIRDS[:100]))
    content = f"ring,species\n{outcomes}lost,Gentoo\n".encode()
    page.get_by_label("Id column").fill("ring")
    drop(page, {"name": "outcomes.csv", "mimeType": "text/csv", "buffer": content})
    expect(page.locator("#counts .figure")).to_have_text(["100", "1", "0", "0"])
    expect(page.get_by_text("Not in the log: lost.")).to_be_visible()
    follow(page, "See them under Monitor")
    follow(page, "24 hours")
    expect(page.locator(".tiles")).to_contain_text("On 100 outcomes")
    expect(page.locator("#accuracy .legend")).to_contain_text("Measured")

    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
