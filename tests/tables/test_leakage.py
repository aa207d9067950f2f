"""Tests that leaking columns are excluded, and that strong legitimate predictors are not."""

import numpy as np
import pandas as pd
import pytest

from nearkin.tables.io.reader import read_table
from nearkin.tables.loading import apply_import_plan
from nearkin.tables.schema.plan import ImportPlan
from tests.support import REAL_DATA_DIRECTORY

PLAN = ImportPlan(id_column="id", outcomes=["outcome"])


def import_columns(ill, labeled_count=None, plan=PLAN, **columns):
    outcome = np.where(ill, "ill", "well").astype(object) if ill.dtype == bool else ill.astype(object)
    outcome[len(ill) if labeled_count is None else labeled_count :] = None
    table = pd.DataFrame({"id": [f"P{row}" for row in range(len(ill))], **columns, "outcome": outcome})
    return apply_import_plan(read_table(table.to_csv(index=False).encode()), plan)


def list_leaks(result):
    return [column.name for column in result.dataset.schema.excluded if column.held_out]


def generate_legitimate_columns(rng, ill):
    return {"age": rng.normal(60 + 5 * ill, 9).round(), "marker": rng.normal(2.8 * ill), "noise": rng.random(len(ill))}


LEAK_GENERATORS = {
    "a copy": lambda rng, ill: ill.astype(int),
    "other words": lambda rng, ill: np.where(ill, "morgue", rng.choice(["home", "rehab", "ward"], len(ill))),
    "a copy with errors": lambda rng, ill: (ill ^ (np.arange(len(ill)) % 70 == 0)).astype(int),
    "a copy for half": lambda rng, ill: np.where(rng.random(len(ill)) < 0.5, np.nan, ill),
    "a noisy copy": lambda rng, ill: rng.normal(ill, 0.08),
    "a code": lambda rng, ill: np.where(ill, rng.choice([2, 5], len(ill)), rng.choice([1, 4, 7], len(ill))),
    "zero for the well": lambda rng, ill: ill * rng.exponential(9, len(ill)).round(2),
    "filled for the ill": lambda rng, ill: np.where(ill, rng.normal(size=len(ill)), np.nan),
    "a date for most of the ill": lambda rng, ill: np.where(ill & (rng.random(len(ill)) < 0.7), "2024-03-01", None),
    "blank for the ill": lambda rng, ill: np.where(ill, np.nan, rng.normal(size=len(ill))),
}


@pytest.mark.parametrize("leak", LEAK_GENERATORS)
def test_screening_excludes_leak_until_confirmed(leak):
    rng = np.random.default_rng(0)
    ill = rng.random(300) < 0.35
    columns = generate_legitimate_columns(rng, ill) | {"x": LEAK_GENERATORS[leak](rng, ill)}
    result = import_columns(ill, 150, **columns)
    assert list_leaks(result) == ["x"]
    assert result.dataset.values.columns == ["age", "marker", "noise"]
    assert any("'x' is held out" in notice for notice in result.list_notices())
    assert list_leaks(import_columns(ill, 150, PLAN.update_columns(["x"], role="display"), **columns)) == ["x"]
    assert "x" in import_columns(ill, 150, PLAN.update_columns(["X"], confirmed=True), **columns).dataset.values


def test_screening_excludes_measurement_that_defines_outcome():
    hba1c = np.random.default_rng(0).normal(6.3, 1, 400).round(1)
    assert list_leaks(import_columns(hba1c >= 6.5, hba1c=hba1c)) == ["hba1c"]


def test_screening_excludes_indicator_of_one_outcome_level():
    outcome = np.random.default_rng(0).choice(["died", "home", "moved"], 200)
    assert list_leaks(import_columns(outcome, flag=(outcome == "died").astype(int))) == ["flag"]


def test_screening_excludes_copy_by_missingness_with_few_labels():
    ill = np.arange(100) % 2 == 0
    assert list_leaks(import_columns(ill, 16, x=np.where(np.arange(100) < 16, ill, np.nan))) == ["x"]


def test_screening_only_warns_of_copy_with_few_labels():
    ill = np.arange(100) % 2 == 0
    assert [warning.about for warning in import_columns(ill, 16, x=ill.astype(int)).warnings] == ["leak"]
    assert list_leaks(import_columns(ill, 28, x=ill.astype(int))) == ["x"]


