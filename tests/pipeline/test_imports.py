"""The library's imports have no side effects and load no server code."""

import os
import subprocess
import sys

import pytest

import nearkin

THREAD_VARIABLES = {"OMP_WAIT_POLICY", "OPENBLAS_THREAD_TIMEOUT"}


def run_script(script):
    environment = {name: value for name, value in os.environ.items() if name not in THREAD_VARIABLES}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_package_exports_every_public_name():
    assert [getattr(nearkin, name).__name__ for name in nearkin.__all__] == nearkin.__all__
    assert set(nearkin.__all__) <= set(dir(nearkin))
    with pytest.raises(AttributeError, match="Estimator"):
        _ = nearkin.Estimator


def test_import_loads_no_dependency_and_keeps_environment():
    run_script("""
import os, sys
environment = dict(os.environ)
import nearkin
assert dict(os.environ) == environment
assert not {"numpy", "polars", "sklearn", "pydantic"} & sys.modules.keys()
""")


def test_library_works_without_server_or_pandas_and_keeps_environment():
    run_script("""
import os, sys
from importlib.machinery import PathFinder
find_spec = PathFinder.find_spec
PathFinder.find_spec = lambda name, *arguments: None if name == "pandas" else find_spec(name, *arguments)
import numpy as np, polars, sklearn  # These set variables of their own.
environment = dict(os.environ)
from nearkin import Client, FactorSelector, RiskEstimator
features = np.random.default_rng(0).normal(size=(40, 3))
outcomes = features.sum(axis=1) > 0
estimator = RiskEstimator().fit(FactorSelector(2).fit_transform(features, outcomes), outcomes)
question = estimator.select_question()
estimator.add_answer(question, [[patient] for patient in question.neighbor_ids])
assert isinstance(estimator.predict_risks(), polars.DataFrame)
assert dict(os.environ) == environment
assert not {"sqlalchemy", "fastapi", "starlette", "nearkin.db", "nearkin.services", "nearkin.web"} & sys.modules.keys()
""")


def test_command_configures_thread_pools_before_importing_numpy():
    run_script("""
import contextlib, os, sys
from nearkin.cli import main
sys.argv = ["nearkin", "--help"]
with contextlib.suppress(SystemExit):
    main()
assert os.environ["OMP_WAIT_POLICY"] == "passive"
assert not {"numpy", "polars", "sklearn"} & sys.modules.keys()
""")
