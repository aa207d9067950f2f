"""Label propagation: R = (1 − λ)(I − λS)⁻¹B, computed by its Neumann series."""

import numpy as np
from scipy import sparse

from nearkin.core.types import UNKNOWN_LABEL, Bools, Floats, Ints
from nearkin.model.folds import assign_folds

PROPAGATION_FACTORS = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)  # the candidates for λ
FOLD_COUNT = 5  # for the cross-validation of λ
_STEPS_BETWEEN_CHECKS = 8  # series terms between convergence tests
_MIN_SCORE_SUM = 1e-280  # below this, underflow destroys the ratios between levels


def encode_one_hot(labels: Ints, level_count: int) -> Floats:
    """Return the indicator matrix B, shape (n, levels), with a row of zeros where the label is unknown."""
    return np.asarray(labels[:, None] == np.arange(level_count), dtype=np.float64)


def propagate_labels(
    similarity: sparse.csr_array, initial_scores: Floats, propagation_factor: float, tolerance: float = 1e-7
) -> Floats:
    """Return the unnormalized R for a non-negative B, both of shape (n, ..., levels).

    This sums the series (1 − λ) Σ (λS)ᵗ B. Normalizing a row magnifies its error, so `tolerance` is relative to each
    row's own sum. A row that is reached for the first time fails that test, so the series never stops before it has
    traversed the whole graph, and a zero row means that no path leads to a labeled patient.
    """
    transition = propagation_factor * similarity
    term = (1 - propagation_factor) * initial_scores.reshape(len(initial_scores), -1)
    total = term.copy()
    while True:
        for _ in range(_STEPS_BETWEEN_CHECKS):
            term = transition @ term
            total += term
        term_sums, score_sums = (
            array.reshape(initial_scores.shape) @ np.ones(initial_scores.shape[-1]) for array in (term, total)
        )
        if (term_sums <= tolerance * (1 - propagation_factor) * np.maximum(score_sums, _MIN_SCORE_SUM)).all():
            return np.asarray(total.reshape(initial_scores.shape))


def normalize_scores(label_scores: Floats, base_rates: Floats) -> tuple[Floats, Bools]:
    """Return `label_scores` with rows scaled to sum to 1, and the mask of nonzero rows. Zero rows get `base_rates`."""
    totals = label_scores.sum(axis=-1, keepdims=True)
    reached_mask = totals > _MIN_SCORE_SUM
    return np.where(reached_mask, label_scores / np.where(reached_mask, totals, 1), base_rates), reached_mask[..., 0]


def compute_base_rates(labels: Ints, level_count: int) -> Floats:
    """Return each level's observed fraction of the known `labels`, shape (levels,)."""
    counts = np.bincount(labels[labels != UNKNOWN_LABEL], minlength=level_count)
    return np.asarray(counts / counts.sum())


def select_propagation_factor(
    similarity: sparse.csr_array, labels: Ints, level_count: int, rng: np.random.Generator, groups: Ints | None = None
) -> float:
    """Return the λ in PROPAGATION_FACTORS with the lowest Brier score in stratified k-fold cross-validation."""
    labeled_rows, folds = assign_folds(labels, groups, FOLD_COUNT, rng)
    one_hot_labels = encode_one_hot(labels, level_count)
    training_labels = np.repeat(one_hot_labels[:, None, :], FOLD_COUNT, axis=1)
    training_labels[labeled_rows, folds] = 0
    rates = compute_base_rates(labels, level_count)

    def compute_brier_score(propagation_factor: float) -> float:
        held_out_scores = propagate_labels(similarity, training_labels, propagation_factor, tolerance=1e-2)[
            labeled_rows, folds
        ]
        return float(((normalize_scores(held_out_scores, rates)[0] - one_hot_labels[labeled_rows]) ** 2).sum())

    return min(PROPAGATION_FACTORS, key=compute_brier_score)
