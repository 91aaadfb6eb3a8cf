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
from benchmarks.case import OURS, Case
from benchmarks.figures import Figures, show
from tests.servers import Server

CASES = {case.__name__: case for case in (*searches.CASES, *fits.CASES)}
GROUPS = {"knn": [case.__name__ for case in searches.CASES], "fits": ["logistic", "lda", "qda"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="*", choices=[*CASES, *GROUPS], default=list(CASES))
    options = parser.parse_args()
    _install_peers()
    print(f"Medians, with the least and greatest, of {options.rounds} interleaved rounds.")
    with TemporaryDirectory() as folder, Server(Path(folder), job_idle_seconds=3600) as server:
        for name in [name for asked in options.only for name in GROUPS.get(asked, [asked])]:
            case = CASES[name](server.client)
            show(case.title, run(case, options.rounds))


def run(case: Case, rounds: int) -> Figures:
    """The first round is not timed. It warms up each implementation and checks its answer."""
    answers = {name: implementation() for name, implementation in case.implementations.items()}
    for name, answer in answers.items():
        case.check(answer, answers[OURS], name)
    figures: Figures = defaultdict(list)
    for name, implementation in [*case.implementations.items()] * rounds:
        time.sleep(0.2)  # The previous run's idle threads spin for a while.
        started = time.perf_counter()
        implementation()
        figures[name, "Milliseconds"].append(1000 * (time.perf_counter() - started))
    for name in case.implementations:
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
