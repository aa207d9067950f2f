"""Rows of S: the non-negative locally linear embedding (LLE) weights that reconstruct a patient from its neighbors."""

import threading
from collections.abc import Sequence

import numpy as np
import osqp
from scipy import sparse

from nearkin.core import cluster
from nearkin.core.types import Floats, Ints

RIDGE = 1e-3  # regularizes the local Gram matrix, as a fraction of its trace
MIN_WEIGHT = 0.01  # smaller weights are set to zero
_OFFSET_BATCH_SIZE = 500_000  # array elements in one batch, which bounds memory
_PIVOT_TOLERANCE = 1e-10  # the violation that principal pivoting ignores

# OSQP replaces the process's SIGINT handler during a solve, and concurrent solves never restore it.
_solver_lock = threading.Lock()


def compute_local_covariances(centers: Floats, neighborhoods: Floats) -> Floats:
    """Return the local Gram matrices L = ZZᵀ/trace(ZZᵀ) + RIDGE·I, shape (n, k, k).

    The rows of Z are the differences between `centers`, shape (n, d), and `neighborhoods`, shape (n, k, d). Dividing by
    the trace does not change the minimizer, and gives the solvers a common scale. For identical patients the trace is
    0, and the ridge term makes the weights uniform.
    """
    offsets = centers[:, None, :] - neighborhoods
    products = offsets @ offsets.transpose(0, 2, 1)
    traces = np.trace(products, axis1=1, axis2=2)
    covariances: Floats = products / np.where(traces > 0, traces, 1)[:, None, None]
    return covariances + RIDGE * np.eye(neighborhoods.shape[1])


def solve_unconstrained_weights(centers: Floats, points: Floats, neighbors: Ints) -> Floats:
    """Return the weights of `centers` over their `neighbors` (rows of `points`), shape (n, k), without ordering
    constraints.

    Each row is non-negative and sums to 1.
    """
    batch_size = max(1, _OFFSET_BATCH_SIZE // (neighbors.shape[1] * max(points.shape[1], neighbors.shape[1])))
    starts = range(0, max(len(centers), 1), batch_size)
    batches = ((centers[start : start + batch_size], neighbors[start : start + batch_size]) for start in starts)
    return _prune_small_weights(
        np.concatenate(list(cluster.map_distributed(_solve_unnormalized_weights, batches, points, use_threads=True)))
    )


def _solve_unnormalized_weights(batch: tuple[Floats, Ints], points: Floats) -> Floats:
    centers, neighbors = batch
    return _solve_nonnegative_qp(compute_local_covariances(centers, points[neighbors]))


def _solve_nonnegative_qp(covariances: Floats) -> Floats:
    """Return the s ≥ 0 that minimizes ½sᵀLs − Σs for each L, shape (n, k). Up to scale, it minimizes sᵀLs with Σs = 1.

    This is block principal pivoting, vectorized over rows, since a solver call for each row would be mostly overhead.
    It solves for the free variables, and exchanges those that violate the optimality conditions.
    """
    neighbor_count = covariances.shape[1]
    weights, rows = np.empty(covariances.shape[:2]), np.arange(len(covariances))
    free_mask, iteration_count = np.ones(weights.shape, dtype=bool), 0
    while len(rows):
        systems = np.where(free_mask[:, :, None] & free_mask[:, None, :], covariances, np.eye(neighbor_count))
        weights[rows] = solutions = np.linalg.solve(systems, free_mask[:, :, None].astype(np.float64))[:, :, 0]
        infeasible_mask = np.where(free_mask, solutions, np.matvec(covariances, solutions) - 1) < -_PIVOT_TOLERANCE
        iteration_count += 1
        if iteration_count > neighbor_count:
            # Block exchanges can cycle. Murty's least-index rule (1974) cannot.
            infeasible_mask &= infeasible_mask.cumsum(axis=1) == 1
        unsolved_mask = infeasible_mask.any(axis=1)
        rows, covariances, free_mask = (
            rows[unsolved_mask],
            covariances[unsolved_mask],
            (free_mask ^ infeasible_mask)[unsolved_mask],
        )
    return weights


def solve_constrained_weights(center: Floats, neighborhood: Floats, pairs: Sequence[tuple[int, int]]) -> Floats:
    """Return one patient's weights, shape (k,), with s[a] ≥ s[b] for each (a, b) in `pairs`. OSQP solves the quadratic
    program.

    `neighborhood` has shape (k, d). Uniform weights satisfy any such constraints, even a cycle, so it is always
    feasible.
    """
    neighbor_count = len(neighborhood)
    identity = np.eye(neighbor_count)
    higher_indices, lower_indices = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    constraints = np.vstack([np.ones(neighbor_count), identity, identity[higher_indices] - identity[lower_indices]])
    lower, upper = np.zeros(len(constraints)), np.full(len(constraints), np.inf)
    lower[0] = upper[0] = 1
    covariance = compute_local_covariances(center[None], neighborhood[None])[0]
    with _solver_lock:
        solver = osqp.OSQP(algebra="builtin")
        solver.setup(
            sparse.csc_matrix(np.triu(covariance)),
            np.zeros(neighbor_count),
            sparse.csc_matrix(constraints),
            lower,
            upper,
            eps_abs=1e-10,
            eps_rel=1e-10,
            max_iter=200_000,
            verbose=False,
        )
        weights = np.array(solver.solve(raise_error=True).x)
    # OSQP satisfies constraints only within its tolerance, and pruning at MIN_WEIGHT could magnify a violation.
    while (weights[higher_indices] < weights[lower_indices]).any():
        np.maximum.at(weights, higher_indices, weights[lower_indices])
    return _prune_small_weights(weights)


def _prune_small_weights(weights: Floats) -> Floats:
    fractions = weights / weights.sum(axis=-1, keepdims=True)
    fractions[fractions < MIN_WEIGHT] = 0
    return np.asarray(fractions / fractions.sum(axis=-1, keepdims=True))
