"""`nearkin predict`."""

import io
import sys

import numpy as np
import pandas as pd
import pytest

from nearkin import RiskEstimator
from nearkin.cli import main
from tests.support import generate_cohort_table


@pytest.fixture
def predict(tmp_path, monkeypatch, capsys):
    def predict(table, *options, file="cohort.csv"):
        table.to_csv(tmp_path / "cohort.csv", index=False)
        arguments = ["nearkin", "predict", str(tmp_path / file), "--id", "patient_id", "--outcome", "outcome", *options]
        monkeypatch.setattr(sys, "argv", arguments)
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return predict


@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize("method", ["paper", "full"])
def test_predict_matches_server_and_estimator(predict, admin, method):
    exit_code, output, _ = predict(generate_cohort_table(), "--method", method, "--neighbors", "6")
    served = admin.get_risks(admin.build_cohort(method=method, neighbors=6))
    assert exit_code == 0
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(output)), served, atol=1e-9)

    features = generate_cohort_table().set_index("patient_id")
    outcomes = features.pop("outcome")
    estimated = RiskEstimator(method=method, n_neighbors=6).fit(features, outcomes).predict_risks()
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(estimated.to_csv(index=False))), served, atol=1e-9)


def test_predict_scores_and_flags_new_patients_in_any_csv_dialect(predict, tmp_path):
    new_patients = generate_cohort_table(3, seed=1).drop(columns="outcome").assign(bmi=[27.125, 30.25, 24.375])
    new_patients.loc[1, "glucose (mg/dL)"] = 5.5
    results = []
    for dialect in ({}, {"sep": ";", "decimal": ","}):
        new_patients.to_csv(tmp_path / "new.csv", index=False, **dialect)
        _, output, _ = predict(generate_cohort_table(), "--new", str(tmp_path / "new.csv"))
        results.append(pd.read_csv(io.StringIO(output)))
    pd.testing.assert_frame_equal(*results)
    assert set(results[0].dropna(subset="flags").patient_id) == {"P001"}
    np.testing.assert_allclose(results[0].groupby("patient_id").risk.sum(), 1)


def test_predict_exits_2_with_one_message_on_invalid_input(predict):
    table = generate_cohort_table()
    for result, cause in [
        (predict(table, file="absent.csv"), "absent.csv"),
        (predict(table.replace("P002", "P001")), "duplicate"),
        (predict(table, "--outcome", "death"), "death"),
        (predict(table, "--spread", "2"), "spread"),
    ]:
        exit_code, output, message = result
        assert (exit_code, output, message.count("\n")) == (2, "", 1)
        assert cause in message
