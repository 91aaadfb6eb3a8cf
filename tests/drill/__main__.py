"""The full drill, `make drill`: kills, promotions, outages, a full disk and a thousand models."""

import argparse
import json
import tempfile
from pathlib import Path
from random import Random

from tests.backends import S3, Postgres
from tests.drill import scenes
from tests.drill.cluster import Cluster


def drill(folder, seed):
    with Postgres() as postgres, S3() as s3:
        backend = {"database_url": postgres.new_database(), "storage_url": s3.new_storage()}
        with Cluster(folder / "shared", model_cache_bytes=scenes.CACHE_BYTES, **backend) as cluster:
            yield "many models", scenes.many_models(cluster, 1000)
            yield "kills", scenes.kills(cluster, 50, Random(seed))
            yield "promotions", (lags := scenes.promotions(cluster, 100))
            yield "database stopped", scenes.outage(cluster, postgres, "database_unavailable", 30)
            yield "bucket stopped", scenes.outage(cluster, s3, "storage_unavailable", 30)
    yield "full disk", scenes.full_disk(folder / "alone", steps=20)
    assert max(lags["slowest move, s"], lags["slowest deletion, s"]) < 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    folder = Path(tempfile.mkdtemp(prefix="classifyd-drill-"))
    print(f"The logs are in {folder}.", flush=True)
    for scene, figures in drill(folder, seed):
        print(f"{scene}: {json.dumps(figures)}", flush=True)
