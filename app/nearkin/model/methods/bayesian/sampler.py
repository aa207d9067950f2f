"""Posterior sampling of the latent score's coefficients, by preconditioned underdamped Langevin dynamics (unadjusted).

The likelihood is multinomial logistic for outcomes and Gaussian for the normal scores of orderings. An ordering gives
information on the distance between two latent scores but not on its sign, so the posterior is multimodal, and its mean
predicts better than its mode.

Each fold has two chains, which exclude that fold's outcomes and answers, so every observation has an out-of-fold
prediction. The two get antithetic noise, which cancels most of the Monte Carlo error in their mean.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky, helmert, solve_triangular

from nearkin.core.types import Floats, Ints
from nearkin.model.base.labeled_set import FOLD_COUNT
from nearkin.model.methods.bayesian.ordering_batch import LatentSimilarity, OrderingBatch
from nearkin.model.serialization import StorageKey

CHAIN_COUNT = 2 * FOLD_COUNT
STEP_SIZE = 0.9  # in preconditioned units, in which the posterior has a standard deviation of about 1
FRICTION = 0.1  # decay of the velocity in each step
WARMUP_FRACTION = 0.4  # of the steps: burn-in, in which the orderings' weight is annealed from 0 to 1
STEPS_BETWEEN_DRAWS = 5  # thinning interval, and the interval of reflection moves
STEPS_WITHOUT_ORDERINGS, STEPS_WITH_ORDERINGS = 100, 300  # chain lengths
# With orderings the dynamics are chaotic. Periodic rounding to a grid, in preconditioned units, removes floating-point
# differences between processors before they grow.
QUANTIZATION_STEP, STEPS_BETWEEN_QUANTIZATIONS = 1 / 16, 20
# Degrees of freedom and squared scale of the multivariate Student t prior on each feature's group of coefficients.
STUDENT_T_DOF, STUDENT_T_SCALE = 4, 0.5
INTERCEPT_PRIOR_STD = 1.5  # of the normal prior on the intercepts, around the observed log odds
DISTANCE_SMOOTHING = 0.25  # latent differences below this fraction of their root mean square are indistinguishable


@dataclass(frozen=True)
class Prior:
    """The grouped Student t prior on the coefficients."""

    variances: Annotated[Floats, StorageKey("variances")]  # (terms, folds)
    term_feature_indices: Annotated[Ints, StorageKey("owners")]  # (terms,): the terms of one feature share a scale
    rates: Annotated[Floats, StorageKey("rates")]  # (levels,): their logs are the offsets


@dataclass(frozen=True)
class OutcomeEvidence:
    """The outcome data of the likelihood."""

    terms: Floats  # (m, terms)
    likelihoods: Floats  # (m, levels): one-hot for a known outcome, and a soft label for one inferred from answers
    folds: Ints  # (m,); a row with the value FOLD_COUNT is in every training set


@dataclass(frozen=True)
class OrderingEvidence:
    """The ordering data of the likelihood: normal score = slope × latent similarity + Gaussian noise."""

    batch: OrderingBatch
    term_differences: Floats  # (q, k, terms): each neighbor's terms less the query patient's
    scores: Floats  # (q, k): normal scores, less the part that feature similarity explains
    slopes: Floats  # (q,)
    precisions: Floats  # (q,): of the noise
    folds: Ints  # (q,)


@dataclass(frozen=True)
class Posterior:
    """Draws of the coefficients, in the coordinates of `build_contrasts`."""

    draws: Floats  # (terms, levels − 1, folds, draws)
    distance_epsilon: float  # see `LatentSimilarity`

    @property
    def coefficients(self) -> Floats:
        """Each fold's posterior mean on the logit scale, shape (folds, terms, levels)."""
        return np.asarray(self.draws.mean(axis=3).transpose(2, 0, 1) @ build_contrasts(self.draws.shape[1] + 1).T)


def build_contrasts(level_count: int) -> Floats:
    """Return scaled Helmert contrasts, shape (levels, levels − 1), which map latent scores to logits.

    With two levels, the latent score is the first level's log odds.
    """
    return np.asarray(helmert(level_count).T / np.sqrt(2))


def compute_expected_similarity(
    term_differences: Floats, batch: OrderingBatch, draws: Floats, distance_epsilon: float
) -> Floats:
    """Return the latent similarity, shape (q, k), averaged over `draws`, shape (terms, levels − 1, draws)."""
    return np.asarray(
        LatentSimilarity.from_differences(
            np.tensordot(term_differences, draws, 1), batch.ranked_mask, distance_epsilon
        ).values.mean(axis=2)
    )


