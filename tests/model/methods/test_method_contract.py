"""The contract of the `Method` and `Inference` protocols, tested on every registered method."""

import io
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

from nearkin.core.errors import StorageFormatError
from nearkin.core.types import UNKNOWN_LABEL
from nearkin.model.active_model import ActiveModel
from nearkin.model.base.annotations import Ordering
from nearkin.model.base.targets import Target, TrainingData
from nearkin.model.graph import incremental
from nearkin.model.graph.graph import Graph
from nearkin.model.methods.base_rate import BaseRateMethod
from nearkin.model.options import ModelOptions
from nearkin.model.registry import METHODS, get_capabilities
from nearkin.model.serialization import flatten_record, restore_record
from tests.model.synthetic_cohorts import SyntheticCohort

PATIENT_COUNT, LABELED_COUNT, ANSWER_COUNT = 120, 60, 12
LEVEL_COUNTS = (3, 2)
COHORT = SyntheticCohort.generate_cohort(PATIENT_COUNT, column_count=5, level_count=3)
ROWS = np.array([100, 3, 77])


def build_model(method_name):
    """Return a model of two targets. The base rate method is selected by data without features."""
    has_features = method_name != BaseRateMethod.name
    features = COHORT.features[:PATIENT_COUNT]
    [first_target] = COHORT.build_training_data(LABELED_COUNT).targets
    second_target = Target(np.where(np.arange(PATIENT_COUNT) % 2, features[:, 4] > 0, UNKNOWN_LABEL), 2)
    data = TrainingData(features if has_features else features[:, :0], (first_target, second_target))
    return ActiveModel.build(data, ModelOptions(method=method_name) if has_features else ModelOptions())


def add_answer(model, patient):
    """Add an ordering that puts the neighbors with the patient's true level first."""
    neighbors = model.graph.neighbors[patient]
    concordant_mask = COHORT.true_labels[neighbors] == COHORT.true_labels[patient]
    tiers = tuple(tuple(neighbors[mask].tolist()) for mask in (concordant_mask, ~concordant_mask) if mask.any())
    model.add_ordering(patient, Ordering(0, patient, tuple(neighbors.tolist()), tiers))


def build_trained_model(method_name):
    model = build_model(method_name)
    for patient in range(ANSWER_COUNT):
        add_answer(model, patient)
    model.refit_parameters()
    return model


def copy_model(model, transform_arrays=dict):
    """Return a model with no cached state, restored from `transform_arrays` of each set of stored arrays."""
    graph = restore_record(Graph, transform_arrays(flatten_record(model.graph)))
    copy = ActiveModel(model.training_data, model.options, graph, transform_arrays(model.method_arrays))
    for key, ordering in model.orderings.items():
        copy.add_ordering(key, ordering)
    copy.parameters = transform_arrays(model.parameters)
    return copy


def round_trip_arrays(arrays):
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return dict(np.load(io.BytesIO(buffer.getvalue())))


def build_external_samples(model, sample_count):
    feature_count = model.training_data.features.shape[1]
    return model.build_external_samples(COHORT.features[-sample_count:, :feature_count])


def predict_all_risks(model):
    """Return the risks of the cohort and of 5 external samples, with the levels of all targets as columns."""
    predictions = (model.inference.predict_risks(), model.inference.predict_risks(build_external_samples(model, 5)))
    return np.block([[prediction.risks for prediction in row] for row in predictions])


@pytest.fixture(scope="module", params=METHODS)
def model(request):
    trained_model = build_trained_model(request.param)
    assert type(trained_model.method) is METHODS[request.param]
    return trained_model


@pytest.fixture(params=["rows", "slice", "external"])
def samples(request, model):
    return {"rows": ROWS, "slice": slice(70, 73), "external": build_external_samples(model, 3)}[request.param]


def test_options_select_every_registered_method_except_base_rate():
    assert {*get_args(ModelOptions.model_fields["method"].annotation), BaseRateMethod.name} == set(METHODS)


def test_build_and_fit_are_deterministic(model):
    rebuilt = build_trained_model(model.method.name)
    np.testing.assert_equal(flatten_record(rebuilt.graph), flatten_record(model.graph))
    np.testing.assert_equal(rebuilt.method_arrays, model.method_arrays)
    np.testing.assert_equal(rebuilt.parameters, model.parameters)
    np.testing.assert_array_equal(predict_all_risks(rebuilt), predict_all_risks(model))


def test_save_and_load_is_lossless(model):
    restored, available = copy_model(model, round_trip_arrays), np.arange(PATIENT_COUNT) >= ANSWER_COUNT
    np.testing.assert_array_equal(predict_all_risks(restored), predict_all_risks(model))
    assert restored.select_question(available) == model.select_question(available)
    restored.refit_parameters()
    np.testing.assert_equal(restored.parameters, model.parameters)


def test_load_rejects_any_missing_array(model):
    for missing_key in {*model.method_arrays, *model.parameters}:

        def drop_key(arrays, missing_key=missing_key):
            return {key: array for key, array in arrays.items() if key != missing_key}

        with pytest.raises(StorageFormatError, match=repr(missing_key)):
            predict_all_risks(copy_model(model, drop_key))


