"""`FactorSelector`."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from typer.testing import CliRunner

from nearkin import DataQualityWarning, FactorSelector
from nearkin.cli import cli
from tests.support import generate_cohort_table


@pytest.mark.parametrize("criterion", ["jmi", "cmim", "mifs"])
def test_fit_selects_same_factors_as_command(tmp_path, criterion):
    table = generate_cohort_table(300, 200)
    table.insert(1, "site", 1)
    table.to_csv(tmp_path / "cohort.csv", index=False)
    arguments = [
        "factors",
        str(tmp_path / "cohort.csv"),
        "--outcome",
        "outcome",
        "--criterion",
        criterion,
        "--top",
        "3",
    ]
    expected = json.loads(CliRunner().invoke(cli, arguments, catch_exceptions=False).stdout)
    with pytest.warns(DataQualityWarning):
        selector = FactorSelector(3, criterion=criterion).fit(table.drop(columns="outcome"), table.outcome)
    assert selector.feature_names_in_[selector.selected_indices_].tolist() == [row["feature"] for row in expected]
    assert selector.selected_scores_ == pytest.approx([row["score"] for row in expected])
    assert selector.excluded_columns_.keys() == {"patient_id", "site"}


def test_fit_gives_same_selection_for_array_sparse_matrix_and_frame():
    rng = np.random.default_rng(0)
    array = (rng.random((400, 30)) < 0.2).astype(float)
    array[:, 0] = 0
    outcomes = np.where(np.arange(400) < 300, np.maximum(array[:, 7], array[:, 21]), np.nan)
    with pytest.warns(DataQualityWarning, match="constant"):
        selectors = [
            FactorSelector(5).fit(data, outcomes) for data in (array, sparse.csr_array(array), pd.DataFrame(array))
        ]
    assert set(selectors[0].selected_indices_[:2]) == {7, 21}
    for selector in selectors:
        assert selector.selected_indices_.tolist() == selectors[0].selected_indices_.tolist()
        assert selector.selected_scores_ == pytest.approx(selectors[0].selected_scores_)
        assert selector.excluded_columns_ == {"x0": "constant"}
    assert sparse.issparse(selectors[1].transform(sparse.csr_array(array)))
    with pytest.warns(DataQualityWarning, match="read as 1"):
        FactorSelector().fit(sparse.csr_array(3 * array[:, 1:]), outcomes)


def test_transform_keeps_frame_library_and_types():
    features = generate_cohort_table(known_count=60).set_index("patient_id")
    outcomes = features.pop("outcome")
    pandas_frame = features.astype({"smoking": "category"})
    pd.testing.assert_frame_equal(FactorSelector().fit_transform(pandas_frame, outcomes), pandas_frame)
    polars_frame = pl.DataFrame(features.to_dict("list"))
    assert FactorSelector(1).fit_transform(polars_frame, outcomes).equals(polars_frame.select("glucose (mg/dL)"))


@pytest.mark.parametrize("parameters", [{"criterion": "best"}, {"n_features_to_select": 0}, {"beta": np.nan}])
def test_fit_rejects_invalid_parameter(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        FactorSelector(**parameters).fit(np.eye(4), [0, 1, 0, 1])
