from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.special import logit, softmax
from sklearn.linear_model import LogisticRegression

from nearkin.core.types import UNKNOWN_LABEL
from nearkin.model.active_model import ActiveModel
from nearkin.model.base.annotations import Ordering
from nearkin.model.base.targets import Target, TrainingData
from nearkin.model.graph.graph import build_similarity_matrix
from nearkin.model.options import ModelOptions
from tests.model.synthetic_cohorts import SyntheticCohort, get_cohort_risks, refit_model


def test_risks_are_calibrated():
    cohorts = [SyntheticCohort.generate_cohort(seed=seed) for seed in range(4)]
    risks = np.concatenate(
        [cohort.predict_external_risks(cohort.build_model(known_count=300))[:, 1] for cohort in cohorts]
    )
    true_labels = np.concatenate([cohort.true_labels[300:] for cohort in cohorts])
    assert 0.85 < LogisticRegression(alpha=1e-6).fit(logit(risks)[:, None], true_labels).coef_[0, 0] < 1.15
    assert risks.mean() == pytest.approx(true_labels.mean(), abs=0.03)


def test_permuted_labels_give_risks_near_base_rate():
    cohort = SyntheticCohort.generate_cohort()
    cohort.true_labels = np.random.default_rng(0).permutation(cohort.true_labels)
    assert cohort.predict_external_risks(cohort.build_model(known_count=150))[:, 1].std() < 0.1


def test_risks_are_corrected_to_prevalence():
    cohort = SyntheticCohort.generate_cohort()
    model = ActiveModel.build(cohort.build_training_data(300, prevalence=np.array([0.98, 0.02])), ModelOptions())
    risks, true_labels = cohort.predict_external_risks(model)[:, 1], cohort.true_labels[300:]
    assert 0.98 * risks[true_labels == 0].mean() + 0.02 * risks[true_labels == 1].mean() == pytest.approx(
        0.02, abs=0.006
    )


def test_auc_is_robust_to_200_noise_features():
    wide = SyntheticCohort.generate_cohort(column_count=204)
    narrow = replace(wide, features=wide.features[:, :4])
    assert (
        wide.compute_auc(wide.predict_external_risks(wide.build_model(300)))
        > narrow.compute_auc(narrow.predict_external_risks(narrow.build_model(300))) - 0.02
    )


def test_residual_propagation_matches_closed_form():
    cohort = SyntheticCohort.generate_cohort(cohort_size=120)
    model = cohort.build_model(known_count=60, spread=0.6)
    baseline_risks = softmax(model.method_arrays["0.baseline.logits"], axis=1)[:, 1]
    residuals = np.where(np.arange(120) < 60, cohort.true_labels[:120] - baseline_risks, 0)
    transition = 0.6 * build_similarity_matrix(model.graph.neighbors, model.weights).toarray()
    neighbor_term = transition @ np.linalg.solve(np.eye(120) - transition, 0.4 * residuals)
    np.testing.assert_allclose(
        logit(get_cohort_risks(model)[:, 1]), logit(baseline_risks) + 4 * neighbor_term, atol=1e-5
    )


def test_intervals_cover_true_risks_and_narrow_with_more_labels():
    coverage, sample_sizes = {20: [], 300: []}, {}
    for labeled_count, seed in product(coverage, range(4)):
        cohort = SyntheticCohort.generate_cohort(seed=seed)
        model = cohort.build_model(labeled_count)
        external_samples = model.build_external_samples(cohort.features[300:])
        (interval,) = model.inference.predict_intervals(
            external_samples, [model.inference.predict_risks(external_samples)[0].risks]
        )
        coverage[labeled_count].append((interval.lower < cohort.risks[300:]) & (cohort.risks[300:] < interval.upper))
        sample_sizes[labeled_count] = np.median(interval.effective_sample_size)
    assert all(0.65 < np.mean(covered_masks) < 0.95 for covered_masks in coverage.values())
    assert sample_sizes[300] > 2 * sample_sizes[20]


def test_detect_outliers_flags_only_distant_sample():
    cohort = SyntheticCohort.generate_cohort()
    model = cohort.build_model(known_count=50)
    external_samples = cohort.features[300:500].copy()
    external_samples[0, 1] = 12
    assert np.flatnonzero(model.inference.detect_outliers(model.build_external_samples(external_samples))).tolist() == [
        0
    ]


