"""The full drill, `make drill`: kills, promotions, outages, a full disk and a thousand models."""

import argparse
import json
import os
import tempfile
from pathlib import Path
from random import Random
from unittest.mock import patch

from tests.backends import S3, Postgres
from tests.drill import kills, monitoring, scenes
from tests.drill.cluster import Cluster
from tests.proxies import Link

SCENES = ["models", "kills", "promotions", "database", "bucket", "disk"]
SCENES += ["counts-stops", "counts-kills", "counts-database", "counts-bucket", "outcomes", "stalls"]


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


def drill(folder, chosen, kill_count, minutes, random):
    with Postgres() as postgres, S3() as s3:

        def new_backend():
            return {"database_url": postgres.new_database(), "storage_url": s3.new_storage()}

        def on_cluster(play, *arguments):
            return lambda home: _on_cluster(home, new_backend(), play, arguments)

        plays = {
            "models": on_cluster(scenes.many_models, 1000),
            "kills": lambda home: kills.kills(
                home, postgres, new_backend(), kill_count, random, minutes
            ),
            "promotions": on_cluster(scenes.promotions, 100),
            "database": on_cluster(scenes.outage, postgres, "database_unavailable", 30),
            "bucket": on_cluster(scenes.outage, s3, "storage_unavailable", 30),
            "disk": lambda home: scenes.full_disk(home, steps=20),
            "counts-stops": on_cluster(monitoring.graceful_stops, 2),
            "counts-kills": on_cluster(monitoring.hard_kills, 2, random),
            "counts-database": on_cluster(monitoring.outage, postgres, 15),
            "counts-bucket": on_cluster(monitoring.outage, s3, 15),
            "outcomes": on_cluster(monitoring.early_outcomes, 200),
            "stalls": lambda home: stalls(home, postgres, s3),
        }
        for scene in chosen:
            print(f"{scene}: {json.dumps(plays[scene](folder / scene))}", flush=True)


def _on_cluster(folder, backend, play, arguments):
    with Cluster(folder, model_cache_bytes=scenes.CACHE_BYTES, **backend) as cluster:
        return play(cluster, *arguments)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", nargs="+", choices=SCENES, default=SCENES)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--minutes", type=float, default=float("inf"), help="End the kills early.")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="classifyd-drill-"))
    print(f"The logs are in {folder}.", flush=True)
    drill(folder, arguments.scenes, arguments.kills, arguments.minutes, Random(arguments.seed))
