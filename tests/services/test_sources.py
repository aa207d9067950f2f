"""The registry of feature sources, and the worker's tables that are derived from it."""

import inspect
from itertools import chain

import pytest

from nearkin.services.feature_source import FeatureSource
from nearkin.services.jobs import JobKind
from nearkin.services.sources import FEATURE_SOURCES
from nearkin.worker import runner


def test_source_without_erasure_cannot_be_instantiated():
    class SourceWithoutErasure(FeatureSource):
        def add_features(self, context, cohort_id, patients, settings, on_progress):
            return patients

        def get_data_version(self, revision):
            return None

    with pytest.raises(TypeError, match="abstract method 'erase_patient'"):
        SourceWithoutErasure()


def test_registry_holds_every_source_once_in_build_order():
    assert all(isinstance(source, FeatureSource) for source in FEATURE_SOURCES)
    packages = [inspect.getmodule(source).__package__.rpartition(".")[2] for source in FEATURE_SOURCES]
    assert packages == ["events", "imaging", "concepts", "factors"]


def test_every_job_kind_has_a_handler_and_one_queue():
    assert runner.JOB_HANDLERS.keys() == set(JobKind)
    assert sorted(chain(*runner.JOB_QUEUES.values())) == sorted(JobKind)


def test_job_queues_separate_fits_builds_and_analyses():
    assert {queue.name: set(kinds) for queue, kinds in runner.JOB_QUEUES.items()} == {
        "fit": {"fit"},
        "build": {"build", "scans"},
        "analysis": {"factors", "concepts", "quality"},
    }
