"""Label propagation against independent references: quadprog, a dense inverse and a sequential greedy cover."""

import numpy as np
import pytest
import quadprog
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

from nearkin.model.active_model import ActiveModel
from nearkin.model.base.annotations import Ordering, compute_majority_pairs
from nearkin.model.base.targets import Target, TrainingData
from nearkin.model.graph.graph import build_similarity_matrix
from nearkin.model.graph.propagation import PROPAGATION_FACTORS, encode_one_hot, normalize_scores, propagate_labels
from nearkin.model.graph.set_cover import compute_greedy_cover, select_neighborhood
from nearkin.model.options import ModelOptions


def solve_reference_weights(center, neighborhood, pairs=()):
    offsets = center - neighborhood
    count = len(offsets)
    covariance = offsets @ offsets.T
    trace = np.trace(covariance)
    covariance = covariance + 0.001 * trace * np.eye(count) if trace else np.eye(count)
    identity = np.eye(count)
    constraints = np.array([np.ones(count), *identity, *(identity[a] - identity[b] for a, b in pairs)])
    # The slack, far below the tolerance of the tests, keeps quadprog from cycling on redundant constraints.
    bounds = np.r_[1, -1e-12 * np.arange(1, len(constraints))]
    row = quadprog.solve_qp(covariance / covariance.max(), np.zeros(count), constraints.T, bounds, meq=1)[0]
    row[row < 0.01] = 0
    return row / row.sum()


def compute_reference_risks(similarity, labels, level_count, spread):
    one_hot_labels = np.eye(level_count + 1)[labels, :level_count]
    label_scores = (1 - spread) * np.linalg.inv(np.eye(len(labels)) - spread * similarity) @ one_hot_labels
    reached_mask = np.isfinite(shortest_path(similarity, unweighted=True)[:, labels >= 0]).any(axis=1)
    risks = np.tile(one_hot_labels.sum(axis=0) / one_hot_labels.sum(), (len(labels), 1))
    risks[reached_mask] = label_scores[reached_mask] / label_scores[reached_mask].sum(axis=1, keepdims=True)
    return risks, reached_mask


def build_dense_matrix(neighbors, weights, column_count):
    matrix = np.zeros((len(neighbors), column_count))
    np.put_along_axis(matrix, neighbors, weights, axis=1)
    return matrix


def build_model(points, labels, **options):
    target = Target(np.array(labels), max(labels) + 1)
    return ActiveModel.build(TrainingData(np.array(points, float), (target,)), ModelOptions(method="paper", **options))


def generate_gaussian_points(rng):
    return rng.normal(size=(60, 5))


def generate_duplicate_points(rng):
    return np.repeat(rng.normal(size=(6, 3)), [12, 12, 1, 2, 3, 5], axis=0)


def generate_disconnected_points(rng):
    return np.vstack([rng.normal(size=(25, 4)), rng.normal(100, size=(25, 4))])


def generate_fewer_than_k_points(rng):
    return rng.normal(size=(5, 3))


def generate_binary_points(rng):
    return (rng.random((50, 12)) < 0.2).astype(float)


def generate_ordering(rng, patient, neighbors):
    ranks = rng.integers(0, len(neighbors) + 1, len(neighbors))  # rank 0 means unranked
    tiers = tuple(tuple(neighbors[ranks == rank].tolist()) for rank in np.unique(ranks[ranks > 0]))
    return Ordering(0, patient, tuple(neighbors.tolist()), tiers)


def compute_reference_pairs(orderings, neighbors):
    margin = np.zeros((len(neighbors), len(neighbors)))
    for ordering in orderings:
        rank_by_patient = {patient: rank for rank, tier in enumerate(ordering.tiers) for patient in tier}
        ranks = np.array([rank_by_patient.get(patient, np.nan) for patient in neighbors])
        margin += np.nan_to_num(np.sign(ranks[None, :] - ranks[:, None]))
    return np.argwhere(margin > 0)