def test_screening_keeps_perfect_match_explained_by_multiple_testing():
    rng = np.random.default_rng(0)
    ill = np.arange(40) % 2 == 0
    flags = rng.integers(0, 2, (1500, 40))
    flags[0, :12] = ill[:12]  # occurs with probability about 0.5 among 1,500 random binary columns
    assert list_leaks(import_columns(ill, 12, **{f"gene{index}": flag for index, flag in enumerate(flags)})) == []


def test_screening_counts_each_person_once():
    person = np.arange(400) // 40
    assert list_leaks(import_columns(person % 2 == 0, patient_nbr=person + 100, left_handed=person % 2)) == []


@pytest.mark.parametrize("labeled_count", [20, 35, 60, 120, 250, 1000])
def test_screening_keeps_strong_legitimate_predictors(labeled_count):
    for seed in range(8):
        rng = np.random.default_rng([seed, labeled_count])
        ill = rng.random(max(labeled_count, 100)) < 0.4
        columns = {f"effect{distance}": rng.normal(distance * ill) for distance in (2, 3, 4, 6)}
        columns["test"] = (ill ^ (rng.random(len(ill)) < 0.12)).astype(int)
        columns["score"] = rng.normal(3 + 4 * ill, 1.3).round().clip(1, 10)
        columns["skewed"] = np.exp(rng.normal(5 * ill))
        assert list_leaks(import_columns(ill, labeled_count, **columns)) == []


def test_screening_keeps_measurements_of_separated_clusters():
    rng = np.random.default_rng(0)
    ill = rng.random(300) < 0.5
    assert list_leaks(import_columns(ill, x=rng.normal(12 * ill), y=rng.normal(10 * ill))) == []


def test_screening_excludes_follow_up_time_only_with_header_and_association():
    rng = np.random.default_rng(0)
    ill = rng.random(200) < 0.35
    days = rng.exponential(np.where(ill, 60, 300)).round()
    result = import_columns(ill, follow_up_days=days, dose=days + 1, time=rng.permutation(days))
    assert list_leaks(result) == ["follow_up_days"]
    assert [warning.column for warning in result.warnings if warning.about == "timing"] == ["time"]


requires_real_data = pytest.mark.skipif(not REAL_DATA_DIRECTORY.exists(), reason="the real data is absent")


@requires_real_data
@pytest.mark.parametrize("path", sorted(REAL_DATA_DIRECTORY.glob("cohorts/*.csv")), ids=lambda path: path.stem)
def test_screening_keeps_all_columns_of_clean_real_cohorts(path):
    table = pd.read_csv(path).drop(columns="patient_id")
    for labeled_count in (20, 40, 80, 160, len(table)):
        sample = table.sample(min(len(table), max(labeled_count, 600)), random_state=labeled_count)
        assert (
            list_leaks(import_columns(sample.pop("outcome").to_numpy(), labeled_count, **sample.to_dict("list"))) == []
        )


@requires_real_data
@pytest.mark.parametrize(
    ("file", "outcome", "patient_count", "expected_excluded", "expected_warned"),
    [
        ("CTG.xls", "NSP", 2126, {"CLASS", "SUSP", "A", "B", "C", "D", "E", "AD", "DE", "LD", "FS"}, set()),
        ("support2.csv", "hospdead", 9105, {"death", "d.time", "sfdm2"}, {"slos", "charges", "totcst", "totmcst"}),
        ("heart_failure_clinical_records_dataset.csv", "DEATH_EVENT", 299, {"time"}, set()),
        ("hcvdat0.csv", "Category", 615, set(), {"Category"}),
        ("processed.cleveland.data", "column 14", 303, set(), set()),
        ("diabetic_data.csv.gz", "readmitted", 101_766, set(), {"discharge_disposition_id"}),
    ],
)
def test_screening_detects_known_leaks_in_unmodified_real_files(
    file, outcome, patient_count, expected_excluded, expected_warned
):
    result = apply_import_plan(
        read_table((REAL_DATA_DIRECTORY / "as-found" / file).read_bytes()), ImportPlan(outcomes=[outcome])
    )
    assert len(result.dataset.ids) == patient_count
    assert set(list_leaks(result)) == expected_excluded
    assert expected_warned <= {warning.column for warning in result.warnings}
    assert result.dataset.schema.group_column == ("patient_nbr" if "diabetic" in file else None)
