"""Reading and scoring risks through the REST API."""

import json
from urllib.parse import quote

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests.support import assert_error_response, assert_success, generate_cohort_table

EXTERNAL_SAMPLE = {"age": 61, "glucose (mg/dL)": 140, "bmi": None, "smoking": "never"}


def post_score_request(api, cohort, *patients):
    return api.post(f"/cohorts/{cohort}/score", json={"patients": list(patients)})


def test_risks_of_multiple_outcomes_agree_across_formats(server, admin):
    table = generate_cohort_table()
    table["stage"] = [*[None] * 30, *["I", "II", "III"] * 10]
    outcome_settings = {"Outcome": {"adverse": "ILL", "horizon": "5 years"}}
    cohort = admin.build_cohort(table, outcome=["outcome", "stage"], outcomes=outcome_settings)
    client = server.create_client("client", "client", cohort)

    risks = client.get_risks(cohort)
    assert list(risks.columns[:5]) == ["patient_id", "outcome", "level", "risk", "basis"]
    assert len(risks) == 60 * 5
    np.testing.assert_allclose(risks.groupby(["patient_id", "outcome"]).risk.sum(), 1)

    patient_risks = assert_success(client.get(f"/cohorts/{cohort}/patients/P031/risk"))
    assert (
        patient_risks
        == assert_success(client.get(f"/cohorts/{cohort}/risks", params={"offset": 31, "limit": 1}))["patients"][0]
    )
    assert [risk["risk"] for risk in patient_risks["risks"]] == pytest.approx(
        risks.query("patient_id == 'P031'").risk.tolist()
    )
    assert [(risk["level"], risk["basis"], risk["adverse"]) for risk in patient_risks["risks"]] == [
        ("ill", "predicted", True),
        ("well", "predicted", False),
        *[(level, "known", None) for level in ("I", "II", "III")],
    ]
    assert patient_risks["risks"][0]["meaning"] == "Probability that outcome is ill within 5 years"
    assert [risk["risk"] for risk in patient_risks["risks"][2:]] == [0, 1, 0]


def test_scoring_preserves_order_and_leaves_cohort_unchanged(admin):
    cohort = admin.build_cohort(generate_cohort_table(200, 100))
    summary_before = assert_success(admin.get(f"/cohorts/{cohort}"))
    external_table = generate_cohort_table(90, 90, seed=1)
    results = assert_success(post_score_request(admin, cohort, *json.loads(external_table.to_json(orient="records"))))[
        "results"
    ]
    risk = np.array([result["risks"][0]["risk"] for result in results])
    assert roc_auc_score(external_table.outcome == "ill", risk) > 0.85
    assert assert_success(admin.get(f"/cohorts/{cohort}")) == summary_before


def test_scoring_rejects_invalid_columns_and_flags_unseen_values(admin, cohort):
    columns = {column["name"]: column for column in assert_success(admin.get(f"/cohorts/{cohort}/schema"))["columns"]}
    assert columns.keys() == EXTERNAL_SAMPLE.keys()
    assert columns["smoking"]["levels"] == ["current", "former", "never"]
    assert columns["age"]["maximum"] == generate_cohort_table().age.max()

    assert_error_response(post_score_request(admin, cohort, EXTERNAL_SAMPLE | {"weight": 80}), 422, "weight")
    assert_error_response(post_score_request(admin, cohort, EXTERNAL_SAMPLE, {"age": 61}), 422, "Patient 2", "smoking")
    assert_error_response(post_score_request(admin, cohort, EXTERNAL_SAMPLE | {"age": "old"}), 422, "age", "old")
    assert_error_response(post_score_request(admin, cohort), 422, "patients")
    out_of_range_sample, unseen_level_sample = (
        EXTERNAL_SAMPLE | {"glucose (mg/dL)": 7.8},
        EXTERNAL_SAMPLE | {"smoking": "pipe"},
    )
    typical_flags, *atypical_flags = (
        result["flags"]
        for result in assert_success(
            post_score_request(admin, cohort, EXTERNAL_SAMPLE, out_of_range_sample, unseen_level_sample)
        )["results"]
    )
    assert typical_flags == []
    assert [(flags[0]["column"], flags[0]["problem"]) for flags in atypical_flags] == [
        ("glucose (mg/dL)", "out of range"),
        ("smoking", "unseen level"),
    ]


def test_patient_ids_are_preserved_and_escaped(server, admin):
    table = generate_cohort_table()
    unusual_ids = ["007", "a/b c", "=1+1", "<script>alert(1)</script>", "-5", "Zoë"]
    table.loc[30:35, "patient_id"] = unusual_ids
    cohort = admin.build_cohort(table, form={"name": "<b>bold</b>"})
    for patient in unusual_ids:
        assert (
            assert_success(admin.get(f"/cohorts/{cohort}/patients/{quote(patient, safe='')}/risk"))["patient_id"]
            == patient
        )
    assert admin.get_risks(cohort).patient_id[60:72:2].tolist() == [
        "007",
        "a/b c",
        "'=1+1",
        unusual_ids[3],
        "-5",
        "Zoë",
    ]
    page = admin.get(f"{server.root_url}/cohorts/{cohort}", params={"search": "<script>"}).text
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>alert" not in page
    assert "<b>bold" not in page
    assert_error_response(admin.get(f"/cohorts/{cohort}/patients/7/risk"), 404, "'7'")


def test_cohort_without_features_has_base_rates_and_no_questions(admin):
    cohort = admin.build_cohort(generate_cohort_table(known_count=30)[["patient_id", "outcome"]])
    unknown = admin.get_risks(cohort).query("level == 'ill'")[30:]
    assert set(unknown.basis) == {"base rate"}
    np.testing.assert_allclose(unknown.risk, 1 / 3)
    assert admin.get_next_question(cohort) is None
    assert assert_success(post_score_request(admin, cohort, {}))["results"][0]["risks"][0]["basis"] == "base rate"


@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize("method", ["paper", "full"])
@pytest.mark.parametrize("patient_count", [2, 3, 8])
def test_cohort_builds_with_fewer_patients_than_k(admin, patient_count, method):
    cohort = admin.build_cohort(generate_cohort_table(patient_count, known_count=2), method=method)
    assert len(admin.get_neighbor_weights(cohort, "P000")) == patient_count - 1
    if patient_count > 2:
        assert_success(admin.submit_answer(admin.get_next_question(cohort)))
    np.testing.assert_allclose(admin.get_risks(cohort).groupby("patient_id").risk.sum(), 1)
