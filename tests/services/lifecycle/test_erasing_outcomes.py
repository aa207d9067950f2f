import pytest

from tests.support import assert_error_response, assert_success, generate_cohort_table, wait_until


@pytest.mark.parametrize("method", ["full", "paper"])
def test_erasing_last_known_outcome_fails_build_until_one_is_recorded(admin, method):
    table = generate_cohort_table(24, 24)
    labeled_rows = table.drop_duplicates("outcome")
    cohort = admin.build_cohort(table.assign(outcome=labeled_rows.outcome), method=method)
    for patient in labeled_rows.patient_id:
        assert_success(admin.post(f"/cohorts/{cohort}/erasures", json={"patient_id": patient}))
    wait_until(lambda: assert_success(admin.get(f"/cohorts/{cohort}"))["status"] == "failed")
    assert_error_response(admin.get(f"/cohorts/{cohort}/risks"), 409, "No patient's 'outcome' is known")

    new_outcomes = table.drop(labeled_rows.index).drop_duplicates("outcome")[["patient_id", "outcome"]]
    assert_success(admin.post(f"/cohorts/{cohort}/rows", json={"patients": new_outcomes.to_dict("records")}))
    wait_until(lambda: assert_success(admin.get(f"/cohorts/{cohort}"))["status"] == "ready")
    assert admin.get_risks(cohort).risk.between(0, 1).all()
