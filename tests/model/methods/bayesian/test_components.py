"""Optimized components against slow, independent references."""

from itertools import permutations, product
from math import comb

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit

from nearkin.core.errors import InputError
from nearkin.model.base.annotations import Ordering
from nearkin.model.base.labeled_set import FOLD_COUNT, build_labeled_set
from nearkin.model.folds import assign_folds
from nearkin.model.graph import neighbors
from nearkin.model.learners.boosting import fit_booster
from nearkin.model.learners.forest import draw_tree_samples, fit_forest
from nearkin.model.methods.bayesian import sampler
from nearkin.model.methods.bayesian.likelihood import build_partitioner_mixture, compute_partition_evidence
from nearkin.model.methods.bayesian.ordering_batch import LatentSimilarity, build_ordering_batch


def build_batch(*all_tiers):
    orderings = [Ordering(0, 0, (1, 2, 3, 4), tiers) for tiers in all_tiers]
    return build_ordering_batch(orderings, np.arange(5.0)[:, None], np.ones(1))


def test_partitioner_posterior_matches_enumeration():
    beliefs = np.random.default_rng(0).dirichlet(np.ones(3), 5)
    expected = np.zeros((5, 3))
    for levels in product(range(3), repeat=5):
        concordant_mask = np.array(levels[1:]) == levels[0]
        likelihood = sum(
            weight * comb(4, cut) * np.where(concordant_mask == (np.arange(4) < cut), 0.9, 0.1).prod()
            for cut, weight in {0: 0.3, 1: 1, 3: 1, 4: 0.3}.items()
        )
        expected[np.arange(5), levels] += likelihood * beliefs[np.arange(5), levels].prod()
    mixture = build_partitioner_mixture(
        build_batch(((1,), (2, 3), (4,))), np.array([0.1]), np.array([0.3]), np.zeros(1)
    )
    np.testing.assert_allclose(mixture.compute_posterior(beliefs[None])[0], expected / expected[0].sum())


def test_partition_likelihood_ratio_has_mean_one_under_permutation():
    batch = build_batch(*((order[:1], order[1:3], order[3:]) for order in permutations((1, 2, 3, 4))))
    beliefs = np.random.default_rng(0).dirichlet(np.ones(2), 5)[batch.patients]
    assert np.exp(compute_partition_evidence(batch, beliefs, 0.05, 0.3)).mean() == pytest.approx(1)


def test_latent_similarity_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    batch = build_batch(((1,), (2,), (3,), (4,)), ((1,), (2, 3)))
    differences, direction = rng.normal(size=(2, 2, 4, 2, 1))
    output_gradient = batch.center_values(rng.normal(size=(2, 4, 1)))
    forward_values, backward_values = (
        LatentSimilarity.from_differences(differences + step * direction, batch.ranked_mask, 0.1).values
        for step in (1e-6, -1e-6)
    )
    gradient = LatentSimilarity.from_differences(differences, batch.ranked_mask, 0.1).backpropagate_gradient(
        output_gradient
    )
    assert (gradient * direction).sum() == pytest.approx(
        (output_gradient * (forward_values - backward_values)).sum() / 2e-6, rel=1e-5
    )


def test_sample_posterior_matches_quadrature():
    rng = np.random.default_rng(0)
    values = rng.normal(size=60)
    labels = (rng.random(60) < expit(1.5 * values)).astype(int)
    slopes, intercepts = np.meshgrid(np.linspace(-2, 7, 300), np.linspace(-3, 3, 100))
    degrees_of_freedom, scale = sampler.STUDENT_T_DOF, sampler.STUDENT_T_SCALE
    density = expit((slopes[..., None] * values + intercepts[..., None]) * (2 * labels - 1)).prod(axis=2)
    density *= (1 + slopes**2 / (degrees_of_freedom * scale)) ** (-(degrees_of_freedom + 1) / 2)
    density *= np.exp(-((intercepts / sampler.INTERCEPT_PRIOR_STD) ** 2) / 2)
    mean = np.average(slopes, weights=density)

    prior = sampler.Prior(np.ones((1, FOLD_COUNT)), np.zeros(1, dtype=int), np.array([0.5, 0.5]))
    evidence = sampler.OutcomeEvidence(values[:, None], np.eye(2)[labels], np.full(60, FOLD_COUNT))
    draws = -sampler.sample_posterior(prior, evidence, None, rng).draws  # negated: the first level's log odds
    assert draws.mean() == pytest.approx(mean, abs=0.05)
    assert draws.std() == pytest.approx(np.sqrt(np.average((slopes - mean) ** 2, weights=density)), rel=0.25)


def test_forest_finds_threshold_and_excludes_own_fold():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(400, 2))
    labels = (features[:, 0] > 0.5).astype(int)
    labeled_set = build_labeled_set(labels, 2, None, rng)
    tree_samples = draw_tree_samples(len(features), labeled_set, np.ones((FOLD_COUNT, 2)), np.random.default_rng(1))
    forest = fit_forest(features, labeled_set, tree_samples)
    assert (forest.predict_logits(np.array([[0.3, 0], [0.7, 0]])).argmax(axis=1) == [0, 1]).all()
    labeled_set.labels[labeled_set.folds == 3] ^= 1
    mislabeled_forest = fit_forest(features, labeled_set, tree_samples)
    assert np.abs(mislabeled_forest.predict_logits(features, 3) - forest.predict_logits(features, 3)).mean() < 0.05


def test_booster_learns_binary_continuous_interaction():
    rng = np.random.default_rng(0)
    features = np.column_stack([rng.normal(size=6000), rng.random((6000, 20)) < 0.2, rng.random(6000) < 0.9])
    risks = expit(3 * features[:, 1] * (features[:, 0] > 0) - 2 * features[:, -1])
    labels = (rng.random(6000) < risks).astype(int)
    booster = fit_booster(features, np.arange(6000), labels, np.zeros((6000, 2)), 80, rng)
    assert np.abs(expit(np.diff(booster.predict_logits(features))[:, 0]) - risks).mean() < 0.035


def test_grouped_rows_share_fold_and_are_never_neighbors():
    rng = np.random.default_rng(0)
    groups = rng.geometric(0.08, 200)
    points = rng.normal(size=(groups.max() + 1, 3))[groups] + rng.normal(0, 0.01, (200, 3))
    distances = np.where(groups[:, None] == groups, np.inf, cdist(points, points))
    np.testing.assert_array_equal(
        neighbors.find_out_of_group_neighbors(points, 8, groups), distances.argsort(axis=1)[:, :8]
    )
    patients, folds = assign_folds(rng.integers(-1, 2, 200), groups, 5, rng)
    assert len(set(zip(groups[patients], folds, strict=True))) == len(set(groups[patients]))
    with pytest.raises(InputError, match="one person"):
        neighbors.find_out_of_group_neighbors(points, 8, np.zeros(200, dtype=int))


def test_approximate_search_has_98_percent_recall(monkeypatch):
    points = np.random.default_rng(0).normal(size=(5000, 10)) * np.geomspace(5, 0.2, 10)
    exact = neighbors.find_out_of_group_neighbors(points, 8, None)
    monkeypatch.setattr(neighbors, "MAX_EXACT_SEARCH_PATIENTS", 1000)
    assert (neighbors.find_out_of_group_neighbors(points, 8, None)[:, :, None] == exact[:, None]).any(
        axis=2
    ).mean() >= 0.98
