import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import gmres

from nearkin.core.types import UNKNOWN_LABEL
from nearkin.model.active_model import ActiveModel
from nearkin.model.base.annotations import Ordering
from nearkin.model.base.targets import Target, TrainingData
from nearkin.model.graph import incremental
from nearkin.model.graph.graph import Graph, build_similarity_matrix
from nearkin.model.graph.incremental import PropagationState
from nearkin.model.graph.propagation import encode_one_hot
from nearkin.model.options import ModelOptions

PATIENT_COUNT = incremental.MIN_INCREMENTAL_PATIENTS


def build_model(method, spread, labeled_fraction):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(PATIENT_COUNT, 3))
    true_labels = (features[:, 0] + rng.normal(size=PATIENT_COUNT) > 0.5).astype(int)
    labels = np.where(rng.random(PATIENT_COUNT) < labeled_fraction, true_labels, UNKNOWN_LABEL)
    return ActiveModel.build(
        TrainingData(features, (Target(labels, 2),)), ModelOptions(method=method, spread=spread)
    ), true_labels


def add_answer(model, key, patient, true_labels):
    """Add the ordering of a simulated clinician who knows every outcome."""
    neighbors = model.graph.neighbors[patient]
    tiers = (
        tuple(neighbors[(true_labels[neighbors] == true_labels[patient]) == is_concordant].tolist())
        for is_concordant in (True, False)
    )
    model.add_ordering(key, Ordering(1, patient, tuple(neighbors.tolist()), tuple(tier for tier in tiers if tier)))


def recompute_risks(model):
    new_model = ActiveModel(model.training_data, model.options, model.graph, model.method_arrays)
    for key, ordering in model.orderings.items():
        new_model.add_ordering(key, ordering, model.weights[ordering.patient])
    new_model.parameters = model.parameters
    return new_model.inference.predict_risks()[0].risks


@pytest.fixture
def full_propagations(monkeypatch):
    calls, propagate = [], incremental.propagate_labels
    monkeypatch.setattr(incremental, "propagate_labels", lambda *arguments: calls.append(1) or propagate(*arguments))
    return calls


def test_label_propagation_updates_match_closed_form_after_1000_answers(full_propagations, monkeypatch):
    model, true_labels = build_model("paper", 0.3, labeled_fraction=0.05)
    initial_risks = model.inference.predict_risks()[0].risks
    full_propagations.clear()
    monkeypatch.setattr(incremental, "_ITERATION_OVERHEAD_ROWS", -PATIENT_COUNT)  # a full propagation would hide drift
    for key, patient in enumerate(np.random.default_rng(1).choice(300, 1000).tolist()):
        add_answer(model, key, patient, 1 - true_labels if key % 3 else np.roll(true_labels, key))
        if key % 10 == 9:
            model.retract_ordering(key - 5)
        model.inference.predict_risks(np.array([patient]))
    assert not full_propagations

    labels = encode_one_hot(model.training_data.targets[0].labels, 2)
    system = sparse.eye_array(PATIENT_COUNT) - 0.3 * build_similarity_matrix(model.graph.neighbors, model.weights)
    exact_scores = np.column_stack([gmres(system, column, rtol=1e-14)[0] for column in labels.T])
    accurate_mask = exact_scores.sum(axis=1) > 1e-8  # rows where the error of GMRES is negligible
    risks = model.inference.predict_risks()[0].risks
    assert (
        np.abs(
            risks[accurate_mask] - exact_scores[accurate_mask] / exact_scores[accurate_mask].sum(axis=1, keepdims=True)
        ).max()
        < 1e-4
    )
    assert np.abs(risks - recompute_risks(model)).max() < 1e-4
    assert np.abs(risks - initial_risks).max() > 0.1


def test_bayesian_updates_match_full_inference_after_1000_answers(full_propagations, monkeypatch):
    model, true_labels = build_model("full", 0.1, labeled_fraction=0.3)
    patients = np.random.default_rng(1).choice(PATIENT_COUNT, 1060).tolist()
    for key in range(60):
        add_answer(model, key, patients[key], true_labels)
    model.refit_parameters()
    initial_risks = model.inference.predict_risks()[0].risks
    full_propagations.clear()
    monkeypatch.setattr(incremental, "_ITERATION_OVERHEAD_ROWS", -PATIENT_COUNT)
    for key in range(60, 1060):
        add_answer(model, key, patients[key], true_labels)
        if key % 10 == 9:
            model.retract_ordering(key - 5)
        model.inference.predict_risks(np.array([0]))
    assert not full_propagations
    risks = model.inference.predict_risks()[0].risks
    assert np.abs(risks - recompute_risks(model)).max() < 1e-4
    assert np.abs(risks - initial_risks).max() > 0.3


def test_update_scores_zeroes_rows_disconnected_from_labels():
    neighbors = np.zeros((PATIENT_COUNT, 2), dtype=np.int64)
    neighbors[:3] = [[3, 4], [0, 2], [1, 0]]
    weights = np.tile([1.0, 0.0], (PATIENT_COUNT, 1))
    graph = Graph(neighbors, weights, np.zeros(PATIENT_COUNT, dtype=np.int64))
    initial_scores = encode_one_hot(np.where(np.arange(PATIENT_COUNT) == 0, 1, UNKNOWN_LABEL), 2)
    state = PropagationState.recompute_scores(graph, 0.9, weights, initial_scores)
    cyclic_weights = weights.copy()
    cyclic_weights[1] = [0, 1]
    assert state.label_scores[1:3].any(axis=1).all()
    assert not state.update_scores(cyclic_weights, initial_scores).label_scores[1:3].any()