def test_incremental_inference_matches_full_inference(model, monkeypatch):
    monkeypatch.setattr(incremental, "MIN_INCREMENTAL_PATIENTS", 0)
    monkeypatch.setattr(incremental, "_ITERATION_OVERHEAD_ROWS", -PATIENT_COUNT)  # disables the fallback
    updated = copy_model(model)
    first_inference, first_risks = updated.inference, updated.inference.predict_risks()[0].risks
    for patient in range(LABELED_COUNT, LABELED_COUNT + 10):
        add_answer(updated, patient)
        updated.inference.predict_risks()
    updated.retract_ordering(LABELED_COUNT + 4)
    np.testing.assert_allclose(predict_all_risks(updated), predict_all_risks(copy_model(updated)), atol=1e-4)
    np.testing.assert_array_equal(updated.inference.weights, updated.weights)
    np.testing.assert_array_equal(first_inference.predict_risks()[0].risks, first_risks)
    np.testing.assert_array_equal(first_inference.weights, model.weights)


def test_build_reuses_given_graph(model):
    assert ActiveModel.build(model.training_data, model.options, graph=model.graph).graph is model.graph


def test_capabilities_match_behavior(model):
    data, capabilities = model.training_data, get_capabilities(model.method.name)
    assert capabilities.has_shared_parameters == bool(model.parameters)

    original, corrected = (
        ActiveModel.build(replace(data, targets=(replace(data.targets[1], prevalence=prevalence),)), model.options)
        for prevalence in (None, np.array([0.99, 0.01]))
    )
    original_risks, corrected_risks = (predict_all_risks(variant)[:, 1] for variant in (original, corrected))
    assert capabilities.corrects_prevalence == (corrected_risks < original_risks).all()
    assert capabilities.has_supervised_graph != np.array_equal(original.graph.neighbors, model.graph.neighbors)


def test_predict_risks_returns_distributions(model, samples):
    for prediction, level_count in zip(model.inference.predict_risks(samples), LEVEL_COUNTS, strict=True):
        assert (prediction.risks.shape, prediction.informed_mask.shape) == ((3, level_count), (3,))
        assert (prediction.risks >= 0).all()
        np.testing.assert_allclose(prediction.risks.sum(axis=1), 1)


def test_predict_risks_of_rows_matches_whole_cohort(model):
    for subset, whole in zip(model.inference.predict_risks(ROWS), model.inference.predict_risks(), strict=True):
        np.testing.assert_allclose(subset.risks, whole.risks[ROWS])


def test_predict_intervals_contain_risks_or_are_none(model, samples):
    risks = [prediction.risks for prediction in model.inference.predict_risks(samples)]
    intervals = model.inference.predict_intervals(samples, risks)
    assert intervals is None or all(
        (interval.lower <= target_risks).all()
        and (target_risks <= interval.upper).all()
        and interval.effective_sample_size.shape == (3,)
        for interval, target_risks in zip(intervals, risks, strict=True)
    )


def test_detect_outliers_returns_mask_or_none(model, samples):
    outlier_mask = model.inference.detect_outliers(samples)
    assert outlier_mask is None or (outlier_mask.shape, outlier_mask.dtype) == ((3,), bool)


def test_compute_adjustments_returns_risk_changes_or_none(model):
    adjustments = model.inference.compute_adjustments(ROWS)
    if adjustments is not None:
        changes = np.array([(adjustment.from_orderings, adjustment.from_neighbors) for adjustment in adjustments])
        assert changes.shape == (len(LEVEL_COUNTS), 2, len(ROWS))
        assert 0 <= changes.min() <= changes.max() <= 1


@pytest.mark.parametrize("is_external", [False, True])
def test_explain_sample_spans_baseline_to_reported_risks(model, is_external):
    samples = build_external_samples(model, 1) if is_external else ROWS[:1]
    baseline_model = ActiveModel(model.training_data, model.options, model.graph, model.method_arrays)
    for explanation, baseline, prediction in zip(
        model.inference.explain_sample(samples if is_external else int(ROWS[0])),
        baseline_model.inference.predict_risks(samples),
        model.inference.predict_risks(samples),
        strict=True,
    ):
        np.testing.assert_allclose(explanation.baseline_risks, baseline.risks[0])
        np.testing.assert_allclose(explanation.risks, prediction.risks[0])
        assert explanation.contributions.shape[1:] == explanation.risks.shape


def test_select_question_returns_available_patient_and_its_neighbors(model):
    def select_question(available):
        return model.method.select_question(model.weights, [*model.orderings.values()], model.parameters, available, 0)

    has_neighbors = model.graph.neighbors.size > 0
    assert select_question(np.zeros(PATIENT_COUNT, dtype=bool)) is None
    assert select_question(np.arange(PATIENT_COUNT) == 90) == (90 if has_neighbors else None)
    displayed_patients = set(model.select_neighbors(90))
    assert displayed_patients <= set(model.graph.neighbors[90])
    assert (len(displayed_patients) >= 2) == has_neighbors


@pytest.mark.parametrize("annotator_id", [0, 99], ids=["fitted", "unknown"])
def test_get_reliability_returns_probability_or_none(model, annotator_id):
    reliability = model.method.get_reliability(model.parameters, annotator_id)
    assert reliability is None or 0 <= reliability <= 1
