"""Draw the pictures of the page on methods, from a running service's fits to the penguins.

python docs/figures/draw.py
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import pandas as pd

from classifyd import Client

HERE = Path(__file__).parent
URL = os.environ.get("CLASSIFYD_URL", "http://localhost:8000")
MODEL = "manual-figures"
COLOURS = {"Adelie": "#0072b2", "Chinstrap": "#d55e00", "Gentoo": "#009e73"}
WIDTH, HEIGHT, CELL = 400, 240, 2


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[float]

    def place(self, value: float, pixels: int) -> int:
        return round((value - self.low) / (self.high - self.low) * pixels)

    def cell_centres(self, pixels: int) -> Any:
        return self.low + (np.arange(0, pixels, CELL) + CELL / 2) / pixels * (self.high - self.low)


BILL = Axis("Bill length, mm", 30, 62, (30, 40, 50, 60))
FLIPPER = Axis("Flipper length, mm", 168, 236, (170, 190, 210, 230))


@dataclass(frozen=True)
class Plot:
    across: Axis
    up: Axis

    def point(self, x: float, y: float) -> str:
        return f"{self.across.place(x, WIDTH)} {HEIGHT - self.up.place(y, HEIGHT)}"

    def dots(self, x: Any, y: Any, species: Any) -> Iterator[str]:
        for name, colour in COLOURS.items():
            own = species == name
            path = "".join(sorted({f"M{each}h0" for each in map(self.point, x[own], y[own])}))
            yield f'<path d="{path}" stroke="{colour}" stroke-width="4" stroke-linecap="round"/>'

    def labels(self) -> Iterator[str]:
        for tick in self.across.ticks:
            yield f'<text x="{self.across.place(tick, WIDTH)}" y="{HEIGHT + 16}">{tick}</text>'
        for tick in self.up.ticks:
            yield f'<text x="-15" y="{HEIGHT + 4 - self.up.place(tick, HEIGHT)}">{tick}</text>'
        yield f'<text x="{WIDTH // 2}" y="{HEIGHT + 34}">{self.across.title}</text>'
        yield f'<text transform="rotate(-90)" x="{-HEIGHT // 2}" y="-36">{self.up.title}</text>'
        for at, (name, colour) in enumerate(COLOURS.items()):
            yield f'<text x="{110 + 90 * at}" y="-9" fill="{colour}">● {name}</text>'

    def save(self, name: str, *marks: str) -> None:
        width, height = WIDTH + 70, HEIGHT + 70
        lines = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            'font-family="sans-serif" font-size="12" text-anchor="middle">',
            f'<rect width="{width}" height="{height}" fill="#fff"/>',
            '<g transform="translate(55 27)">',
            *marks,
            f'<rect width="{WIDTH}" height="{HEIGHT}" fill="none" stroke="#888"/>',
            *self.labels(),
            "</g></svg>\n",
        ]
        (HERE / f"{name}.svg").write_text("\n".join(lines))


def shade(grid: Any) -> Iterator[str]:
    """One stroke for each run of a class in a row of the grid, whose first row is the top."""
    paths = dict.fromkeys(COLOURS, "")
    for row, cells in enumerate(grid):
        x = 0
        for name, run in groupby(cells):
            length = CELL * len(list(run))
            paths[name] += f"M{x} {CELL * row + CELL // 2}h{length}"
            x += length
    for name, path in paths.items():
        style = f'stroke="{COLOURS[name]}" stroke-width="{CELL}" shape-rendering="crispEdges"'
        yield f'<path d="{path}" {style} opacity=".16"/>'


def draw_regions(client: Client, birds: pd.DataFrame, algorithm: str, **params: int) -> None:
    table = birds[["bill_length_mm", "flipper_length_mm", "species"]]
    client.train(MODEL, table, "species", algorithm=algorithm, params=params, keep_dataset=False)
    x, y = np.meshgrid(BILL.cell_centres(WIDTH), FLIPPER.cell_centres(HEIGHT)[::-1])
    grid = pd.DataFrame({"bill_length_mm": x.ravel(), "flipper_length_mm": y.ravel()})
    answers = client.predict(MODEL, grid).prediction.to_numpy().reshape(x.shape)
    plot = Plot(BILL, FLIPPER)
    plot.save(algorithm, *shade(answers), *plot.dots(*(table[name] for name in table)))


def draw_logistic(client: Client, birds: pd.DataFrame) -> None:
    lengths, is_gentoo = birds.flipper_length_mm, (birds.species == "Gentoo").astype(int)
    table = pd.DataFrame({"length": lengths, "gentoo": is_gentoo})
    client.train(MODEL, table, "gentoo", algorithm="logistic", keep_dataset=False)
    x = FLIPPER.cell_centres(WIDTH)
    y = client.predict(MODEL, pd.DataFrame({"length": x})).probability_1
    plot = Plot(FLIPPER, Axis("Probability of Gentoo", -0.1, 1.1, (0, 0.5, 1)))
    path = "L".join(map(plot.point, x, y))
    curve = f'<path d="M{path}" fill="none" stroke="#222" stroke-width="2"/>'
    jitter = np.random.default_rng(0).uniform(-0.05, 0.05, len(birds))
    plot.save("logistic", *plot.dots(lengths, is_gentoo + jitter, birds.species), curve)


def draw_fisher(client: Client, birds: pd.DataFrame) -> None:
    table = birds.filter(regex="_mm$|_g$|species")
    client.train(MODEL, table, "species", algorithm="fisher", keep_dataset=False)
    rows = table.drop(columns="species").to_dict("records")
    answer = httpx.post(f"{URL}/api/v1/models/{MODEL}/project", json={"rows": rows})
    x, y = np.array(answer.raise_for_status().json()["coordinates"]).T
    plot = Plot(Axis("First axis", -10, 10, (-5, 0, 5)), Axis("Second axis", -5, 8, (-4, 0, 4)))
    plot.save("fisher", *plot.dots(x, y, birds.species))


def main() -> None:
    client = Client(URL, warn=False)
    birds = pd.read_csv(HERE.parents[1] / "examples/penguins.csv").dropna(subset="body_mass_g")
    draw_logistic(client, birds)
    draw_regions(client, birds, "lda")
    draw_regions(client, birds, "qda")
    draw_regions(client, birds, "knn", k=5)
    draw_fisher(client, birds)
    client.delete_model(MODEL)


if __name__ == "__main__":
    main()
