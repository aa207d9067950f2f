"""Gradient boosting with oblivious trees, for a cohort with many more labels than the latent model is trained on.

Features are mostly rare codes and categories. Each candidate split is stored as the sparse set of rows on its smaller
side, so the cost of a tree is proportional to the nonzero entries, several times less than in a dense library. An
oblivious tree applies the same split to all nodes at one depth, which regularizes it and makes prediction branch-free.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import sparse
from scipy.special import softmax

from nearkin.core.types import Floats, Ints
from nearkin.model.graph.propagation import encode_one_hot
from nearkin.model.serialization import StorageKey

TREE_DEPTH = 4  # splits in each tree
LEARNING_RATE = 0.1  # shrinkage of each tree's leaf values
MAX_THRESHOLDS = 12  # candidate splits for each feature, at its quantiles
SUBSAMPLE_FRACTION = 0.4  # of the rows, used to select a tree's splits; leaf values use all rows
RIDGE = 8.0  # L2 penalty on leaf values, added to each Hessian sum
SCORE_JITTER = 0.15  # σ of the log-normal noise on split gains, so that nearly optimal splits are also selected
MAX_NONZERO_ENTRIES = 1_500_000  # in the sparse subsample of one tree; lowers the fraction in a large cohort


@dataclass(frozen=True)
class Booster:
    """A sum of oblivious trees."""

    split_features: Annotated[Ints, StorageKey("splits")]  # (trees, TREE_DEPTH): feature indices
    thresholds: Annotated[Floats, StorageKey("thresholds")]  # (trees, TREE_DEPTH)
    leaf_values: Annotated[Floats, StorageKey("leaves")]  # (trees, 2**TREE_DEPTH, levels)

    @classmethod
    def create_empty(cls, level_count: int) -> Booster:
        """Return a booster with no trees, which predicts zeros."""
        return cls(
            np.zeros((0, TREE_DEPTH), dtype=np.int64),
            np.zeros((0, TREE_DEPTH)),
            np.zeros((0, 2**TREE_DEPTH, level_count)),
        )

    def predict_logits(self, features: Floats) -> Floats:
        """Return the logits to add to the offsets used in training, shape (sample_count, levels)."""
        leaf_indices = (features[:, self.split_features] > self.thresholds) @ 2 ** np.arange(TREE_DEPTH)
        return np.asarray(self.leaf_values[np.arange(len(self.leaf_values)), leaf_indices].sum(axis=1))


def fit_booster(
    features: Floats, rows: Ints, labels: Ints, offsets: Floats, tree_count: int, rng: np.random.Generator
) -> Booster:
    """Fit `tree_count` trees to the multinomial log loss by Newton boosting, starting from `offsets`.

    `labels` and `offsets`, shape (len(rows), levels), belong to `features[rows]`.
    """
    split_features, thresholds, inverted_mask, indicators = _build_candidate_splits(features, rows)
    level_count = offsets.shape[1]
    if not len(split_features):
        return Booster.create_empty(level_count)
    row_indicators = indicators.tocsr()
    one_hot_labels, logits = encode_one_hot(labels, level_count), offsets.copy()
    sample_fraction = min(SUBSAMPLE_FRACTION, MAX_NONZERO_ENTRIES / indicators.nnz)
    selected_splits, leaf_values = (
        np.empty((tree_count, TREE_DEPTH), dtype=np.int64),
        np.empty((tree_count, 2**TREE_DEPTH, level_count)),
    )
    for tree in range(tree_count):
        risks = softmax(logits, axis=1)
        gradients, hessians = one_hot_labels - risks, risks * (1 - risks)
        # The levels select splits in rotation. Rows are importance-sampled by |gradient|, with inverse probability
        # weights.
        level = tree % level_count
        probabilities = np.minimum(
            1, sample_fraction * np.abs(gradients[:, level]) / np.abs(gradients[:, level]).mean()
        )
        sample = np.flatnonzero(rng.random(len(rows)) < probabilities)
        # gradient + i·Hessian, so that one sparse product sums both
        sums = (gradients[sample, level] + 1j * hessians[sample, level]) / probabilities[sample]
        leaf_indices, sample_indicators = np.zeros(len(rows), dtype=np.int64), row_indicators[sample]
        for depth in range(TREE_DEPTH):
            nodes = sparse.csr_array(
                (sums, (leaf_indices[sample], np.arange(len(sample)))), shape=(2**depth, len(sample))
            )
            child_sums = (nodes @ sample_indicators).toarray()
            parent_sums = nodes.sum(axis=1)[:, None]
            gains = (
                _compute_split_score(child_sums)
                + _compute_split_score(parent_sums - child_sums)
                - _compute_split_score(parent_sums)
            ).sum(axis=0)
            split_index = selected_splits[tree, depth] = np.argmax(gains * rng.lognormal(0, SCORE_JITTER, len(gains)))
            above_mask = np.full(len(rows), inverted_mask[split_index])
            above_mask[indicators.indices[indicators.indptr[split_index] : indicators.indptr[split_index + 1]]] ^= True
            leaf_indices += above_mask * 2**depth
        for level in range(level_count):
            gradient_sums, hessian_sums = (
                np.bincount(leaf_indices, derivatives[:, level], 2**TREE_DEPTH) for derivatives in (gradients, hessians)
            )
            leaf_values[tree, :, level] = (
                LEARNING_RATE * (level_count - 1) / level_count * gradient_sums / (hessian_sums + RIDGE)
            )
        logits += leaf_values[tree].take(leaf_indices, axis=0)
    return Booster(split_features[selected_splits], thresholds[selected_splits], leaf_values)


def _compute_split_score(sums: np.typing.NDArray[np.complex128]) -> Floats:
    return sums.real**2 / (sums.imag + RIDGE)


def _build_candidate_splits(
    features: Floats, rows: Ints
) -> tuple[Ints, Floats, np.typing.NDArray[np.bool_], sparse.csc_array]:
    """Return each candidate's feature, its threshold, whether its smaller side is the lower one, and the indicators of
    that side, shape (len(rows), candidates).
    """
    candidates, member_rows = [], []
    for feature in range(features.shape[1]):
        values = features[rows, feature]
        quantiles = np.quantile(values[:: 1 + len(rows) // 5000], np.linspace(0, 0.99, MAX_THRESHOLDS), method="lower")
        for threshold in np.unique(quantiles[quantiles < values.max()]):
            above_mask = values > threshold
            is_inverted = above_mask.mean() > 0.5
            candidates.append((feature, threshold, is_inverted))
            member_rows.append(np.flatnonzero(above_mask != is_inverted).astype(np.int32))
    split_features, thresholds, inverted_flags = np.reshape(candidates, (-1, 3)).T
    starts = np.cumsum([0, *map(len, member_rows)])
    entries = np.concatenate([np.empty(0, dtype=np.int32), *member_rows])
    indicators = sparse.csc_array(
        (np.ones(len(entries), dtype=np.int8), entries, starts), shape=(len(rows), len(candidates))
    )
    return split_features.astype(np.int64), thresholds, inverted_flags > 0, indicators
