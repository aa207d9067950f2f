"""End-to-end tests of explanations, annotator reliability, cross-validated quality and exports."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.io import mmread

from tests.support import (
    assert_error_response,
    assert_success,
    build_display_order_tiers,
    generate_cohort_table,
    wait_until,
)

TRUE_OUTCOMES = generate_cohort_table(150, 150).set_index("patient_id").outcome


def submit_oracle_answers(api, cohort, count):
    """Submit `count` answers as the paper's simulated clinician, who knows every outcome."""
    for _ in range(count):
        question = api.get_next_question(cohort)
        neighbor_ids, query_outcome = (
            [card["id"] for card in question["neighbors"]],
            TRUE_OUTCOMES[question["patient"]["id"]],
        )
        tiers = [
            [patient for patient in neighbor_ids if (TRUE_OUTCOMES[patient] == query_outcome) == is_match]
            for is_match in (True, False)
        ]
        assert_success(api.submit_answer(question, [tier for tier in tiers if tier]))


def estimate_quality(admin, cohort):
    assert_success(admin.post(f"/cohorts/{cohort}/quality"))
    wait_until(lambda: assert_success(admin.get(f"/cohorts/{cohort}/quality"))["current"])
    return assert_success(admin.get(f"/cohorts/{cohort}/quality"))["estimate"]


def parse_csv_response(response):
    return pd.read_csv(io.StringIO(response.raise_for_status().text))


def test_uninformative_annotator_has_low_reliability_and_can_be_excluded(server, admin):
    cohort = admin.build_cohort(generate_cohort_table(150, 60))
    submit_oracle_answers(admin, cohort, 14)
    risks_without = admin.get_risks(cohort).risk
    uninformative_client = server.create_client("careless", "clinician", cohort)
    for _ in range(8):
        assert_success(uninformative_client.submit_answer(uninformative_client.get_next_question(cohort)))
    risks_with = admin.get_risks(cohort).risk
    oracle_stats, uninformative_stats = assert_success(admin.get(f"/cohorts/{cohort}/activity"))["doctors"]
    assert (oracle_stats["answers"], uninformative_stats["answers"]) == (14, 8)
    assert oracle_stats["trust"] > 0.8 > 0.3 > uninformative_stats["trust"]

    for is_excluded, expected in ((True, risks_without), (False, risks_with)):
        assert_success(admin.patch(f"/cohorts/{cohort}/doctors/careless", json={"set_aside": is_excluded}))
        admin.wait_for_build(cohort)
        np.testing.assert_allclose(admin.get_risks(cohort).risk, expected, atol=1e-4)


@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize("method", ["full", "paper"])
def test_risk_decomposition_sums_to_served_risk(admin, method):
    cohort = admin.build_cohort(generate_cohort_table(150, 60), method=method, outcomes={"outcome": {"adverse": "ill"}})
    risks_before = admin.get_risks(cohort).query("level == 'ill'").set_index("patient_id").risk
    submit_oracle_answers(admin, cohort, 12)
    risks_after = admin.get_risks(cohort).query("level == 'ill'").set_index("patient_id").risk
    patient = (risks_after - risks_before).abs().idxmax()

    explanation = assert_success(admin.get(f"/cohorts/{cohort}/patients/{patient}/explanation"))
    [reasons] = explanation["reasons"]
    assert reasons["answers"]["without_answers"] == pytest.approx(risks_before[patient], abs=1e-4)
    assert (
        sum(reasons["answers"].values())
        == pytest.approx(risks_after[patient])
        != pytest.approx(risks_before[patient], abs=1e-3)
    )
    assert {neighbor["id"]: neighbor["weight"] for neighbor in explanation["neighbors"]} == admin.get_neighbor_weights(
        cohort, patient
    )
    assert all(
        neighbor["outcomes"]["outcome"] == TRUE_OUTCOMES[neighbor["id"]] for neighbor in reasons["similar_known"]
    )
    assert assert_success(admin.get(f"/cohorts/{cohort}/patients/P000/explanation"))["reasons"] == []


@pytest.mark.parametrize("database_url", [None])
def test_external_sample_has_interval_reasons_and_outlier_flag(admin):
    cohort = admin.build_cohort(generate_cohort_table(150, 90), outcomes={"outcome": {"adverse": "ill"}})
    high_glucose_sample = {"age": 60, "glucose (mg/dL)": 150, "bmi": 28, "smoking": "never"}
    explanation = assert_success(
        admin.post(f"/cohorts/{cohort}/score/explanation", json={"patient": high_glucose_sample})
    )
    risk, top_feature = explanation["risks"][0], explanation["reasons"][0]["findings"][0]
    assert 0.5 < risk["lower"] < risk["risk"] < risk["upper"]
    assert risk["evidence"] > 1
    assert (top_feature["column"], top_feature["value"]) == ("glucose (mg/dL)", 150)
    assert top_feature["effect"] > 0.2

    patients = [
        high_glucose_sample,
        {"age": 100, "glucose (mg/dL)": 60, "bmi": 42, "smoking": "never"},
        dict.fromkeys(high_glucose_sample),
    ]
    typical_result, outlier_result, empty_result = assert_success(
        admin.post(f"/cohorts/{cohort}/score", json={"patients": patients})
    )["results"]
    assert (typical_result["risks"][0]["unusual"], typical_result["flags"]) == (False, [])
    assert outlier_result["risks"][0]["unusual"]
    assert outlier_result["flags"]
    assert (empty_result["risks"][0]["basis"], empty_result["risks"][0]["risk"]) == ("base rate", pytest.approx(1 / 3))


