"""Question leases, card contents and annotator history."""

import json
from collections import Counter
from datetime import timedelta

import nibabel
import numpy as np
import pandas as pd
import pytest

from nearkin.db.models.base import get_utc_now
from nearkin.services.annotation import questions
from tests.support import assert_error_response, assert_success, build_display_order_tiers, generate_cohort_table


def list_cards(question):
    return [question["patient"], *question["neighbors"]]


def get_query_alias(question):
    return question["patient"]["alias"]


def list_labels(views):
    return [one["label"] for one in views]


@pytest.fixture
def doctors(server, cohort):
    return [server.create_client(name, "clinician", cohort) for name in ("first", "second", "third")]


def test_question_lease_is_exclusive_until_expiry(cohort, doctors, monkeypatch):
    first, second, third = doctors
    abandoned, released = first.get_next_question(cohort), second.get_next_question(cohort)
    assert get_query_alias(abandoned) != get_query_alias(released)

    assert_success(second.post(f"/cohorts/{cohort}/questions/release"))
    assert get_query_alias(taken_over := third.get_next_question(cohort)) == get_query_alias(released)

    monkeypatch.setattr(questions, "get_utc_now", lambda: get_utc_now() + timedelta(minutes=16))
    assert get_query_alias(third.get_next_question(cohort, holding=taken_over["id"])) == get_query_alias(abandoned)
    assert first.submit_answer(abandoned).status_code == 201, "late work is still taken"
    assert_error_response(first.get(f"/questions/{released['id']}"), 404)


def test_overlap_assigns_fraction_to_second_annotator(server, admin):
    cohort, asked = admin.build_cohort(overlap=0.25), Counter()
    doctors = [server.create_client(name, "clinician", cohort) for name in ("first", "second")]
    for turn in range(26):
        assert_success(doctors[turn % 2].submit_answer(question := doctors[turn % 2].get_next_question(cohort)))
        asked[get_query_alias(question)] += 1
    assert Counter(asked.values()) == {1: 16, 2: 5}


def test_history_lists_skips_answers_revisions_and_durations(cohort, doctors):
    doctor, colleague, _ = doctors
    skipped = doctor.get_next_question(cohort)
    assert_success(doctor.post(f"/questions/{skipped['id']}/skip", json={"reason": "I know this patient"}))
    assert get_query_alias(colleague.get_next_question(cohort)) == get_query_alias(skipped)

    timed = doctor.get_next_question(cohort)
    tiers = build_display_order_tiers(timed)[:3]
    assert_success(doctor.post(f"/questions/{timed['id']}/answer", json={"tiers": tiers, "seconds": 400}))
    assert_success(doctor.submit_answer(untimed := doctor.get_next_question(cohort)))
    assert_success(doctor.put(f"/questions/{timed['id']}/answer", json={"tiers": tiers[::-1], "seconds": 500}))
    assert_error_response(doctor.post(f"/questions/{timed['id']}/skip", json={}), 409, "already has an answer")
    assert assert_success(doctor.get(f"/questions/{timed['id']}")) == timed

    revised, plain, skip = assert_success(doctor.get(f"/cohorts/{cohort}/questions/history"))["questions"]
    assert (revised["patient"], revised["tiers"], revised["seconds"]) == (get_query_alias(timed), tiers[::-1], 500)
    assert 0 < plain["seconds"] < 90
    assert (skip["id"], skip["tiers"], skip["skip_reason"]) == (skipped["id"], None, "I know this patient")
    tally = assert_success(doctor.get(f"/cohorts/{cohort}/questions/tally"))
    assert (tally["answered"], tally["skipped"], tally["seconds"]) == (2, 1, pytest.approx(500 + plain["seconds"]))
    compared = {get_query_alias(timed), *(alias for [alias] in tiers), *(card["alias"] for card in list_cards(untimed))}
    assert tally["patients_compared"] == len(compared)
    assert assert_success(colleague.get(f"/cohorts/{cohort}/questions/history"))["questions"] == []

    assert_success(doctor.delete(f"/questions/{skipped['id']}/answer"))
    assert doctor.get_next_question(cohort) == skipped


@pytest.mark.parametrize("database_url", [None])
def test_cards_prioritize_columns_of_wide_table(admin):
    rng = np.random.default_rng(0)
    table = generate_cohort_table(120, 120)[["patient_id", "outcome"]]
    assays = pd.DataFrame(rng.normal(size=(120, 300)).round(3)).add_prefix("assay ")
    assays["assay 270"] += 4 * (table.outcome == "ill")
    table = pd.concat([table, assays], axis=1).assign(ward=rng.choice(["east", "west"], 120))
    cohort = admin.build_cohort(table, form={"plan": json.dumps({"columns": {"ward": {"role": "display"}}})})

    question = admin.get_next_question(cohort)
    assert list_labels(question["findings"])[::18] == ["assay 270", "ward"]
    assert (len(question["findings"]), question["left_out"]) == (19, 282)
    fuller = assert_success(admin.get(f"/questions/{question['id']}", params={"everything": True}))
    assert (len(fuller["findings"]), fuller["left_out"]) == (250, 51)
    for card in list_cards(fuller):
        truth = table.set_index("patient_id").loc[card["id"], list_labels(fuller["findings"])]
        assert card["values"] == pytest.approx(truth.tolist())
    assert list_labels(admin.get_next_question(cohort, search="ASSAY 299")["findings"]) == ["assay 299"]


@pytest.mark.parametrize("database_url", [None])
def test_cards_list_sparse_codes_with_shared_counts(admin):
    rng = np.random.default_rng(1)
    codes = pd.DataFrame((rng.random((60, 90)) < 0.15).astype(float)).add_prefix("drug ")
    codes.iloc[::4, :30] = np.nan
    table = pd.concat([generate_cohort_table()[["patient_id", "age", "outcome"]], codes], axis=1)
    cohort, truth = admin.build_cohort(table), codes.set_index(table.patient_id)
    brief, question = admin.get_next_question(cohort), admin.get_next_question(cohort, everything=True)

    names = list_labels(question["codes"])
    own = truth.loc[question["patient"]["id"]] == 1
    assert list_labels(question["findings"]) == ["age"]
    assert brief["left_out"] == len(names) - len(brief["codes"]) > 0
    for card, brief_card in zip(list_cards(question), list_cards(brief), strict=True):
        row = truth.loc[card["id"]]
        assert {names[code] for code in card["codes"]["present"]} == set(row.index[row == 1])
        assert {names[code] for code in card["codes"]["missing"]} == set(row.index[own & row.isna()])
        assert (brief_card["codes"]["count"], brief_card["codes"]["shared"]) == (row.sum(), row[own].sum())


@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize("method", ["paper", "full"])
def test_question_omits_cards_without_values_or_scans(admin, method):
    table = generate_cohort_table(12, 6)
    table.loc[9:, ["age", "glucose (mg/dL)", "bmi", "smoking"]] = None
    cohort = admin.build_cohort(table, method=method)
    scan = nibabel.Nifti1Image(np.random.default_rng(0).random((20, 20, 20)), np.diag([8.0, 8, 8, 1]))
    assert_success(
        admin.put(f"/cohorts/{cohort}/patients/P009/scans/T1", files={"file": ("scan.nii", scan.to_bytes())})
    )

    seen = set()
    while question := admin.get_next_question(cohort):
        assert len(question["neighbors"]) >= 2
        seen |= {card["id"] for card in list_cards(question)}
        assert_success(admin.submit_answer(question))
    assert seen == set(table.patient_id[:10])
