"""Distributed and local results agree, on a real Dask scheduler with two worker processes."""

import os
import signal
import time

import numpy as np
import pytest
from distributed import LocalCluster
from polars.testing import assert_frame_equal

from nearkin.core import cluster
from nearkin.core.errors import InputError
from nearkin.core.types import ignore_progress
from nearkin.evaluation import experiment
from nearkin.factors.counting import Partition
from nearkin.factors.criteria import build_criterion
from nearkin.factors.information import InformationEstimator
from nearkin.factors.selection import select_features
from nearkin.model.graph.graph import build_graph
from nearkin.model.options import ModelOptions
from tests.imaging.samples import build_outcome_table, build_zip, generate_gray_matter_scan
from tests.support import assert_success, wait_until


@pytest.fixture(scope="module")
def dask_cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local_cluster:
        yield local_cluster


@pytest.fixture
def run_locally_and_on_cluster(dask_cluster, monkeypatch):
    """Return a function that runs `compute` locally and on the cluster, and asserts that the cluster ran tasks."""

    def count_finished_tasks():
        return sum(entry[1:3] == ("processing", "memory") for entry in dask_cluster.scheduler.transition_log)

    def run_both(compute):
        local_result, initial_task_count = compute(), count_finished_tasks()
        monkeypatch.setenv(cluster.SCHEDULER_ENV_VAR, dask_cluster.scheduler_address)
        with cluster.connect_scheduler():
            cluster_result = compute()
        assert count_finished_tasks() >= initial_task_count + 2
        return local_result, cluster_result

    return run_both


def test_build_graph_matches_on_cluster(run_locally_and_on_cluster):
    points = np.random.default_rng(0).normal(size=(12_000, 24))
    expected, actual = run_locally_and_on_cluster(lambda: build_graph(points, ModelOptions(), ignore_progress))
    np.testing.assert_array_equal(expected.neighbors, actual.neighbors)
    np.testing.assert_allclose(expected.weights, actual.weights, atol=1e-9)


def test_run_experiment_matches_on_cluster(run_locally_and_on_cluster, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    features = np.random.default_rng(0).normal(size=(40, 3))
    design = experiment.ExperimentConfig(
        ["naive"], answer_count=1, fold_count=2, repeat_count=1, max_patients=40, options=ModelOptions()
    )
    labels = (features[:, 0] > 0).astype(np.int64)
    assert_frame_equal(
        *run_locally_and_on_cluster(lambda: experiment.run_experiment(features, labels, None, design, ignore_progress))
    )


def test_select_features_matches_on_cluster(run_locally_and_on_cluster):
    rng = np.random.default_rng(0)
    codes, labels = rng.integers(3, size=(12, 600), dtype=np.uint8), rng.integers(2, size=600)
    partitions = [Partition.from_codes(codes[:, rows], labels[rows], 2, 3) for rows in np.split(np.arange(600), 3)]
    local_selection, cluster_selection = run_locally_and_on_cluster(
        lambda: select_features(InformationEstimator(partitions), build_criterion("jmi"), 4)
    )
    assert local_selection.columns == cluster_selection.columns


@pytest.mark.parametrize("database_url", [None])
def test_imaging_cohort_risks_match_on_cluster(run_locally_and_on_cluster, admin):
    def build_cohort_and_get_risks():
        cohort = admin.build_cohort(build_outcome_table(6, known_count=4))
        scans = build_zip({f"P{number}_gm.nii": generate_gray_matter_scan(number) for number in range(6)})
        assert_success(admin.post(f"/cohorts/{cohort}/scans/uploads", files={"file": ("scans.zip", scans)}))
        wait_until(lambda: assert_success(admin.get(f"/cohorts/{cohort}/schema"))["columns"])
        return admin.get_risks(cohort).risk

    np.testing.assert_allclose(*run_locally_and_on_cluster(build_cohort_and_get_risks), atol=1e-9)


def test_map_distributed_keeps_order_when_worker_is_killed(dask_cluster, monkeypatch):
    def multiply_with_delay(item, factor):
        time.sleep(0.05)
        return item * factor, os.getpid()

    monkeypatch.setenv(cluster.SCHEDULER_ENV_VAR, dask_cluster.scheduler_address)
    results = []
    with cluster.connect_scheduler():
        for product, worker_pid in cluster.map_distributed(multiply_with_delay, range(40), 3):
            results.append(product)
            if len(results) == 5:
                assert worker_pid != os.getpid()
                os.kill(worker_pid, signal.SIGKILL)
    assert results == [3 * item for item in range(40)]


def test_connect_scheduler_reports_unreachable_address(monkeypatch):
    monkeypatch.setenv(cluster.SCHEDULER_ENV_VAR, "tcp://127.0.0.1:1")
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(InputError, match="No Dask scheduler answers"), cluster.connect_scheduler():
        pass
