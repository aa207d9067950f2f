"""The questions, answers, explanations and saved files of `RiskEstimator`."""

import json
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from nearkin import RiskEstimator
from tests.support import generate_cohort_table

FEATURES = generate_cohort_table().set_index("patient_id")
OUTCOMES = FEATURES.pop("outcome")
IS_ILL = dict(zip(FEATURES.index, np.arange(60) % 3 == 0, strict=True))


@pytest.fixture
def estimator():
    return RiskEstimator().fit(FEATURES, OUTCOMES)


def answer_questions(estimator, count, annotator_id=0):
    """Answer as a simulated clinician who knows every outcome."""
    for _ in range(count):
        question = estimator.select_question(annotator_id)
        tiers = [
            [
                patient
                for patient in question.neighbor_ids
                if (IS_ILL[patient] == IS_ILL[question.patient_id]) == is_same
            ]
            for is_same in (True, False)
        ]
        estimator.add_answer(question, [tier for tier in tiers if tier])


def compute_brier_score(estimator):
    risks = estimator.predict_risks().query("level == 'ill' and basis != 'known'")
    return ((risks.risk - risks.patient_id.map(IS_ILL)) ** 2).mean()


def test_add_answer_improves_risks(estimator):
    initial_score = compute_brier_score(estimator)
    answer_questions(estimator, 12)
    assert compute_brier_score(estimator) < 0.7 * initial_score


def test_select_question_asks_each_annotator_once_about_each_patient():
    estimator = RiskEstimator(method="paper", n_neighbors=3).fit(FEATURES[:10].to_numpy(), OUTCOMES[:10])
    assert estimator.select_question() == estimator.select_question()
    asked_ids = []
    while question := estimator.select_question():
        asked_ids.append(question.patient_id)
        if len(asked_ids) == 4:
            estimator.skip_question(question)
        else:
            estimator.add_answer(question, np.array(question.neighbor_ids)[:, None])
    assert sorted(asked_ids) == list(range(10))
    assert estimator.select_question(annotator_id=1).patient_id == asked_ids[3]


def test_add_answer_replaces_earlier_answer():
    first, second = (RiskEstimator(method="paper").fit(FEATURES, OUTCOMES) for _ in range(2))
    question = first.select_question()
    tiers = [[patient] for patient in question.neighbor_ids]
    first.add_answer(question, tiers[::-1]).predict_risks()
    first.add_answer(question, tiers)
    pd.testing.assert_frame_equal(first.predict_risks(), second.add_answer(question, tiers).predict_risks(), atol=1e-4)


def test_add_answer_rejects_invalid_answer_without_change(estimator):
    question = estimator.select_question()
    first_id, second_id = question.neighbor_ids[:2]
    for tiers, error_type, message in [
        ([first_id, second_id], TypeError, "list of lists"),
        (None, TypeError, "list of lists"),
        ([], ValueError, "at least one tier"),
        ([[first_id], []], ValueError, "no empty tier"),
        ([[first_id], [first_id]], ValueError, "more than once"),
        ([[question.patient_id]], ValueError, "not in question.neighbor_ids"),
    ]:
        with pytest.raises(error_type, match=message):
            estimator.add_answer(question, tiers)
    with pytest.raises(ValueError, match="no patient 'X'"):
        estimator.add_answer(replace(question, patient_id="X"), [[first_id]])
    with pytest.raises(ValueError, match="not distinct neighbors"):
        estimator.add_answer(replace(question, patient_id=first_id), [[second_id]])
    assert estimator.select_question() == question


def test_explain_risk_matches_predicted_risk(estimator):
    answer_questions(estimator, 3)
    explanation = estimator.explain_risk("P030")
    expected_risk = estimator.predict_risks().set_index(["patient_id", "level"]).risk["P030", "ill"]
    assert (explanation.level, explanation.basis) == ("ill", "predicted")
    assert explanation.risk == pytest.approx(expected_risk) == sum(explanation.answer_effects.values())
    assert "glucose (mg/dL)" in explanation.contributions.column.tolist()
    assert explanation.similar_patients.outcome.tolist() == OUTCOMES[explanation.similar_patients.patient_id].tolist()
    assert explanation.neighbors.weight.sum() == pytest.approx(1)
    assert estimator.explain_risk("P000").basis == "known"

    new_patient = FEATURES[30:31].assign(age=900)
    explanation = estimator.explain_prediction(new_patient)
    assert explanation.risk == pytest.approx(estimator.predict_proba(new_patient)[0, 0])
    assert "out of range" in explanation.flags[0]


@pytest.mark.parametrize("method", ["full", "paper"])
def test_load_restores_risks_and_next_question(tmp_path, method):
    estimator = RiskEstimator(method=method, n_neighbors=np.int64(6), adverse_level="ill").fit(FEATURES, OUTCOMES)
    answer_questions(estimator, 4)
    answer_questions(estimator, 2, annotator_id=5)
    estimator.skip_question(estimator.select_question())
    estimator.save(tmp_path / "model")
    loaded = RiskEstimator.load(tmp_path / "model")
    assert loaded.get_params() == estimator.get_params()
    assert vars(loaded).keys() == vars(estimator).keys()
    for _ in range(2):
        assert loaded.select_question() == estimator.select_question()
        pd.testing.assert_frame_equal(loaded.predict_risks(), estimator.predict_risks(), atol=1e-6)
        np.testing.assert_allclose(loaded.predict_proba(FEATURES), estimator.predict_proba(FEATURES), atol=1e-6)
        answer_questions(loaded, 1)
        answer_questions(estimator, 1)


def test_deepcopy_keeps_answers_and_is_independent(estimator):
    answer_questions(estimator, 3)
    copied, question = deepcopy(estimator), estimator.select_question()
    pd.testing.assert_frame_equal(copied.predict_risks(), estimator.predict_risks(), atol=1e-6)
    copied.skip_question(question)
    assert estimator.select_question() == question != copied.select_question()


def test_load_restores_label_types_ids_and_frame_library(tmp_path):
    features, outcomes = pl.DataFrame(FEATURES.to_dict("list")), np.int8(list(IS_ILL.values()))
    estimator = RiskEstimator(prevalence={1: 0.1}).fit(features, outcomes, patient_ids=range(100, 160))
    estimator.save(tmp_path / "model.npz")
    loaded = RiskEstimator.load(tmp_path / "model.npz")
    assert (loaded.classes_.dtype, loaded.prevalence) == (np.int8, {1: 0.1})
    assert loaded.predict_risks().equals(estimator.predict_risks())
    assert loaded.predict_risks()["patient_id"][0] == 100


def test_load_rejects_damaged_or_newer_file(tmp_path, estimator):
    path = tmp_path / "model.npz"
    estimator.save(path)
    content, arrays = path.read_bytes(), dict(np.load(path, allow_pickle=False))
    newer_metadata = json.dumps(json.loads(arrays["metadata"].tobytes()) | {"format_version": 2}).encode()
    for stored_arrays, message in [
        (arrays | {"metadata": np.frombuffer(newer_metadata, np.uint8)}, "format version 2"),
        ({key: array for key, array in arrays.items() if key != "graph.weights"}, "graph.weights"),
        (arrays | {"labels": np.array([{}])}, "allow_pickle"),
    ]:
        np.savez(path, **stored_arrays)
        with pytest.raises(ValueError, match=message):
            RiskEstimator.load(path)
    path.write_bytes(content[:500])
    with pytest.raises(ValueError, match="Cannot load"):
        RiskEstimator.load(path)