class _LogPosterior:
    """The log posterior, for coefficients of shape (terms + 1, levels − 1, CHAIN_COUNT).

    The last row is the intercept.
    """

    def __init__(self, prior: Prior, outcomes: OutcomeEvidence, orderings: OrderingEvidence | None) -> None:
        chain_folds = np.arange(CHAIN_COUNT) % FOLD_COUNT
        self.contrasts = build_contrasts(len(prior.rates))
        self.offsets = np.log(prior.rates)[:, None, None]
        self.precisions = np.vstack(
            [1 / prior.variances[:, chain_folds], np.full(CHAIN_COUNT, INTERCEPT_PRIOR_STD**-2)]
        )
        self.term_feature_indices = prior.term_feature_indices
        self.group_indicators = sparse.csr_array(
            (
                np.ones(len(self.term_feature_indices)),
                (self.term_feature_indices, np.arange(len(self.term_feature_indices))),
            )
        )
        self.degrees_of_freedom = (
            STUDENT_T_DOF + np.bincount(self.term_feature_indices)[:, None] * self.contrasts.shape[1]
        )
        self.design_matrix = np.column_stack([outcomes.terms, np.ones(len(outcomes.terms))])
        self.likelihoods = outcomes.likelihoods.T[:, None].copy()
        self.training_mask = (outcomes.folds != chain_folds[:, None]).astype(np.float64)
        # The preconditioner approximates the Hessian, so that one step size suits every direction.
        outcome_variance = max((1 - prior.rates @ prior.rates) / 2, 0.1)
        self.curvature = (
            np.diag(2 * self.precisions.max(axis=1)) + outcome_variance * self.design_matrix.T @ self.design_matrix
        )
        self.orderings, self.distance_epsilon = orderings, 1.0
        if orderings is not None:
            self.term_differences = orderings.term_differences.reshape(-1, orderings.term_differences.shape[2])
            mean_squared_distance = (
                self.term_differences**2 @ prior.variances.mean(axis=1)
            ).sum() / orderings.batch.ranked_counts.sum()
            mean_squared_distance = max(mean_squared_distance * self.contrasts.shape[1], 1e-6)
            self.distance_epsilon = DISTANCE_SMOOTHING**2 * mean_squared_distance
            self.gradient_weights = (orderings.slopes * orderings.precisions)[:, None] * (
                orderings.folds[:, None] != chain_folds
            )
            information = np.repeat(orderings.slopes**2 * orderings.precisions, orderings.term_differences.shape[1])
            self.curvature[:-1, :-1] += (
                (self.term_differences.T * information) @ self.term_differences / (0.4 * mean_squared_distance)
            )

    def compute_gradient(self, coefficients: Floats, ordering_weight: float) -> Floats:
        """Return the gradient at `coefficients`, with the orderings' log likelihood multiplied by `ordering_weight`."""
        gradient = -coefficients * self.precisions[:, None]
        squared_norms = self.group_indicators @ -(gradient[:-1] * coefficients[:-1]).sum(axis=1)
        gradient[:-1] *= (self.degrees_of_freedom / (STUDENT_T_DOF * STUDENT_T_SCALE + squared_norms))[
            self.term_feature_indices, None
        ]

        risks = self._compute_risks(coefficients)
        beliefs = risks * self.likelihoods
        beliefs /= beliefs.sum(axis=0)
        beliefs -= risks
        label_residuals = _multiply_first_axis(self.contrasts.T, beliefs) * self.training_mask
        gradient += (label_residuals.reshape(-1, len(self.design_matrix)) @ self.design_matrix).T.reshape(
            gradient.shape
        )

        if (orderings := self.orderings) is not None:
            differences = _multiply_first_axis(self.term_differences, coefficients[:-1]).reshape(
                *orderings.scores.shape, -1, CHAIN_COUNT
            )
            similarity = LatentSimilarity.from_differences(
                differences, orderings.batch.ranked_mask, self.distance_epsilon
            )
            residuals = orderings.scores[:, :, None] - orderings.slopes[:, None, None] * similarity.values
            difference_gradient = similarity.backpropagate_gradient(
                residuals * (ordering_weight * self.gradient_weights[:, None])
            )
            gradient[:-1] += _multiply_first_axis(
                self.term_differences.T, difference_gradient.reshape(len(self.term_differences), -1, CHAIN_COUNT)
            )
        return np.asarray(gradient)

    def compute_log_likelihood(self, coefficients: Floats) -> Floats:
        """Return each chain's log likelihood of its training outcomes, shape (CHAIN_COUNT,)."""
        return np.asarray(
            np.vecdot(np.log((self._compute_risks(coefficients) * self.likelihoods).sum(axis=0)), self.training_mask)
        )

    def _compute_risks(self, coefficients: Floats) -> Floats:
        """Return the risks with shape (levels, CHAIN_COUNT, m), since NumPy is fastest with the long axis last."""
        latent_scores = coefficients.reshape(len(coefficients), -1).T @ self.design_matrix.T
        odds = _multiply_first_axis(self.contrasts, latent_scores.reshape(-1, CHAIN_COUNT, len(self.design_matrix)))
        odds += self.offsets
        np.exp(odds.clip(-100, 100, out=odds), out=odds)
        odds /= odds.sum(axis=0)
        return odds


