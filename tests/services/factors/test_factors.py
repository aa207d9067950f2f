"""Ranking factors, and building a cohort on a selection of them."""

import numpy as np

from tests.support import assert_error_response, assert_success, generate_cohort_table, wait_until


def rank_factors(admin, cohort, **request):
    assert_success(admin.post(f"/cohorts/{cohort}/factors", json=request or None))
    wait_until(lambda: assert_success(admin.get(f"/cohorts/{cohort}/factors"))["progress"] is None)
    status = assert_success(admin.get(f"/cohorts/{cohort}/factors"))
    assert status["error"] is None
    return status["findings"]


def test_factor_selection_keeps_answers_and_scoring_and_is_reversible(server, admin):
    table = generate_cohort_table(90, known_count=60)
    cohort = admin.build_cohort(table, method="paper")
    path = f"/cohorts/{cohort}/factors"
    assert_success(admin.submit_answer(admin.get_next_question(cohort)))
    original_risks = admin.get_risks(cohort)

    def select_factors(*features):
        assert_success(admin.put(f"{path}/kept", json={"features": features}))
        admin.wait_for_build(cohort)
        with server.context.get_cohort_cache(cohort).read_state() as state:
            assert len(state.model.orderings) == 1
            return [column.name for column in state.patients.dataset.schema.columns], state.patients.used_for_selection

    ranking = rank_factors(admin, cohort)
    assert (ranking["patients"], ranking["factors"][0]["feature"]) == (60, "glucose (mg/dL)")
    assert len(ranking["criteria"]) == len(ranking["quality"]["curves"]) == 8
    columns, used_for_selection = select_factors("glucose (mg/dL)", "AGE")
    assert columns == ["age", "glucose (mg/dL)"]
    assert used_for_selection.all()
    assert not np.allclose(admin.get_risks(cohort)["risk"], original_risks["risk"])
    selected_values = {"age": 70, "glucose (mg/dL)": 150}
    patients = [selected_values, selected_values | {"bmi": 31, "smoking": "never"}]
    first, second = assert_success(admin.post(f"/cohorts/{cohort}/score", json={"patients": patients}))["results"]
    assert first["risks"] == second["risks"]
    assert not assert_success(admin.get(path))["outdated"]

    ranking = rank_factors(admin, cohort, criterion="mrmr", set_aside=True)
    assert ranking["columns"] == 4, "dropped columns are ranked too"
    _, used_for_selection = select_factors("age")
    assert used_for_selection[:60].sum() == ranking["patients"] < 45

    assert_success(admin.delete(f"{path}/kept"))
    admin.wait_for_build(cohort)
    assert np.allclose(admin.get_risks(cohort)["risk"], original_risks["risk"], atol=1e-6)


def test_factor_routes_reject_invalid_requests_and_other_roles(server, admin):
    cohort = admin.build_cohort(method="paper")
    path = f"/cohorts/{cohort}/factors"
    assert_error_response(admin.put(f"{path}/kept", json={"features": ["age"]}), 409, "not been ranked")
    assert_error_response(admin.post(path, json={"outcome": "age"}), 422, "'age'", "'outcome'")
    assert_error_response(admin.post(path, json={"criterion": "best"}), 422, "criterion", "jmi")
    rank_factors(admin, cohort)
    assert_error_response(admin.put(f"{path}/kept", json={"features": ["age", "height"]}), 422, "'height'")
    with server.create_client("doctor", "clinician", cohort) as doctor:
        assert_error_response(doctor.get(path), 403)
        assert_error_response(doctor.put(f"{path}/kept", json={"features": ["age"]}), 403)
    assert assert_success(admin.get(path))["kept"] == []

    assert_success(admin.patch(f"/cohorts/{cohort}/settings", json={"factors": {"keep": ["age", "height"]}}))
    admin.wait_for_build(cohort)
    assert assert_success(admin.get(path))["lost"] == ["height"]