@pytest.mark.parametrize(
    "make_points",
    [
        generate_gaussian_points,
        generate_duplicate_points,
        generate_disconnected_points,
        generate_fewer_than_k_points,
        generate_binary_points,
    ],
)
@settings(max_examples=6, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32), spread=st.sampled_from([0.1, 0.9, 0.99]))
def test_weights_and_risks_match_references_before_and_after_answers(make_points, seed, spread):
    rng = np.random.default_rng(seed)
    points = make_points(rng)
    labels = np.full(len(points), -1)
    labels[:4] = [0, 1, 2, 1]
    model = build_model(points, labels, spread=spread)
    neighbors = model.graph.neighbors

    for round_number in range(3):
        expected = []
        for patient, row in enumerate(neighbors):
            answers = [ordering for ordering in model.orderings.values() if ordering.patient == patient]
            expected.append(
                solve_reference_weights(points[patient], points[row], compute_reference_pairs(answers, row))
            )
        np.testing.assert_allclose(model.weights, expected, atol=1e-5)

        risks, reached_mask = compute_reference_risks(
            build_dense_matrix(neighbors, np.array(expected), len(points)), labels, 3, spread
        )
        [prediction] = model.inference.predict_risks()
        np.testing.assert_allclose(prediction.risks, risks, atol=1e-5)
        assert (prediction.informed_mask == reached_mask).all()

        for answer_index, patient in enumerate(rng.integers(0, len(points), 20)):
            model.add_ordering(20 * round_number + answer_index, generate_ordering(rng, patient, neighbors[patient]))


@pytest.mark.parametrize(
    "make_points", [generate_gaussian_points, generate_duplicate_points, generate_fewer_than_k_points]
)
def test_neighbors_match_brute_force_distances(make_points):
    points = make_points(np.random.default_rng(0))
    neighbors = build_model(points, [0, 1] + [-1] * (len(points) - 2)).graph.neighbors
    distances = cdist(points, points) + np.diag(np.full(len(points), np.inf))
    expected = np.sort(distances)[:, : min(8, len(points) - 1)]
    np.testing.assert_allclose(np.take_along_axis(distances, neighbors, axis=1), expected, atol=1e-6)


def test_unlabeled_component_gets_base_rates():
    model = build_model(generate_disconnected_points(np.random.default_rng(0)), [0, 1, 1, 1] + [-1] * 46)
    [prediction] = model.inference.predict_risks()
    assert not prediction.informed_mask[25:].any()
    np.testing.assert_allclose(prediction.risks[25:], [[0.25, 0.75]] * 25)


def test_propagate_labels_is_exact_on_long_chain():
    steps = np.arange(80)
    similarity = build_similarity_matrix(np.maximum(steps[:, None] - [1, 2], 0), np.full((80, 2), 0.5))
    labels = np.r_[0, 1, np.full(78, -1)]
    risks, reached_mask = normalize_scores(
        propagate_labels(similarity, encode_one_hot(labels, 2), 0.1), np.array([0.5, 0.5])
    )
    label_scores = np.linalg.solve(np.eye(80) - 0.1 * similarity.toarray(), encode_one_hot(labels, 2))
    assert reached_mask.all()
    np.testing.assert_allclose(risks, label_scores / label_scores.sum(axis=1, keepdims=True), atol=1e-5)


def test_external_sample_matches_extra_matrix_row():
    rng = np.random.default_rng(1)
    points, external_point = generate_gaussian_points(rng), rng.normal(size=5)
    labels = np.r_[rng.integers(0, 2, 15), np.full(45, -1)]
    model = build_model(points, labels, spread=0.8)
    nearest_rows = np.argsort(cdist([external_point], points)[0])[:8]
    neighbors = np.vstack([model.graph.neighbors, nearest_rows])
    weights = np.vstack([model.weights, solve_reference_weights(external_point, points[nearest_rows])])
    expected, _ = compute_reference_risks(build_dense_matrix(neighbors, weights, 61), np.r_[labels, -1], 2, 0.8)
    [prediction] = model.inference.predict_risks(model.build_external_samples(external_point[None]))
    np.testing.assert_allclose(prediction.risks[0], expected[-1], atol=1e-5)


