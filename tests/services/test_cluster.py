"""The Dask runner, and training through it, on a real scheduler and two worker processes."""

import os
from dataclasses import replace
from functools import partial
from itertools import count
from operator import add

import numpy as np
import pytest

from app.classifiers.catalogue import CLASSIFIERS
from app.compute.partitions import no_tick
from app.config.limits import Limits
from app.core.errors import Conflict, Invalid, NeedsOperator, Unavailable
from app.tasks.cluster import DaskRunner, connect
from app.training.train import train
from tests.backends import free_ports
from tests.clusters import Cluster
from tests.learning import clouds, learn, messages, mixed, request_for, table_of
from tests.servers import eventually
from tests.services import errands

X, Y = clouds(600)
BY_CLASS = np.argsort(Y, kind="stable")
LAYOUTS = {
    "whole": (X, Y, ()),
    "uneven": (X, Y, (1, 2, 90, 333, 334, 599)),
    "classes apart": (X[BY_CLASS], Y[BY_CLASS], (100, 200, 400, 500)),
}
ITERATIVE = {"logistic": 1e-6}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster


@pytest.fixture
def runner(cluster):
    with connect(cluster.address, 60) as scheduler:
        yield DaskRunner(scheduler)


def assert_same(ours, theirs, tolerance=1e-9):
    arrays, expected = ours.save()[1], theirs.save()[1]
    assert arrays.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(arrays[name], values, tolerance, tolerance, err_msg=name)


def test_results_come_in_order_from_both_workers(cluster, runner):
    tasks = [partial(errands.whereabouts, index) for index in range(20)]
    indexes, pids = zip(*(found for (found,) in runner.run(tasks, no_tick)), strict=True)
    assert (indexes, set(pids)) == (tuple(range(20)), cluster.workers.keys())


@pytest.mark.parametrize("size", [1, 2, 7, 16, 21])
def test_results_are_merged_in_order_on_the_workers(cluster, runner, size):
    tasks, ticks = [partial(errands.whereabouts, index) for index in range(size)], count()
    steps, pids = zip(*runner.reduce_tasks(tasks, errands.joined, ticks.__next__), strict=True)
    assert [step for step in steps if step != "merge"] == [*range(size)]
    assert (steps.count("merge"), next(ticks)) == (size - 1, size)
    assert set(pids) <= cluster.workers.keys()


def test_what_tasks_share_is_not_sent_with_each(runner, tmp_path):
    shared = errands.Counted(tmp_path / "log")
    list(runner.run([partial(id, shared) for _ in range(40)], no_tick))
    assert 2 <= len(shared.log.read_text().split()) < 10


def test_an_abandoned_pass_starts_few_tasks_and_leaves_none(cluster, runner, tmp_path):
    results = runner.run([partial(errands.mark, tmp_path / f"{i}") for i in range(200)], no_tick)
    next(results)
    results.close()
    eventually(lambda: cluster.tasks() == 0)
    assert 1 <= len(list(tmp_path.iterdir())) <= 6


def test_the_first_refusal_on_a_worker_arrives_as_itself(runner):
    tasks = [partial(errands.refuse if i > 2 else errands.whereabouts, i) for i in range(9)]
    with pytest.raises(Invalid, match="Row 3 is wrong") as raised:
        runner.reduce_tasks(tasks, add, no_tick)
    assert (raised.value.code, raised.value.errors[0].loc) == ("stray_value", ["rows", 3])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("algorithm", CLASSIFIERS)
def test_parameters_equal_those_of_one_process(runner, algorithm, layout):
    x, y, cuts = LAYOUTS[layout]
    y = y > 0 if algorithm == "perceptron" else y
    there = learn(algorithm, x, y, cuts=cuts, runner=runner)
    assert_same(there.pipeline, learn(algorithm, x, y).pipeline, ITERATIVE.get(algorithm, 1e-9))


@pytest.mark.parametrize(
    ("algorithm", "data"), [("lda", mixed()), ("naive_bayes", messages()), ("auto", clouds(1_200))]
)
def test_validation_and_choice_equal_those_of_one_process(runner, algorithm, data):
    spec = {"validation": {"holdout": 0.3}}
    there = learn(algorithm, *data, cuts=(40, 99), runner=runner, **spec)
    here = learn(algorithm, *data, **spec)
    assert there.report.algorithm == here.report.algorithm
    assert there.metrics.confusion == here.metrics.confusion
    assert there.metrics.log_loss == pytest.approx(here.metrics.log_loss, 1e-6)


@pytest.mark.parametrize("expand", [{"pairs": 2, "kernel": 40}, {"rules": 20}])
def test_an_expansion_equals_that_of_one_process(runner, expand):
    spec = {"preprocess": {"expand": expand}}
    there = learn("logistic", *mixed(), {"strength": 0.01}, cuts=(40, 99), runner=runner, **spec)
    assert_same(
        there.pipeline, learn("logistic", *mixed(), {"strength": 0.01}, **spec).pipeline, 1e-6
    )


