"""The full drill, `make drill`: kills, promotions, outages, a full disk and a thousand models."""

import argparse
import json
import os
import tempfile
from pathlib import Path
from random import Random
from unittest.mock import patch

from tests.backends import S3, Postgres
from tests.drill import monitoring, scenes, schedule
from tests.drill.cluster import Cluster
from tests.proxies import Link

SCENES = ["models", "kills", "promotions", "database", "bucket", "disk"]
SCENES += ["counts-stops", "counts-kills", "counts-database", "counts-bucket", "outcomes", "stalls"]
SCENES += ["schedule"]


def stalls(folder, postgres, s3):
    """A cluster of its own reaches both back ends through links that stop passing bytes on."""
    with Link(postgres.port) as to_database, Link(s3.ports["s3.port"]) as to_bucket:
        database_url = postgres.new_database().replace(str(postgres.port), str(to_database.port))
        with (
            patch.dict(os.environ, AWS_ENDPOINT_URL=f"http://127.0.0.1:{to_bucket.port}"),
            Cluster(folder, database_url=database_url, storage_url=s3.new_storage()) as cluster,
        ):
            return {
                "database": scenes.outage(cluster, to_database, "database_unavailable", 30),
                "bucket": scenes.outage(cluster, to_bucket, "storage_unavailable", 30),
            }


def drill(folder, chosen, seed):
    with Postgres() as postgres, S3() as s3:

        def new_backend():
            return {"database_url": postgres.new_database(), "storage_url": s3.new_storage()}

        backend = new_backend()
        with Cluster(folder / "shared", model_cache_bytes=scenes.CACHE_BYTES, **backend) as cluster:
            plays = {
                "models": lambda: scenes.many_models(cluster, 1000),
                "kills": lambda: scenes.kills(cluster, 200, Random(seed)),
                "promotions": lambda: scenes.promotions(cluster, 100),
                "database": lambda: scenes.outage(cluster, postgres, "database_unavailable", 30),
                "bucket": lambda: scenes.outage(cluster, s3, "storage_unavailable", 30),
                "disk": lambda: scenes.full_disk(folder / "alone", steps=20),
                "counts-stops": lambda: monitoring.graceful_stops(cluster, 2),
                "counts-kills": lambda: monitoring.hard_kills(cluster, 2, Random(seed)),
                "counts-database": lambda: monitoring.outage(cluster, postgres, 15),
                "counts-bucket": lambda: monitoring.outage(cluster, s3, 15),
                "outcomes": lambda: monitoring.early_outcomes(cluster, 200),
                "stalls": lambda: stalls(folder / "stalled", postgres, s3),
                "schedule": lambda: schedule.kills_during_runs(
                    folder / "scheduled", postgres, new_backend(), 60, Random(seed)
                ),
            }
            for scene in chosen:
                print(f"{scene}: {json.dumps(plays[scene]())}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", nargs="+", choices=SCENES, default=SCENES)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="classifyd-drill-"))
    print(f"The logs are in {folder}.", flush=True)
    drill(folder, arguments.scenes, arguments.seed)