def test_explain_sample_decomposes_risk_and_ranks_relevant_features():
    cohort = SyntheticCohort.generate_cohort()
    model = cohort.build_model(known_count=100)
    baseline_risks = get_cohort_risks(model)
    refit_model(cohort.simulate_answers(model, "outcome", answer_count=10))
    patient = max(model.orderings[0].displayed_patients)
    (explanation,) = model.inference.explain_sample(patient)
    np.testing.assert_allclose(explanation.baseline_risks, baseline_risks[patient])
    np.testing.assert_allclose(explanation.risks, get_cohort_risks(model)[patient])
    assert (
        explanation.ordering_risks[cohort.true_labels[patient]] > explanation.feature_risks[cohort.true_labels[patient]]
    )
    assert (explanation.similar_patients < 100).all()

    external_sample = model.build_external_samples(np.array([[1.0, 1, 0, 0, 0, 0, 1, 1, 1, 1]]))
    contributions = model.inference.explain_sample(external_sample, np.array([0, 1, 2, 3, 4, 4, 5, 5, 5, 5]))[
        0
    ].contributions[:, 1]
    assert (len(contributions), contributions.argmax(), contributions.argmin()) == (6, 0, 1)


FEATURES = np.random.default_rng(0).normal(size=(40, 3))
SPARSE_LABELS = np.array([0, 1, 0, 1, 0, 0] + [UNKNOWN_LABEL] * 34)


@pytest.mark.parametrize(
    ("features", "labels", "level_count"),
    [
        pytest.param(FEATURES, np.array([0, 1] + [UNKNOWN_LABEL] * 38), 2, id="one label per level"),
        pytest.param(FEATURES, np.array([0] + [UNKNOWN_LABEL] * 39), 2, id="one label"),
        pytest.param(FEATURES, SPARSE_LABELS, 3, id="unobserved level"),
        pytest.param(FEATURES, np.arange(40) % 2, 2, id="all labeled"),
        pytest.param(
            FEATURES[:4], np.array([0, 1, UNKNOWN_LABEL, UNKNOWN_LABEL]), 2, id="fewer patients than neighbours"
        ),
        pytest.param(FEATURES[np.arange(40) // 20], SPARSE_LABELS, 2, id="duplicates"),
        pytest.param(np.full((40, 3), 0.1), SPARSE_LABELS, 2, id="constant features"),
        pytest.param((FEATURES > 1.5).astype(float), SPARSE_LABELS, 2, id="rare codes only"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_degenerate_cohort_gives_moderate_risks(features, labels, level_count):
    model = ActiveModel.build(TrainingData(features, (Target(labels, level_count),)), ModelOptions())
    patient = model.select_question(np.ones(len(labels), dtype=bool))
    displayed_patients = tuple(row for row in range(len(labels)) if row != patient)[-12:]  # some are not its neighbors
    model.add_ordering(0, Ordering(0, patient, displayed_patients, (displayed_patients[:1], displayed_patients[1:])))
    model.add_ordering(1, Ordering(1, patient, displayed_patients, (displayed_patients[:1],)))
    risks = np.vstack(
        [
            get_cohort_risks(refit_model(model)),
            model.inference.predict_risks(model.build_external_samples(features + 1))[0].risks,
        ]
    )
    np.testing.assert_allclose(risks.sum(axis=1), 1)
    assert risks.max() < 0.95
    assert np.isfinite(
        model.inference.predict_intervals(np.arange(len(labels)), [get_cohort_risks(model)])[0].effective_sample_size
    ).all()
    assert np.isfinite(model.inference.explain_sample(patient)[0].contributions).all()


def test_multiple_targets_are_predicted_separately():
    cohort = SyntheticCohort.generate_cohort()
    data = cohort.build_training_data(known_count=100)
    second_target = Target(np.where(np.arange(300) >= 200, cohort.features[:300, 9] > 0, UNKNOWN_LABEL), 2)
    model = ActiveModel.build(replace(data, targets=(*data.targets, second_target)), ModelOptions())
    first, second = refit_model(cohort.simulate_answers(model, "expert")).inference.predict_risks(
        model.build_external_samples(cohort.features[300:])
    )
    assert cohort.compute_auc(first.risks) > 0.85
    assert (second.risks.argmax(axis=1) == (cohort.features[300:, 9] > 0)).mean() > 0.9


def test_compute_risks_excludes_zero_and_one():
    [state] = SyntheticCohort.generate_cohort().build_model(known_count=100).inference.states
    risks = state.compute_risks(np.array([[0.0, 800.0]]))
    assert 0 < risks.min() < risks.max() < 1
    assert risks.sum() == pytest.approx(1)
