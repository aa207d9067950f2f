import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from nearkin.evaluation import cross_validation
from nearkin.evaluation.cross_validation import (
    BenefitStatus,
    HeldOutPredictions,
    predict_held_out_risks,
    summarize_quality,
)
from nearkin.model.active_model import ActiveModel
from nearkin.model.options import ModelOptions
from tests.model.synthetic_cohorts import SyntheticCohort


def predict_held_out(model):
    return predict_held_out_risks(model.training_data, model.options, model.graph, list(model.orderings.values()))[0]


def compute_quality(model):
    return summarize_quality(predict_held_out(model), model.training_data.targets[0].labels)


@pytest.mark.parametrize("method", ["full", "paper"])
def test_permuted_labels_give_chance_auc(method):
    aucs = []
    for seed in range(3):
        cohort = SyntheticCohort.generate_cohort(cohort_size=150, column_count=40, seed=seed)
        cohort.true_labels = np.random.default_rng(100 + seed).permutation(cohort.true_labels)
        aucs.append(compute_quality(cohort.build_model(known_count=150, method=method)).points[0].auc.value)
    assert np.mean(aucs) < 0.57


def test_informative_answers_improve_brier_score():
    cohort = SyntheticCohort.generate_cohort(cohort_size=200)
    quality = compute_quality(cohort.simulate_answers(cohort.build_model(known_count=100), "outcome", answer_count=16))
    assert [point.answers for point in quality.points] == [0, 4, 8, 16]
    assert quality.points[-1].brier_gain.lower > 0
    assert quality.verdict == BenefitStatus.still_helping


@pytest.mark.parametrize(
    ("confidences", "expected_status"),
    [
        ((0.6, 0.7, 0.8), BenefitStatus.still_helping),
        ((0.6, 0.8, 0.8), BenefitStatus.stopped_helping),
        ((0.6, 0.6, 0.6), BenefitStatus.not_helping),
    ],
)
def test_benefit_status_depends_on_gain_from_second_half(confidences, expected_status):
    labels = np.arange(100) % 2
    risks = np.array([np.where(np.eye(2)[labels], confidence, 1 - confidence) for confidence in confidences])
    assert summarize_quality(HeldOutPredictions(np.arange(100), (0, 20, 40), risks), labels).verdict == expected_status


def test_held_out_risks_exclude_selection_rows_and_require_enough_labels():
    cohort = SyntheticCohort.generate_cohort(cohort_size=150)
    model = ActiveModel.build(
        cohort.build_training_data(known_count=100, used_for_selection=np.arange(150) < 40),
        ModelOptions(method="paper"),
    )
    assert predict_held_out(model).patients.tolist() == list(range(40, 100))
    quality = compute_quality(cohort.build_model(known_count=12))
    assert (quality.verdict, quality.points) == (BenefitStatus.too_few_outcomes, ())


def test_subsampled_folds_give_same_risks_and_wider_interval(monkeypatch):
    model = SyntheticCohort.generate_cohort(cohort_size=400).build_model(known_count=400, method="paper")
    labels, all_folds = model.training_data.targets[0].labels, predict_held_out(model)
    monkeypatch.setattr(cross_validation, "SUFFICIENT_COUNT_PER_LEVEL", 70)
    subsampled = predict_held_out(model)
    assert (all_folds.is_subsampled, subsampled.is_subsampled, len(subsampled.patients)) == (False, True, 200)
    assert np.bincount(labels[subsampled.patients]).min() >= 70
    np.testing.assert_allclose(subsampled.risks, all_folds.risks[:, subsampled.patients])

    all_folds_auc, subsampled_auc = (
        summarize_quality(predictions, labels).points[0].auc for predictions in (all_folds, subsampled)
    )
    assert subsampled_auc.value == pytest.approx(roc_auc_score(labels[subsampled.patients], subsampled.risks[0, :, 1]))
    assert subsampled_auc.upper - subsampled_auc.lower > all_folds_auc.upper - all_folds_auc.lower


def test_rare_level_prevents_fold_subsampling(monkeypatch):
    cohort = SyntheticCohort.generate_cohort(cohort_size=400)
    cohort.true_labels = (np.arange(len(cohort.true_labels)) % 20 == 0).astype(int)
    monkeypatch.setattr(cross_validation, "SUFFICIENT_COUNT_PER_LEVEL", 70)
    assert len(predict_held_out(cohort.build_model(known_count=400, method="paper")).patients) == 400
