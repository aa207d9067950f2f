"""Every read of a cohort succeeds in unusual states, and the risks CSV follows the Risks tab's filter."""

import io

import pandas as pd
import pytest
from fastapi.routing import iter_route_contexts

from nearkin.web.application import create_app
from tests.support import assert_success, generate_cohort_table, run_queued_jobs, run_test_server, wait_until
from tests.web.test_audit import list_audit_events

EXTERNAL_SAMPLE = {"age": 61, "glucose (mg/dL)": 140, "bmi": None, "smoking": "never"}


@pytest.fixture
def server_without_worker(settings):
    with run_test_server(settings, run_jobs=False) as server:
        yield server


def find_server_errors(server, admin, cohort, patient_id, record):
    """Return the paths of the cohort's pages, GET routes and scoring routes that respond with a 5xx status."""
    parameters = {"cohort_id": cohort, "patient_id": patient_id}
    cohort_path, version = f"/cohorts/{cohort}", assert_success(admin.get(f"/cohorts/{cohort}/versions"))["published"]
    urls = [
        server.root_url + route.path_format.format(**parameters)
        for route in iter_route_contexts(create_app(server.context).routes)
        if "GET" in (route.methods or ())
        and "cohort_id" in route.param_convertors
        and route.param_convertors.keys() <= parameters.keys()
    ]
    assert len(urls) > 30
    urls += [f"{cohort_path}/risks?format=csv", f"{cohort_path}/versions/comparison?before={version}"]
    headers = {"Connection": "close"}  # the server closes the connection after a 500
    responses = [admin.get(url, headers=headers) for url in urls]
    responses.append(admin.post(f"{cohort_path}/score", json={"patients": [record]}, headers=headers))
    responses.append(admin.post(f"{cohort_path}/score/explanation", json={"patient": record}, headers=headers))
    assert not any(response.is_client_error for response in responses[-4:])
    return [response.url.path for response in responses if response.is_server_error]


@pytest.mark.parametrize("method", ["full", "paper"])
def test_adverse_level_applies_only_after_pending_build(server_without_worker, method):
    server, admin = server_without_worker, server_without_worker.create_client("admin", "admin")
    table = generate_cohort_table(60, 40).assign(stage=["early", "early", "late"] * 10 + [None] * 30)
    cohort = assert_success(admin.upload_table(table, method=method, outcomes={"outcome": {"adverse": "ill"}}))["id"]
    cohort_path = f"/cohorts/{cohort}"
    run_queued_jobs(server)
    assert_success(admin.post(f"{cohort_path}/versions"))
    risks_before = admin.get_risks(cohort).risk

    plan = assert_success(admin.get(f"{cohort_path}/plan"))
    assert_success(admin.put(f"{cohort_path}/plan", json=plan | {"merged": {"outcome": {"ill": "dead"}}}))
    outcome_settings = {"adverse": "dead", "horizon": "5 years"} | (
        {"prevalence": {"dead": 0.1}} if method == "full" else {}
    )
    assert_success(admin.patch(f"{cohort_path}/settings", json={"outcomes": {"outcome": outcome_settings}}))
    assert find_server_errors(server, admin, cohort, "P050", EXTERNAL_SAMPLE | {"stage": None}) == []
    [outcome] = assert_success(admin.get(f"{cohort_path}/schema"))["outcomes"]
    assert (outcome["levels"], outcome["adverse"], outcome["prevalence"]) == (["ill", "well"], None, None)
    assert admin.get_risks(cohort).adverse.isna().all()
    assert admin.get_risks(cohort).risk.tolist() == risks_before.tolist()

    run_queued_jobs(server)
    assert set(admin.get_risks(cohort).query("adverse").level) == {"dead"}
    assert find_server_errors(server, admin, cohort, "P050", EXTERNAL_SAMPLE | {"stage": None}) == []


@pytest.mark.parametrize("method", ["full", "paper"])
@pytest.mark.parametrize("distinct_row_count", [1, 2])
def test_routes_serve_cohort_of_identical_rows(server_without_worker, method, distinct_row_count):
    server, admin = server_without_worker, server_without_worker.create_client("admin", "admin")
    table = generate_cohort_table(60, 40)[["patient_id", "outcome"]].assign(age=50, smoking="never")
    if distinct_row_count == 2:
        table.loc[::2, "age"] = 70
    cohort = assert_success(admin.upload_table(table, method=method))["id"]
    run_queued_jobs(server)
    assert_success(admin.post(f"/cohorts/{cohort}/versions"))
    assert_success(admin.post(f"/cohorts/{cohort}/quality"))
    run_queued_jobs(server)
    assert assert_success(admin.get(f"/cohorts/{cohort}/quality"))["error"] is None
    assert find_server_errors(server, admin, cohort, "P050", {"age": 50, "smoking": "never"}) == []
    assert "\n60 60 " in admin.get(f"/cohorts/{cohort}/similarity").text


def test_risks_csv_and_json_apply_search_and_show_filters(admin, cohort):
    def read_patient_ids(**params):
        response = admin.get(f"/cohorts/{cohort}/risks", params=params | {"format": "csv"}).raise_for_status()
        patient_ids = pd.read_csv(io.StringIO(response.text)).patient_id.unique().tolist()
        listing = assert_success(admin.get(f"/cohorts/{cohort}/risks", params=params))
        assert [patient["patient_id"] for patient in listing["patients"]] == patient_ids
        assert listing["total"] == len(patient_ids)
        return patient_ids

    all_ids = generate_cohort_table().patient_id.tolist()
    assert read_patient_ids() == all_ids
    assert read_patient_ids(show="known") == all_ids[:20]
    assert read_patient_ids(show="unknown") == all_ids[20:]
    assert read_patient_ids(search=" p01") == all_ids[10:20]
    assert read_patient_ids(search="p01", show="unknown") == []


def test_audit_search_finds_csv_export_of_one_patient(admin, cohort):
    admin.get(f"/cohorts/{cohort}/risks", params={"format": "csv", "search": "P041"}).raise_for_status()
    wait_until(
        lambda: any(
            event["route"].endswith("/risks") for event in list_audit_events(admin, cohort=cohort, patient="P041")
        ),
        10,
    )
