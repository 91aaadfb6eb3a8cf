import os
from types import SimpleNamespace

import psutil
import pytest

from app.compute import cgroup
from app.config.limits import GB, MB
from app.jobs.cores import thread_count
from app.settings import Settings


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Writes a container's files, on a host with 64 cores and 256 GB."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=256 * GB))
    monkeypatch.setattr(cgroup, "MOUNT", tmp_path)
    monkeypatch.setattr(cgroup, "MEMBERSHIP", tmp_path / "self")
    monkeypatch.delenv("WEB_CONCURRENCY", raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "250000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "9900000 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"self": "0::/system.slice/a.service", "system.slice/cpu.max": "300000 100000"}, 3),
    ],
)
def test_threads_keep_within_a_containers_quota_unless_set(container, files, threads):
    container(files)
    assert thread_count(Settings()) == threads
    assert thread_count(Settings(threads=7)) == 7


@pytest.mark.parametrize(
    ("files", "job", "cache"),
    [
        ({}, 4 * GB, GB),
        ({"memory.max": "max"}, 4 * GB, GB),
        ({"memory/memory.limit_in_bytes": 9223372036854771712}, 4 * GB, GB),
        ({"memory.max": GB}, 512 * MB, 128 * MB),
        ({"memory.max": 64 * GB}, 32 * GB, GB),
        # Docker under cgroups v1 mounts the container's own group, and names it by the host's path.
        ({"self": "4:memory:/docker/1f", "memory/memory.limit_in_bytes": 2 * GB}, GB, 256 * MB),
        ({"self": "0::/a/b", "a/b/memory.max": 8 * GB, "a/memory.max": 2 * GB}, GB, 256 * MB),
    ],
)
def test_the_memory_budgets_follow_a_containers_limit_unless_set(container, files, job, cache):
    container(files)
    assert (Settings().job_memory_bytes, Settings().model_cache_bytes) == (job, cache)
    given = Settings(job_memory_bytes=5, model_cache_bytes=6)
    assert (given.job_memory_bytes, given.model_cache_bytes) == (5, 6)


def test_jobs_that_run_at_once_share_the_budget(container, monkeypatch):
    container({"memory.max": 12 * GB})
    monkeypatch.setenv("WEB_CONCURRENCY", "3")
    monkeypatch.setenv("CLASSIFYD_JOB_SLOTS", "2")
    assert (Settings().job_memory_bytes, Settings().model_cache_bytes) == (GB, 512 * MB)


def test_a_small_machine_bounds_the_budget_too(container, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=2 * GB))
    assert Settings().job_memory_bytes == GB
