"""A stored prevalence stays a distribution over the outcome's levels when the table changes."""

import pytest

from nearkin.db import cohort_log
from nearkin.services.cohorts import cohorts
from tests.support import assert_error_response, assert_success, generate_cohort_table, run_test_server

RARE_PATIENT_ID = "P000"


@pytest.fixture
def server(settings):
    with run_test_server(settings, run_jobs=False) as server:
        yield server


def upload_cohort(admin, prevalence):
    table = generate_cohort_table()
    table["outcome"] = ["rare", *["ill", "well"] * 10, *[None] * 39]
    table.iloc[0, 0] = RARE_PATIENT_ID
    return assert_success(admin.upload_table(table, outcomes={"outcome": {"prevalence": prevalence}}))["id"]


def get_prevalences(server, cohort):
    [outcome] = cohorts.get_uploaded_schema(server.context, cohort).outcomes
    outcome_settings = cohorts.get_settings(server.context, cohort).get_outcome_settings(outcome.name)
    return dict(zip(outcome.levels, outcome_settings.get_prevalences(outcome.levels), strict=True))


def erase_rare_patient(admin, cohort):
    assert_success(admin.post(f"/cohorts/{cohort}/erasures", json={"patient_id": RARE_PATIENT_ID}))


@pytest.mark.parametrize("omitted_level", [None, "rare", "ill"])
def test_prevalence_is_renormalized_when_erasure_removes_level(server, admin, omitted_level):
    prevalence = {"rare": 0.2, "ill": 0.2, "well": 0.6}
    prevalence.pop(omitted_level, None)
    cohort = upload_cohort(admin, prevalence)
    erase_rare_patient(admin, cohort)
    assert get_prevalences(server, cohort) == pytest.approx({"ill": 0.25, "well": 0.75})


def test_row_update_cannot_add_or_remove_level(server, admin):
    cohort = upload_cohort(admin, {"rare": 0.2, "ill": 0.2})

    def set_outcome(level):
        id_column = cohorts.get_uploaded_schema(server.context, cohort).id_column
        return admin.post(
            f"/cohorts/{cohort}/rows", json={"patients": [{id_column: RARE_PATIENT_ID, "outcome": level}]}
        )

    assert_error_response(set_outcome("other"), 422, "Use one of")
    assert_success(set_outcome("ill"))
    assert get_prevalences(server, cohort) == pytest.approx({"rare": 0.2, "ill": 0.2, "well": 0.6})


def test_settings_update_rejects_level_removed_by_concurrent_erasure(server, admin, monkeypatch):
    cohort = upload_cohort(admin, {"rare": 0.2, "ill": 0.2})
    lock_cohort = cohort_log.lock_cohort

    def erase_then_lock(session, cohort_id):
        monkeypatch.setattr(cohort_log, "lock_cohort", lock_cohort)
        erase_rare_patient(admin, cohort)
        return lock_cohort(session, cohort_id)

    monkeypatch.setattr(cohort_log, "lock_cohort", erase_then_lock)
    changes = {"outcomes": {"outcome": {"prevalence": {"rare": 0.5, "ill": 0.1, "well": 0.4}}}}
    assert_error_response(admin.patch(f"/cohorts/{cohort}/settings", json=changes), 422, "is not a level")
    assert get_prevalences(server, cohort) == pytest.approx({"ill": 0.25, "well": 0.75})