def test_cyclic_majorities_give_equal_weights():
    model = build_model(generate_gaussian_points(np.random.default_rng(2)), [0, 1] + [-1] * 58)
    a, b, c = model.graph.neighbors[0, :3].tolist()
    for key, order in enumerate([(a, b, c), (b, c, a), (c, a, b)]):
        model.add_ordering(key, Ordering(key, 0, order, tuple((patient,) for patient in order)))
    assert np.ptp(model.weights[0, :3]) == 0


def test_retract_ordering_restores_weights():
    model = build_model(generate_gaussian_points(np.random.default_rng(3)), [0, 1] + [-1] * 58)
    ascending_neighbors = model.graph.neighbors[7, np.argsort(model.weights[7])].tolist()
    model.add_ordering(
        1, Ordering(0, 7, tuple(ascending_neighbors), tuple((patient,) for patient in ascending_neighbors))
    )
    assert not np.allclose(model.weights, model.graph.weights)
    model.retract_ordering(1)
    assert (model.weights == model.graph.weights).all()


def test_majority_pairs_exclude_former_neighbors():
    ordering = Ordering(0, 0, (5, 9, 6), ((5,), (9,), (6,)))
    assert compute_majority_pairs([ordering], np.array([6, 5, 7])) == [(1, 0)]


def test_propagation_factor_increases_with_label_noise():
    rng = np.random.default_rng(4)
    points = rng.uniform(size=(1000, 2))
    stripes = (points[:, 0] * 8).astype(int) % 2
    [striped_factor], [noisy_factor] = (
        build_model(points, labels).method_arrays["spreads"] for labels in (stripes, rng.integers(0, 2, 1000))
    )
    assert striped_factor < noisy_factor == max(PROPAGATION_FACTORS)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32), patient_count=st.integers(5, 60), neighbor_count=st.integers(1, 4))
def test_greedy_cover_matches_sequential_reference(seed, patient_count, neighbor_count):
    rng = np.random.default_rng(seed)
    steps = np.array(
        [np.r_[0, 1 + rng.choice(patient_count - 1, neighbor_count, replace=False)] for _ in range(patient_count)]
    )
    sets, priorities = (np.arange(patient_count)[:, None] + steps) % patient_count, rng.permutation(patient_count)
    uncovered, expected = set(range(patient_count)), set()
    while uncovered:
        best = max(range(patient_count), key=lambda index: (len(uncovered & set(sets[index])), -priorities[index]))
        expected.add(best)
        uncovered -= set(sets[best])
    assert set(np.flatnonzero(compute_greedy_cover(sets, priorities))) == expected


def test_select_neighborhood_orders_zero_counts_last_by_weight():
    counts, weights, available = np.array([0, 3, 1, 0, 2]), np.array([5.0, 1, 4, 9, 0]), np.ones(5, bool)
    order = []
    while (patient := select_neighborhood(counts, weights, available)) is not None:
        order.append(patient)
        available[patient] = False
    assert order == [2, 1, 4, 3, 0]


@pytest.mark.parametrize("cover_weights", ["uniform", "connectivity"])
def test_select_question_maximizes_weighted_cover_count(cover_weights):
    model = build_model(
        generate_gaussian_points(np.random.default_rng(5)), [0, 1] + [-1] * 58, cover_weights=cover_weights
    )
    column_sums = build_dense_matrix(model.graph.neighbors, model.weights, 60).sum(axis=0)
    scores = model.graph.cover_counts * (column_sums if cover_weights == "connectivity" else 1)
    assert scores[model.select_question(np.ones(60, bool))] == pytest.approx(scores.max())


def test_select_neighbors_returns_nonzero_weights_padded_to_two():
    model = build_model(generate_gaussian_points(np.random.default_rng(6)), [0, 1] + [-1] * 58)
    row = model.graph.neighbors[0]
    assert set(model.select_neighbors(0)) == set(row[model.weights[0] > 0])
    model.weights[0] = np.eye(8)[5]
    assert model.select_neighbors(0).tolist() == [row[5], row[0]]
