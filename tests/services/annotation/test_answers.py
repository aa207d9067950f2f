"""Submitting and undoing answers, and their effect on weights and risks."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest

from tests.support import (
    assert_error_response,
    assert_success,
    build_display_order_tiers,
    generate_cohort_table,
    run_test_server,
)


def build_ascending_weight_tiers(admin, cohort, question):
    row = admin.get_neighbor_weights(cohort, question["patient"]["id"])
    return sorted(build_display_order_tiers(question), key=lambda tier: row[tier[0]])


def test_answer_changes_only_query_patient_row(admin, cohort):
    ids = generate_cohort_table().patient_id
    before = {patient: admin.get_neighbor_weights(cohort, patient) for patient in ids}
    question = admin.get_next_question(cohort)
    tiers = build_ascending_weight_tiers(admin, cohort, question)
    response = admin.submit_answer(question, tiers)

    assert response.status_code == 201
    assert response.json()["changed"]
    assert [patient for patient in ids if admin.get_neighbor_weights(cohort, patient) != before[patient]] == [
        question["patient"]["id"]
    ]
    row = admin.get_neighbor_weights(cohort, question["patient"]["id"])
    assert all(row[above] >= row[below] for [above], [below] in pairwise(tiers))
    assert sum(row.values()) == pytest.approx(1)


def test_answer_changes_nothing_when_row_satisfies_it(admin, cohort):
    question = admin.get_next_question(cohort)
    assert not assert_success(
        admin.submit_answer(question, build_ascending_weight_tiers(admin, cohort, question)[::-1])
    )["changed"]


def test_risks_match_closed_form_of_served_weights(admin):
    table = generate_cohort_table()
    cohort = admin.build_cohort(table, method="paper", spread=0.8)
    for _ in range(5):
        assert_success(admin.submit_answer(admin.get_next_question(cohort)))
    rows = [admin.get_neighbor_weights(cohort, patient) for patient in table.patient_id]
    similarity = np.array([[row.get(patient, 0) for patient in table.patient_id] for row in rows])
    known = np.column_stack([table.outcome == "ill", table.outcome == "well"])
    masses = np.linalg.solve(np.eye(60) - 0.8 * similarity, known)

    served = admin.get_risks(cohort).query("level == 'ill'")
    np.testing.assert_allclose(served.risk[20:], (masses[:, 0] / masses.sum(axis=1))[20:], atol=1e-5)
    assert served.risk[:20].tolist() == known[:20, 0].tolist()
    assert served.basis.tolist() == ["known"] * 20 + ["predicted"] * 40


def test_next_question_repeats_open_question(admin, cohort):
    assert admin.get_next_question(cohort) == admin.get_next_question(cohort)


def test_next_question_never_repeats_patient_for_annotator(admin):
    cohort, asked = admin.build_cohort(generate_cohort_table(12, 6)), []
    while question := admin.get_next_question(cohort):
        asked.append(question["patient"]["id"])
        assert_success(admin.submit_answer(question))
    assert len(asked) == len(set(asked)) == 12


def test_answer_is_idempotent_under_concurrent_retries(admin, cohort):
    question = admin.get_next_question(cohort)
    first, second, *rest = (neighbor["id"] for neighbor in question["neighbors"])
    spellings = [[[first, second], *[[other] for other in rest]], [[second, first], *[[other] for other in rest]]] * 3
    with ThreadPoolExecutor(6) as pool:
        receipts = list(pool.map(lambda tiers: assert_success(admin.submit_answer(question, tiers)), spellings))
    assert all(receipt == receipts[0] for receipt in receipts)
    assert_error_response(admin.submit_answer(question, [[second], [first]]), 409, "different answer")


def test_answer_rejects_invalid_tiers_without_changes(admin, cohort):
    question, before = admin.get_next_question(cohort), assert_success(admin.get(f"/cohorts/{cohort}"))
    neighbor = question["neighbors"][0]["id"]
    assert_error_response(admin.submit_answer(question, [[neighbor], ["stranger"]]), 422, "stranger")
    assert_error_response(
        admin.submit_answer(question, [[neighbor], [question["patient"]["id"]]]), 422, "not one of the neighbours"
    )
    assert_error_response(admin.submit_answer(question, [[neighbor], [neighbor]]), 422, "twice")
    assert_error_response(admin.submit_answer(question, []), 422, "at least one tier")
    assert_error_response(admin.submit_answer(question, [[]]), 422, "empty")
    assert_error_response(admin.submit_answer(question, "first"), 422, "tiers")
    assert_error_response(admin.submit_answer({"id": "none"}, [[neighbor]]), 404)
    assert assert_success(admin.get(f"/cohorts/{cohort}")) == before
    assert admin.get_next_question(cohort) == question


def test_question_is_blinded_for_clinician(server, cohort):
    doctor = server.create_client("doctor", "clinician", cohort)
    response = doctor.post(f"/cohorts/{cohort}/questions/next")
    for hidden in ('"P0', "outcome", '"ill"', '"well"', "risk", "weight", "distance"):
        assert hidden not in response.text
    assert doctor.submit_answer(response.json()).status_code == 201


def test_question_shuffles_neighbors(admin, cohort):
    in_order = []
    for _ in range(8):
        question = admin.get_next_question(cohort)
        shown = [neighbor["id"] for neighbor in question["neighbors"]]
        in_order.append(
            shown
            == [
                patient for patient in admin.get_neighbor_weights(cohort, question["patient"]["id"]) if patient in shown
            ]
        )
        assert_success(admin.submit_answer(question))
    assert sum(in_order) <= 3


def test_undo_restores_risks_and_reopens_question(admin, cohort):
    before, question = admin.get_risks(cohort), admin.get_next_question(cohort)
    assert_success(admin.submit_answer(question, build_ascending_weight_tiers(admin, cohort, question)))
    assert not admin.get_risks(cohort).equals(before)
    assert_success(admin.delete(f"/questions/{question['id']}/answer"))
    np.testing.assert_allclose(admin.get_risks(cohort).risk, before.risk, atol=1e-6)
    assert admin.get_next_question(cohort) == question


def test_acknowledged_answer_is_visible_on_second_server(settings, admin, cohort):
    with run_test_server(settings, run_jobs=False) as second:
        reader = second.create_client("reader", "client", cohort)
        before, question = reader.get_risks(cohort), admin.get_next_question(cohort)
        receipt = assert_success(admin.submit_answer(question, build_ascending_weight_tiers(admin, cohort, question)))
        assert (
            assert_success(reader.get(f"/cohorts/{cohort}/patients/P030/risk"))["model_version"]
            >= receipt["model_version"]
        )
        assert not reader.get_risks(cohort).equals(before)
        np.testing.assert_allclose(reader.get_risks(cohort).risk, admin.get_risks(cohort).risk, atol=1e-9)


def test_questions_and_versions_are_unique_across_servers(settings, server, cohort):
    def answer_questions(doctor):
        questions = (
            (question, assert_success(doctor.submit_answer(question)))
            for question in (doctor.get_next_question(cohort) for _ in range(6))
        )
        return [(question["patient"]["id"], receipt["model_version"]) for question, receipt in questions]

    with run_test_server(settings, run_jobs=False) as second, ThreadPoolExecutor(4) as pool:
        doctors = [
            host.create_client(f"doctor {n}", "clinician", cohort) for n, host in enumerate([server, second] * 2)
        ]
        patients, versions = zip(*(pair for done in pool.map(answer_questions, doctors) for pair in done), strict=True)
    assert len(set(patients)) == len(set(versions)) == 24


def test_rebuild_reproduces_risks(admin, cohort):
    for turn in range(10):
        assert_success(admin.submit_answer(question := admin.get_next_question(cohort)))
        if turn == 4:
            assert_success(
                admin.put(
                    f"/questions/{question['id']}/answer", json={"tiers": build_display_order_tiers(question)[::-1]}
                )
            )
    before = admin.get_risks(cohort)
    assert_success(admin.post(f"/cohorts/{cohort}/rebuild"))
    admin.wait_for_build(cohort)
    np.testing.assert_allclose(admin.get_risks(cohort).risk, before.risk, atol=1e-6)


def test_answers_are_retained_after_k_changes(admin, cohort):
    question = admin.get_next_question(cohort)
    tiers = build_ascending_weight_tiers(admin, cohort, question)
    assert_success(admin.submit_answer(question, tiers))
    asked_before_the_change = admin.get_next_question(cohort)
    assert_success(admin.patch(f"/cohorts/{cohort}/settings", json={"neighbors": 5}))
    admin.wait_for_build(cohort)

    row = admin.get_neighbor_weights(cohort, question["patient"]["id"])
    still_neighbors = [row[patient] for [patient] in tiers if patient in row]
    assert len(row) == 5
    assert still_neighbors == sorted(still_neighbors, reverse=True)
    assert admin.submit_answer(asked_before_the_change).status_code == 201