@pytest.mark.parametrize("database_url", [None])
def test_prevalence_scales_all_odds_by_same_ratio(admin):
    cohort = admin.build_cohort(generate_cohort_table(150, 90))
    sampled = admin.get_risks(cohort).query("level == 'ill' and basis == 'predicted'").risk
    assert_success(
        admin.patch(f"/cohorts/{cohort}/settings", json={"outcomes": {"outcome": {"prevalence": {"ill": 0.01}}}})
    )
    admin.wait_for_build(cohort)
    corrected = admin.get_risks(cohort).risk[sampled.index]
    np.testing.assert_allclose((corrected / (1 - corrected)) / (sampled / (1 - sampled)), (1 / 99) / (1 / 2), rtol=0.05)


def test_quality_uses_held_out_outcomes_and_report_omits_patient_ids(admin):
    table = generate_cohort_table(150, 150)
    shuffled = table.assign(outcome=np.random.default_rng(0).permutation(table.outcome))
    signal_cohort, noise_cohort, sparse_cohort = (
        admin.build_cohort(table),
        admin.build_cohort(shuffled),
        admin.build_cohort(generate_cohort_table(known_count=12)),
    )
    assert_error_response(admin.get(f"/cohorts/{signal_cohort}/report"), 409, "estimate")

    [signal_quality], [noise_quality] = (
        estimate_quality(admin, cohort)["outcomes"] for cohort in (signal_cohort, noise_cohort)
    )
    assert signal_quality["overall"]["points"][0]["auc"]["lower"] > 0.85
    assert noise_quality["overall"]["points"][0]["auc"]["value"] < 0.6
    assert [group["column"] for group in signal_quality["subgroups"]] == ["age"] * 3 + ["smoking"] * 3
    assert sum(group["quality"]["scored"] for group in signal_quality["subgroups"]) == 2 * 150

    report = admin.get(f"/cohorts/{signal_cohort}/report").text
    assert f"{signal_quality['overall']['points'][0]['auc']['value']:.3f}" in report
    assert not any(patient in report for patient in table.patient_id)
    estimate_quality(admin, sparse_cohort)
    assert "too few known outcomes to judge" in admin.get(f"/cohorts/{sparse_cohort}/report").text


@pytest.mark.parametrize("database_url", [None])
def test_estimate_is_due_after_build_or_ten_percent_more_answers(admin):
    cohort = admin.build_cohort(generate_cohort_table(150, 60), method="paper")

    def get_current_and_due():
        status = assert_success(admin.get(f"/cohorts/{cohort}/quality"))
        return status["current"], status["due"]

    submit_oracle_answers(admin, cohort, 15)
    assert get_current_and_due() == (False, True)
    estimate_quality(admin, cohort)
    assert get_current_and_due() == (True, False)
    submit_oracle_answers(admin, cohort, 1)
    assert get_current_and_due() == (False, False)
    submit_oracle_answers(admin, cohort, 1)
    assert get_current_and_due() == (False, True)
    estimate_quality(admin, cohort)
    assert_success(admin.post(f"/cohorts/{cohort}/rebuild"))
    admin.wait_for_build(cohort)
    assert get_current_and_due() == (False, True)


def test_agreement_and_exports_match_submitted_answers(server, admin):
    cohort = admin.build_cohort(overlap=1)
    question = admin.get_next_question(cohort)
    first_id, second_id, third_id, *_ = (card["id"] for card in question["neighbors"])
    assert_success(admin.submit_answer(question, [[first_id], [second_id, third_id]]))
    colleague = server.create_client("=cmd()", "admin")
    repeated_question = colleague.get_next_question(cohort)
    assert_success(colleague.submit_answer(repeated_question, [[second_id], [first_id], [third_id]]))
    assert_success(
        admin.submit_answer(
            retracted_question := admin.get_next_question(cohort), build_display_order_tiers(retracted_question)
        )
    )
    assert_success(admin.delete(f"/questions/{retracted_question['id']}/answer"))
    assert assert_success(admin.get(f"/cohorts/{cohort}/activity"))["agreement"] == 0.5

    orderings = parse_csv_response(admin.get(f"/cohorts/{cohort}/answers"))
    assert orderings.query("doctor == 'admin'").set_index("neighbor_id")["rank"].dropna().to_dict() == {
        first_id: 1,
        second_id: 2,
        third_id: 2,
    }
    assert orderings.doctor.value_counts().to_dict() == {"admin": 8, "'=cmd()": 8}
    triplets = parse_csv_response(admin.get(f"/cohorts/{cohort}/answers", params={"as": "triplets"}))
    assert sorted(triplets.nearer_id + triplets.farther_id) == sorted(
        [first_id + second_id, first_id + third_id, second_id + first_id, second_id + third_id, first_id + third_id]
    )

    similarity = mmread(io.BytesIO(admin.get(f"/cohorts/{cohort}/similarity").content)).toarray()
    ids, patient = admin.get_risks(cohort).patient_id.unique().tolist(), question["patient"]["id"]
    row = admin.get_neighbor_weights(cohort, patient)
    np.testing.assert_allclose(similarity[ids.index(patient)], [row.get(other_id, 0) for other_id in ids])
