"""Fuzz one of our parsers with atheris, under a memory cap: `make fuzz`."""

import argparse
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["app"]):
    from tests.fuzz.targets import TARGETS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("target", choices=TARGETS)
parser.add_argument("--seconds", type=int, default=600)
parser.add_argument("--corpus", type=Path, help="A folder of inputs to start from and add to.")
arguments = parser.parse_args()

corpus = arguments.corpus or Path(tempfile.mkdtemp(prefix=f"classifyd-fuzz-{arguments.target}-"))
corpus.mkdir(exist_ok=True)
seeds, run = TARGETS[arguments.target]()
for number, seed in enumerate(seeds):
    (corpus / f"seed-{number}").write_bytes(seed)
flags = [f"-max_total_time={arguments.seconds}", "-rss_limit_mb=2048", "-timeout=60"]
flags += [f"-artifact_prefix={corpus}-", "-print_final_stats=1", "-verbosity=0"]
atheris.Setup([sys.argv[0], *flags, str(corpus)], run)
atheris.Fuzz()
