"""What an explanation attributes to answers, which level it explains, and what it discloses to a client."""

import pytest

from tests.support import assert_error_response, assert_success, generate_cohort_table

EXTERNAL_SAMPLE = {"age": 61, "glucose (mg/dL)": 140, "bmi": None, "smoking": "never"}
ANSWER_STEPS = ("from_findings", "from_orderings", "from_neighbors")


def test_explanation_redacts_stored_values_and_other_ids_for_clients(server, admin):
    table = generate_cohort_table(90, 60)
    table["ward"] = ["Marker ward", "North", "South"] * 30
    cohort = admin.build_cohort(table)
    client, cohort_path = server.create_client("client", "client", cohort), f"/cohorts/{cohort}"
    record = table.set_index("patient_id").loc["P070"].drop("outcome").dropna().to_dict()

    complete, redacted = (
        assert_success(api.get(f"{cohort_path}/patients/P070/explanation")) for api in (admin, client)
    )
    [complete_reasons], [redacted_reasons] = complete["reasons"], redacted["reasons"]
    assert {feature["value"] for feature in complete_reasons["findings"]} & set(record.values())
    assert complete["neighbors"]
    assert complete_reasons["similar_known"]
    assert redacted_reasons["findings"] == [feature | {"value": None} for feature in complete_reasons["findings"]]
    assert (redacted["risks"], redacted_reasons["answers"]) == (complete["risks"], complete_reasons["answers"])
    assert (complete["redacted"], redacted["redacted"]) == (False, True)

    body = {"patient": {"bmi": None} | record}
    assert assert_success(admin.post(f"{cohort_path}/score/explanation", json=body))["neighbors"][0]["id"] == "P070"
    scored = assert_success(client.post(f"{cohort_path}/score/explanation", json=body))
    assert all(feature["value"] == record[feature["column"]] for feature in scored["reasons"][0]["findings"])
    for explanation in (redacted, scored):
        assert explanation["neighbors"] == explanation["reasons"][0]["similar_known"] == []
        assert not [patient_id for patient_id in table.patient_id if patient_id in str(explanation)]
    assert "Marker ward" not in str(redacted)
    assert_error_response(client.get(f"{cohort_path}/patients/P070/neighbors"), 403)


@pytest.mark.parametrize("method", ["full", "paper"])
def test_explanation_attributes_nothing_to_absent_answers(admin, method):
    cohort = admin.build_cohort(generate_cohort_table(90, 60), method=method, spread=0.8)
    cohort_path = f"/cohorts/{cohort}"

    def assert_no_attribution():
        responses = [admin.get(f"{cohort_path}/patients/P{number:03}/explanation") for number in range(60, 90, 4)]
        for response in [*responses, admin.post(f"{cohort_path}/score/explanation", json={"patient": EXTERNAL_SAMPLE})]:
            [reasons] = assert_success(response)["reasons"]
            assert [reasons["answers"][step] for step in ANSWER_STEPS] == pytest.approx([0, 0, 0], abs=1e-6)
            assert reasons["answers"]["without_answers"] == pytest.approx(reasons["risk"], abs=1e-6)

    assert_no_attribution()
    assert_success(admin.submit_answer(question := admin.get_next_question(cohort)))
    assert_success(admin.delete(f"/questions/{question['id']}/answer"))
    assert_no_attribution()


@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize(
    ("levels", "expected_level", "other_level"),
    [({"ill": "ill", "well": "well"}, "ill", "well"), ({"ill": "no", "well": "yes"}, "yes", "no")],
)
def test_pages_show_same_level_without_adverse_level(server, admin, levels, expected_level, other_level):
    table = generate_cohort_table(90, 60)
    table["outcome"] = table.outcome.map(levels)
    table.loc[89, ["age", "glucose (mg/dL)", "bmi", "smoking"]] = None  # served the base rate
    cohort = admin.build_cohort(table)
    cohort_path, expected_heading = f"/cohorts/{cohort}", f"<h3>Probability that outcome is {expected_level}</h3>"
    risks = (
        admin.get_risks(cohort).query("level == @expected_level and basis == 'predicted'").set_index("patient_id").risk
    )
    for patient_id in (risks.idxmin(), risks.idxmax()):
        assert (
            assert_success(admin.get(f"{cohort_path}/patients/{patient_id}/explanation"))["reasons"][0]["level"]
            == expected_level
        )
    for patient_id in (risks.idxmin(), risks.idxmax(), "P089"):
        assert expected_heading in admin.get(f"{server.root_url}{cohort_path}/patients/{patient_id}").text

    version = assert_success(admin.post(f"{cohort_path}/versions"))["published"]
    assert_success(admin.submit_answer(admin.get_next_question(cohort)))
    assert expected_heading in admin.get(f"{server.root_url}{cohort_path}/versions", params={"compare": version}).text
    dashboard = admin.get(f"{server.root_url}{cohort_path}/dashboard").text
    assert f"</i>Known: {other_level}<" in dashboard
    assert f"</i>Known: {expected_level}<" in dashboard


def test_schema_redacts_cells_and_display_columns_for_clients(server, admin):
    table = generate_cohort_table().assign(crp=["<7.25", *map(str, range(10, 69))], income=[987654, 20000, 30000] * 20)
    cohort = admin.build_cohort(table)
    cohort_path = f"/cohorts/{cohort}"
    plan = assert_success(admin.get(f"{cohort_path}/plan"))
    plan["columns"] = plan.get("columns", {}) | {"income": {"role": "display"}}
    assert_success(admin.put(f"{cohort_path}/plan", json=plan))
    admin.wait_for_build(cohort)
    client = server.create_client("client", "client", cohort)
    complete, redacted = (assert_success(api.get(f"{cohort_path}/schema")) for api in (admin, client))
    for cell in ("<7.25", "987654"):
        assert cell in str(complete)
        assert cell not in str(redacted)
    assert redacted["columns"] == [column | {"note": None} for column in complete["columns"]]
