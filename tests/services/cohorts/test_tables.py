"""Import plans through REST and the command line."""

import gzip
import io
import json
import subprocess

import numpy as np
import pandas as pd
import pytest

from tests.support import NEARKIN_EXECUTABLE, assert_error_response, assert_success, generate_cohort_table


@pytest.fixture
def database_url():
    """Use SQLite only, since test_editing.py stores plans in both databases."""
    return


def generate_leakage_table(patients=90):
    table = generate_cohort_table(patients, known_count=patients - 10)
    return table.assign(sent_to=np.where(np.arange(patients) % 3 == 0, "intensive care", "home"))


def list_card_labels(admin, cohort):
    return [column["name"] for column in assert_success(admin.get(f"/cohorts/{cohort}/schema"))["columns"]]


def test_leakage_column_is_excluded_until_confirmed(admin):
    created = assert_success(admin.upload_table(generate_leakage_table(), method="paper"))
    cohort = created["id"]
    admin.wait_for_build(cohort)
    assert created["held_out"] == ["sent_to"]
    assert "'sent_to' is held out" in created["notices"][0]
    assert "sent_to" not in list_card_labels(admin, cohort)
    assert "intensive care" not in json.dumps(admin.get_next_question(cohort))

    plan = assert_success(admin.get(f"/cohorts/{cohort}/plan")) | {"columns": {"sent_to": {"confirmed": True}}}
    assert_success(admin.put(f"/cohorts/{cohort}/plan", json=plan))
    admin.wait_for_build(cohort)
    assert "sent_to" in list_card_labels(admin, cohort)
    assert assert_success(admin.get(f"/cohorts/{cohort}"))["held_out"] == []


def test_leakage_is_detected_after_new_outcomes(admin):
    table = generate_leakage_table()
    cohort = admin.build_cohort(table.assign(outcome=table.outcome[:10]), method="paper")
    assert "sent_to" in list_card_labels(admin, cohort)
    outcomes = table[["patient_id", "outcome"]].dropna().to_dict("records")
    assert (
        "'sent_to' is held out"
        in assert_success(admin.post(f"/cohorts/{cohort}/rows", json={"patients": outcomes}))["notices"][0]
    )
    admin.wait_for_build(cohort)
    assert "sent_to" not in list_card_labels(admin, cohort)


def test_group_rows_are_not_neighbors_when_added_later(admin):
    table = generate_cohort_table().assign(mrn=[f"M{number}" for number in range(60)])
    cohort = admin.build_cohort(table)
    again = table[:5].assign(patient_id=[f"again {number}" for number in range(5)])
    assert_success(admin.post(f"/cohorts/{cohort}/rows/file", files={"file": ("again.csv", again.to_csv(index=False))}))
    admin.wait_for_build(cohort)
    assert all(f"P00{number}" not in admin.get_neighbor_weights(cohort, f"again {number}") for number in range(5))


def test_merging_levels_resets_outcome_settings(admin):
    cohort = admin.build_cohort(outcomes={"outcome": {"adverse": "ill", "horizon": "1 year"}}, method="paper")
    plan = assert_success(admin.get(f"/cohorts/{cohort}/plan"))
    assert_error_response(
        admin.put(f"/cohorts/{cohort}/plan", json=plan | {"merged": {"outcome": {"ill": "well"}}}),
        422,
        "only the level",
    )
    receipt = assert_success(admin.put(f"/cohorts/{cohort}/plan", json=plan | {"merged": {"outcome": {"ill": "sick"}}}))
    assert "Set its adverse level" in receipt["notices"][0]
    admin.wait_for_build(cohort)
    [outcome] = assert_success(admin.get(f"/cohorts/{cohort}/schema"))["outcomes"]
    assert (outcome["levels"], outcome["adverse"], outcome["horizon"]) == (["sick", "well"], None, "1 year")


def test_predict_command_with_plan_matches_rest_risks(admin, tmp_path):
    data = gzip.compress(generate_leakage_table().drop(columns="patient_id").to_csv(index=False, header=False).encode())
    plan = {
        "filters": [{"column": "column 1", "action": "keep", "minimum": 45}],
        "columns": {"column 3": {"role": "display"}},
    }
    form = {"id_column": "", "plan": json.dumps(plan)}
    cohort = admin.build_cohort(data, outcome="column 5", form=form, method="paper")
    (tmp_path / "plan.json").write_bytes(admin.get(f"/cohorts/{cohort}/plan").content)
    (tmp_path / "cohort.gz").write_bytes(data)

    command = [NEARKIN_EXECUTABLE, "predict", "cohort.gz", "--plan", "plan.json", "--method", "paper"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(done.stdout), dtype={"patient_id": str}), admin.get_risks(cohort)
    )
    assert all(words in done.stderr for words in ("no header", "excludes", "'column 6' is held out", "--confirm"))
