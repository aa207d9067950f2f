"""The settings of an analysis are stored only if it succeeds."""

import pytest

from nearkin.worker import runner
from tests.concepts.uploads import generate_nested_records, upload_records
from tests.support import assert_success, generate_cohort_table, run_test_server


@pytest.fixture
def server(settings):
    with run_test_server(settings, run_jobs=False) as test_server:
        yield test_server


def run_jobs(server):
    while runner.run_next_job(server.context):
        pass


def test_concept_settings_are_stored_only_when_learning_succeeds(server, admin):
    cohort = f"/cohorts/{upload_records(admin, *generate_nested_records(300))}"
    run_jobs(server)
    original = assert_success(admin.get(f"{cohort}/settings"))
    changes = {"gap_days": 30, "groups": False, "in_model": False}

    assert_success(admin.post(f"{cohort}/concepts", json=changes))
    assert_success(admin.delete(f"{cohort}/concepts/job"))
    assert assert_success(admin.get(f"{cohort}/settings")) == original
    assert assert_success(admin.get(cohort))["progress"] is None
    assert 'name="gap_days" value="7"' in admin.get(f"{server.root_url}{cohort}/concepts").text

    assert_success(admin.post(f"{cohort}/concepts", json=changes))
    assert_success(admin.patch(f"{cohort}/settings", json={"instructions": "Saved during the run"}))
    run_jobs(server)
    expected = original | {"instructions": "Saved during the run", "concepts": original["concepts"] | changes}
    assert assert_success(admin.get(f"{cohort}/settings")) == expected
    assert assert_success(admin.get(f"{cohort}/concepts"))["findings"]["gap_days"] == 30


def test_cancelling_ranking_restores_previous_request(server, admin):
    cohort = assert_success(admin.upload_table(generate_cohort_table(known_count=50), method="paper"))["id"]
    path = f"/cohorts/{cohort}/factors"
    run_jobs(server)
    for completed_request in (None, {"outcome": "outcome", "top": 2}):
        if completed_request:
            assert_success(admin.post(path, json=completed_request))
            run_jobs(server)
        expected = assert_success(admin.get(path))
        assert_success(admin.post(path, json={"criterion": "mifs", "top": 3}))
        assert_success(admin.delete(f"{path}/job"))
        assert assert_success(admin.get(path)) == expected
