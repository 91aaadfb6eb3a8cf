"""The drill, cut short. Its scenes hold the assertions."""

import os
from random import Random

import pytest

from tests.drill import kills, monitoring, scenes
from tests.drill.cluster import Cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, new_backend):
    folder = tmp_path_factory.mktemp("cluster")
    with Cluster(folder, model_cache_bytes=scenes.CACHE_BYTES, **new_backend()) as cluster:
        yield cluster


def test_more_models_than_fit_are_served_within_the_cache(cluster):
    scenes.many_models(cluster, 120)


def test_hard_kills_lose_and_duplicate_nothing(tmp_path, postgres, new_backend):
    kills.kills(tmp_path, postgres, new_backend(), 8, Random(0))


def test_promotions_and_deletions_reach_the_other_replica_and_fail_no_request(cluster):
    scenes.promotions(cluster, 6)


def test_loaded_models_outlast_the_database(cluster, postgres):
    scenes.outage(cluster, postgres, "database_unavailable", seconds=2)


def test_loaded_models_outlast_the_bucket(cluster, s3):
    scenes.outage(cluster, s3, "storage_unavailable", seconds=2)


def test_a_graceful_stop_loses_no_counted_or_logged_row(cluster):
    monitoring.graceful_stops(cluster, 1)


def test_a_hard_kill_loses_only_the_last_rows_and_doubles_none(cluster):
    monitoring.hard_kills(cluster, 1, Random(0))


def test_an_outcome_may_overtake_its_row(cluster):
    monitoring.early_outcomes(cluster, 20)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a small disk")
def test_a_full_disk_is_named_and_leaves_the_registry_sound(tmp_path):
    scenes.full_disk(tmp_path, steps=4)