def sample_posterior(
    prior: Prior, outcomes: OutcomeEvidence, orderings: OrderingEvidence | None, rng: np.random.Generator
) -> Posterior:
    """Run CHAIN_COUNT chains, and return their thinned draws after burn-in."""
    log_posterior = _LogPosterior(prior, outcomes, orderings)
    cholesky_factor = cholesky(log_posterior.curvature)
    inverse_factor = solve_triangular(cholesky_factor, np.eye(len(cholesky_factor)))
    covariance = inverse_factor @ inverse_factor.T
    step_count = STEPS_WITHOUT_ORDERINGS if orderings is None else STEPS_WITH_ORDERINGS

    def draw_noise() -> Floats:
        fold_noise = _multiply_first_axis(
            inverse_factor, rng.standard_normal((len(cholesky_factor), len(prior.rates) - 1, FOLD_COUNT))
        )
        return np.concatenate([fold_noise, -fold_noise], axis=2)

    def quantize_values(values: Floats) -> Floats:
        return _multiply_first_axis(
            inverse_factor,
            np.round(_multiply_first_axis(cholesky_factor, values) / QUANTIZATION_STEP) * QUANTIZATION_STEP,
        )

    position, velocity = draw_noise(), draw_noise()
    draws = []
    for step in range(1, step_count + 1):
        velocity += STEP_SIZE * _multiply_first_axis(
            covariance, log_posterior.compute_gradient(position, min(1, step / (WARMUP_FRACTION * step_count)))
        )
        new_velocity = (1 - FRICTION) * velocity + np.sqrt(1 - (1 - FRICTION) ** 2) * draw_noise()
        position, velocity = position + STEP_SIZE / 2 * (velocity + new_velocity), new_velocity
        if orderings is not None and step % STEPS_BETWEEN_DRAWS == 0:
            position, velocity = _apply_reflection_move(log_posterior, position, velocity, rng)
        if orderings is not None and step % STEPS_BETWEEN_QUANTIZATIONS == 0:
            position, velocity = quantize_values(position), quantize_values(velocity)
        if step > WARMUP_FRACTION * step_count and step % STEPS_BETWEEN_DRAWS == 0:
            draws.append(position[:-1])
    draws_by_fold = np.concatenate(draws, axis=2).reshape(*draws[0].shape[:2], -1, FOLD_COUNT).swapaxes(2, 3)
    return Posterior(draws_by_fold, log_posterior.distance_epsilon)


def _apply_reflection_move(
    log_posterior: _LogPosterior, position: Floats, velocity: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the position and velocity after a Metropolis step that proposes a random Householder reflection of the
    latent space.

    The prior and the orderings are invariant under it, so the acceptance ratio depends only on the outcomes.
    """
    normals = rng.standard_normal(position.shape[1:])
    normals /= np.linalg.norm(normals, axis=0)

    def reflect_values(values: Floats) -> Floats:
        return np.concatenate(
            [values[:-1] - 2 * normals * (values[:-1] * normals).sum(axis=1, keepdims=True), values[-1:]]
        )

    proposal = reflect_values(position)
    accepted_mask = -rng.standard_exponential(CHAIN_COUNT) < log_posterior.compute_log_likelihood(
        proposal
    ) - log_posterior.compute_log_likelihood(position)
    return np.where(accepted_mask, proposal, position), np.where(accepted_mask, reflect_values(velocity), velocity)


def _multiply_first_axis(matrix: Floats, values: Floats) -> Floats:
    """Return the product of `matrix` with the first axis of `values`, in one BLAS call."""
    return np.asarray(matrix @ values.reshape(len(values), -1)).reshape(len(matrix), *values.shape[1:])
