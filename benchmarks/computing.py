"""How fast classifyd computes, beside its peers: `.venv/bin/python -m benchmarks.computing`.

Needs two idle cores, Debian's `dataset-fashion-mnist` and the development environment.
"""

import argparse
import site
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import fits, searches
from benchmarks.figures import Figures, show
from benchmarks.race import OURS, Race
from tests.servers import Server

RACES = {race.__name__: race for race in (*searches.RACES, *fits.RACES)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="*", choices=RACES, default=list(RACES))
    options = parser.parse_args()
    _install_peers()
    print(f"Medians, with the least and greatest, of {options.rounds} interleaved rounds.")
    with TemporaryDirectory() as folder, Server(Path(folder), job_idle_seconds=3600) as server:
        for name in options.only:
            race = RACES[name](server.client)
            show(race.title, run(race, options.rounds))


def run(race: Race, rounds: int) -> Figures:
    """The first round warms each entrant and checks its answer, and is not timed."""
    answers = {name: entrant() for name, entrant in race.entrants.items()}
    for name, answer in answers.items():
        race.check(answer, answers[OURS], name)
    figures: Figures = defaultdict(list)
    for name, entrant in [*race.entrants.items()] * rounds:
        time.sleep(0.2)  # The last entrant's idle threads spin for a while.
        started = time.perf_counter()
        entrant()
        figures[name, "Milliseconds"].append(1000 * (time.perf_counter() - started))
    for name in race.entrants:
        ratios = np.divide(figures[name, "Milliseconds"], figures[OURS, "Milliseconds"])
        figures[name, "To classifyd"] = list(ratios)
    return figures


def _install_peers() -> None:
    """Into a folder that is searched last, so that all run on the same NumPy."""
    home, wanted = (
        Path(sys.prefix, "peers/computing"),
        Path(__file__).with_name("peers") / "computing.txt",
    )
    uv = [Path(sys.prefix, "bin/uv"), "pip", "install", "-q", "--python", sys.executable]
    subprocess.run([*uv, "--target", home, "-r", wanted], check=True)
    site.addsitedir(str(home))


if __name__ == "__main__":
    main()