@pytest.mark.parametrize("group_by", [None, "site"])
def test_weights_copies_selection_and_segments_equal_those_of_one_process(runner, group_by):
    rows, labels = mixed()
    rows = [row | {"site": i % 30, "w": 1 + i % 3, "half": i % 2} for i, row in enumerate(rows)]
    spec = {
        "weights": "w",
        "preprocess": {"select": {"top": 2}},
        "validation": {"group_by": group_by, "segments": ["half"]},
    }
    there = learn("logistic", rows * 2, labels * 2, cuts=(40, 99), runner=runner, **spec)
    here = learn("logistic", rows * 2, labels * 2, **spec)
    assert_same(there.pipeline, here.pipeline, ITERATIVE["logistic"])
    for mine, theirs in zip(there.report.segments, here.report.segments, strict=True):
        assert mine.metrics.log_loss == pytest.approx(theirs.metrics.log_loss, 1e-6)


def trained(algorithm, runner, wrap, progress=lambda *_: None):
    request = request_for(X, Y, algorithm=algorithm)
    table = table_of(request, range(50, 600, 50))
    partitions = [replace(each, load=wrap(each.load)) for each in table.partitions]
    return train(replace(table, partitions=partitions), request, Limits(), progress, runner)[0]


def test_no_partition_is_read_by_the_job_itself_and_the_fit_runs_on_the_workers(cluster, runner):
    def refusing_here(load):
        return partial(errands.only_outside, os.getpid(), load)

    executed = {}
    trained(
        "lda",
        runner,
        refusing_here,
        lambda _, stage: executed.setdefault(stage, cluster.executed()),
    )
    before, after = executed["fitting"], executed["validating"]
    assert all(after[worker] > before[worker] for worker in before)
    assert sum(after.values()) - sum(before.values()) >= 12


@pytest.mark.parametrize("algorithm", ["qda", "logistic"])
def test_a_worker_killed_in_the_fit_changes_nothing(cluster, runner, tmp_path, algorithm):
    victim, armed = cluster.workers.pop(min(cluster.workers)).process, tmp_path / "armed"
    pipeline = trained(
        algorithm,
        runner,
        lambda load: partial(errands.die_later, victim.pid, armed, load),
        lambda _, stage: stage == "fitting" and armed.touch(),
    )
    assert victim.wait(60) == -9
    cluster.add_workers(1)
    assert_same(pipeline, learn(algorithm, X, Y).pipeline, ITERATIVE.get(algorithm, 1e-9))


def one_pass(address, seconds=1, tick=no_tick):
    with connect(address, seconds) as scheduler:
        return DaskRunner(scheduler).reduce_tasks([partial(errands.whereabouts, 0)] * 30, add, tick)


def test_an_unreachable_scheduler_is_named():
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(Unavailable, match=f"{address} does not answer"):
        one_pass(address)


def test_a_cluster_that_has_or_is_left_with_nobody_says_so(tmp_path):
    with Cluster(tmp_path, workers=0) as cluster:
        with pytest.raises(Unavailable, match="has no workers"):
            one_pass(cluster.address, 2)
        cluster.add_workers(1)
        with pytest.raises(Unavailable, match="has no workers"):
            one_pass(cluster.address, 2, next(iter(cluster.workers.values())).kill)
        cluster.add_workers(1)
        cluster.client.close()
        with pytest.raises(Unavailable, match="does not answer"):
            one_pass(cluster.address, 2, cluster.scheduler.kill)


def test_results_that_die_with_the_last_worker_are_not_waited_for(tmp_path):
    with Cluster(tmp_path, workers=1) as cluster, connect(cluster.address, 2) as scheduler:
        results = DaskRunner(scheduler).run([partial(errands.whereabouts, 0)] * 3, no_tick)
        next(results)
        eventually(lambda: sum(cluster.executed().values()) == 4)  # The plan and its three tasks.
        next(iter(cluster.workers.values())).kill()
        with pytest.raises(NeedsOperator, match="has no workers"):
            list(results)


@pytest.mark.parametrize("package", ["classifyd", "numpy", "dask"])
def test_a_worker_of_another_version_is_refused(cluster, tmp_path, package):
    (record := tmp_path / f"{package}-0.0.9.dist-info").mkdir()
    (record / "METADATA").write_text(f"Name: {package}\nVersion: 0.0.9\n")
    cluster.add_workers(1, ahead=[tmp_path])
    try:
        with pytest.raises(Conflict, match=rf"worker tcp://\S+ has {package} 0\.0\.9"):
            one_pass(cluster.address, 60)
    finally:
        cluster.workers.popitem()[1].kill()
        eventually(lambda: len(cluster.client.nthreads()) == 2)
