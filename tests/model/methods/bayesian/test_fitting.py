from dataclasses import replace

import numpy as np
import pytest

from nearkin.model.active_model import ActiveModel
from nearkin.model.base.annotations import Ordering
from nearkin.model.options import ModelOptions
from tests.model.synthetic_cohorts import SyntheticCohort, get_cohort_risks, refit_model


@pytest.mark.parametrize("level_count", [2, 3])
def test_expert_answers_close_most_of_auc_gap(level_count):
    cohort = SyntheticCohort.generate_cohort(level_count=level_count)
    model = cohort.build_model(known_count=15)
    baseline, optimal_auc = (
        cohort.compute_auc(cohort.predict_external_risks(model)),
        cohort.compute_auc(cohort.risks[cohort.cohort_size :]),
    )
    trained_auc = cohort.compute_auc(
        cohort.predict_external_risks(refit_model(cohort.simulate_answers(model, "expert")))
    )
    assert optimal_auc - trained_auc < (optimal_auc - baseline) / 3


@pytest.mark.parametrize("level_count", [2, 3])
def test_outcome_answers_correct_most_errors(level_count):
    cohort = SyntheticCohort.generate_cohort(level_count=level_count)
    model = cohort.build_model(known_count=100)

    def count_errors():
        return (get_cohort_risks(model).argmax(axis=1) != cohort.true_labels[: cohort.cohort_size])[100:].sum()

    baseline = count_errors()
    for _ in range(3):
        refit_model(cohort.simulate_answers(model, "outcome", answer_count=10))
    assert count_errors() < baseline * (0.15 if level_count == 2 else 0.4)


@pytest.mark.parametrize("clinician_type", ["careless", "lazy", "naive", "backwards"])
def test_uninformative_answers_constrain_rows_without_changing_risks(clinician_type):
    cohort = SyntheticCohort.generate_cohort()
    model = cohort.build_model(known_count=20)
    baseline = cohort.predict_external_risks(model)
    refit_model(cohort.simulate_answers(model, clinician_type))
    assert (model.weights != model.graph.weights).any(axis=1).sum() >= 25
    assert model.method.get_reliability(model.parameters, 0) < 0.25
    assert np.abs(cohort.predict_external_risks(model) - baseline).mean() < 0.005


def test_reliability_is_low_for_mostly_tied_orderings():
    model = SyntheticCohort.generate_cohort().build_model(known_count=100)
    for patient in range(100, 140):
        displayed_patients = tuple(np.random.default_rng(patient).permutation(model.select_neighbors(patient)).tolist())
        model.add_ordering(
            patient,
            Ordering(
                0,
                patient,
                displayed_patients,
                (displayed_patients,) if patient % 3 else (displayed_patients[:1], displayed_patients[1:]),
            ),
        )
    assert refit_model(model).method.get_reliability(model.parameters, 0) < 0.25


def test_reliability_is_low_for_irrelevant_feature_ranking():
    cohort = SyntheticCohort.generate_cohort()
    model = cohort.build_model(known_count=20)
    for patient in range(30):
        displayed_patients = model.select_neighbors(patient)
        ranked = displayed_patients[
            np.argsort(np.abs(cohort.features[displayed_patients, 9] - cohort.features[patient, 9]))
        ].tolist()
        model.add_ordering(
            patient, Ordering(0, patient, tuple(displayed_patients.tolist()), tuple((neighbor,) for neighbor in ranked))
        )
    assert refit_model(model).method.get_reliability(model.parameters, 0) < 0.25


@pytest.mark.parametrize("other_type", ["careless", "backwards"])
def test_reliability_separates_expert_from_unreliable_annotator(other_type):
    cohort = SyntheticCohort.generate_cohort()
    model = refit_model(
        cohort.simulate_answers(cohort.build_model(known_count=20), "expert", other_type, answer_count=60)
    )
    assert (
        model.method.get_reliability(model.parameters, 0)
        > 0.8
        > 0.2
        > model.method.get_reliability(model.parameters, 1)
    )
    assert (
        cohort.compute_auc(cohort.predict_external_risks(model))
        > cohort.compute_auc(cohort.risks[cohort.cohort_size :]) - 0.02
    )


def test_partial_rankings_improve_auc():
    cohort = SyntheticCohort.generate_cohort()
    model = cohort.build_model(known_count=20)
    baseline = cohort.compute_auc(cohort.predict_external_risks(model))
    for key, ordering in list(cohort.simulate_answers(model, "expert", answer_count=80).orderings.items()):
        model.retract_ordering(key)
        model.add_ordering(
            key,
            replace(
                ordering, tiers=tuple(tier for tier in ordering.tiers if tier[0] in ordering.displayed_patients[:3])
            ),
        )
    assert cohort.compute_auc(cohort.predict_external_risks(refit_model(model))) > baseline + 0.02


def test_pending_answers_update_risks_independently_of_reads():
    cohort = SyntheticCohort.generate_cohort()
    model = refit_model(cohort.simulate_answers(cohort.build_model(known_count=100), "outcome", answer_count=10))
    baseline = get_cohort_risks(model)
    for _ in range(3):
        get_cohort_risks(cohort.simulate_answers(model, "outcome", answer_count=1))
    displayed_patients = [patient for patient in model.orderings[12].displayed_patients if patient >= 100]
    assert get_cohort_risks(model)[displayed_patients, cohort.true_labels[displayed_patients]].mean() > max(
        0.9, baseline[displayed_patients, cohort.true_labels[displayed_patients]].mean()
    )

    new_model = ActiveModel(model.training_data, model.options, model.graph, model.method_arrays)
    new_model.parameters = model.parameters
    for key, ordering in model.orderings.items():
        new_model.add_ordering(key, ordering)
    np.testing.assert_array_equal(get_cohort_risks(new_model), get_cohort_risks(model))


def test_fit_is_stable_under_rounding_perturbation():
    cohort = SyntheticCohort.generate_cohort(column_count=40)
    model = refit_model(cohort.simulate_answers(cohort.build_model(known_count=20), "expert"))
    perturbed_data = replace(model.training_data, features=model.training_data.features * (1 + 1e-14 * np.arange(40)))
    rebuilt = ActiveModel.build(perturbed_data, ModelOptions())
    for key, ordering in model.orderings.items():
        rebuilt.add_ordering(key, ordering)
    np.testing.assert_allclose(get_cohort_risks(refit_model(rebuilt)), get_cohort_risks(model), atol=1e-6)
    assert all(array.dtype != object for array in (model.method_arrays | model.parameters).values())


def test_select_question_tests_new_annotator_on_labeled_patients():
    cohort = SyntheticCohort.generate_cohort(cohort_size=4000)
    model = cohort.build_model(known_count=200)
    for _ in range(3):
        refit_model(cohort.simulate_answers(model, "outcome", answer_count=3))
    assert model.method.get_reliability(model.parameters, 0) > 0.9

    def count_labeled_in_question(annotator_id):
        return (
            model.graph.neighborhoods[model.select_question(np.ones(cohort.cohort_size, dtype=bool), annotator_id)]
            < 200
        ).sum()

    assert count_labeled_in_question(annotator_id=0) < 2 <= count_labeled_in_question(annotator_id=1)
