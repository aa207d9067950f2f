"""Orderings as padded arrays of normal scores, and the latent similarity that predicts those scores."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache, cached_property

import numpy as np
from scipy.special import ndtri

from nearkin.core.types import Bools, Floats, Ints
from nearkin.model.base.annotations import Ordering


@dataclass(frozen=True)
class OrderingBatch:
    """q answers, each with up to k ranked neighbors, most similar first.

    Short rows are padded with the query patient.
    """

    annotator_ids: Ints  # (q,)
    patients: Ints  # (q, 1 + k): the query patient, then the neighbors
    ranked_mask: Bools  # (q, k); False in the padding
    tiers: Ints  # (q, k); padding has the value k
    scores: Floats  # (q, k): standardized normal scores of the ranks; zero if all are tied
    resolution: Floats  # (q,): the tie correction, the scores' variance relative to that of an untied ranking
    # (q, k, 2): standardized negative Euclidean distance, on the encoded features and on unit-variance features
    feature_similarity: Floats

    def __len__(self) -> int:
        return len(self.annotator_ids)

    def __getitem__(self, rows: Ints | Bools) -> OrderingBatch:
        return OrderingBatch(*(getattr(self, field.name)[rows] for field in fields(self)))

    @cached_property
    def ranked_counts(self) -> Ints:
        """The number of ranked neighbors in each answer, shape (q,)."""
        return np.asarray(self.ranked_mask.sum(axis=1))

    def center_values(self, values: Floats) -> Floats:
        """Return `values`, shape (q, k, ...), less their mean over each answer's ranked neighbors, and zero in the
        padding.
        """
        return _center_values(values, self.ranked_mask)

    def compute_per_feature_similarity(self, features: Floats) -> Floats:
        """Return the standardized negative absolute difference in each of `features`, shape (n, d), as shape (q,
        k, d).
        """
        differences = np.abs(features[self.patients[:, 1:]] - features[self.patients[:, :1]])
        return _standardize_values(-differences, self.ranked_mask, 1e-12)[0]


def build_ordering_batch(orderings: Sequence[Ordering], features: Floats, feature_stds: Floats) -> OrderingBatch:
    """Return the batch of the `orderings` that rank at least 2 patients.

    `features` has shape (n, d), and `feature_stds` (d,).
    """
    orderings = [ordering for ordering in orderings if sum(map(len, ordering.tiers)) >= 2]
    width = max((sum(map(len, ordering.tiers)) for ordering in orderings), default=2)
    patients = np.empty((len(orderings), 1 + width), dtype=np.int64)
    tiers = np.full((len(orderings), width), width)
    scores, resolution = np.zeros(tiers.shape), np.zeros(len(orderings))
    distances = np.empty((*tiers.shape, 2))
    feature_weights = np.column_stack([np.ones(len(feature_stds)), np.where(feature_stds > 0, feature_stds, 1) ** -2])
    for row, ordering in enumerate(orderings):
        ranked_patients = [patient for tier in ordering.tiers for patient in tier]
        patients[row] = [ordering.patient, *ranked_patients] + [ordering.patient] * (width - len(ranked_patients))
        tier_sizes = tuple(len(tier) for tier in ordering.tiers if tier)
        tiers[row, : len(ranked_patients)], scores[row, : len(ranked_patients)], resolution[row] = (
            _compute_normal_scores(tier_sizes)
        )
        distances[row] = (features[patients[row, 1:]] - features[ordering.patient]) ** 2 @ feature_weights
    ranked_mask = tiers < width
    annotator_ids = np.array([ordering.annotator_id for ordering in orderings], dtype=np.int64)
    return OrderingBatch(
        annotator_ids,
        patients,
        ranked_mask,
        tiers,
        scores,
        resolution,
        _standardize_values(-np.sqrt(distances), ranked_mask, 1e-12)[0],
    )


def compute_fingerprint(ordering: Ordering) -> int:
    """Return a 63-bit checksum of `ordering`. Stored fits identify their answers by it, so it must never change."""
    numbers = [ordering.annotator_id, ordering.patient, *ordering.displayed_patients]
    numbers += [number for tier in ordering.tiers for number in (-1, *tier)]
    data = np.array(numbers, dtype="<i8").tobytes()
    return zlib.crc32(data) << 31 ^ zlib.adler32(data)


@dataclass(frozen=True)
class LatentSimilarity:
    """The negative distance between each neighbor's latent score and the query patient's, standardized within the
    question.

    It is standardized because a ranking has no scale. `distance_epsilon` is added to squared distances, which makes
    much smaller ones indistinguishable and the distance differentiable.
    """

    values: Floats  # (q, k, draws)
    _differences: Floats
    _distances: Floats
    _stds: Floats
    _ranked_mask: Bools

    @classmethod
    def from_differences(cls, differences: Floats, ranked_mask: Bools, distance_epsilon: float) -> LatentSimilarity:
        """Compute the similarity from `differences` in latent score, shape (q, k, levels − 1, draws)."""
        distances = np.sqrt(np.einsum("qkcs,qkcs->qks", differences, differences) + distance_epsilon)
        values, stds = _standardize_values(-distances, ranked_mask, distance_epsilon / 2)
        return cls(values, differences, distances, stds, ranked_mask)

    def backpropagate_gradient(self, gradient: Floats) -> Floats:
        """Return the gradient with respect to the differences, given a centered `gradient` with respect to `values`."""
        projection = np.einsum("qks,qks->qs", gradient, self.values) / self._ranked_mask.sum(axis=1)[:, None]
        slopes = (self.values * projection[:, None] - gradient) / (self._stds * self._distances)
        return np.asarray(self._differences * slopes[:, :, None])


@cache
def _compute_normal_scores(tier_sizes: tuple[int, ...]) -> tuple[Ints, Floats, float]:
    tiers = np.repeat(np.arange(len(tier_sizes)), tier_sizes)
    if len(tier_sizes) == 1:
        return tiers, np.zeros(len(tiers)), 0.0
    untied_scores = -ndtri((np.arange(len(tiers)) + 0.625) / (len(tiers) + 0.25))  # Blom's normal scores
    tied_scores = (np.bincount(tiers, untied_scores) / tier_sizes)[tiers]
    return tiers, tied_scores / tied_scores.std(), float(tied_scores.var() / untied_scores.var())


def _center_values(values: Floats, ranked_mask: Bools) -> Floats:
    means = np.einsum("qk,qk...->q...", ranked_mask / ranked_mask.sum(axis=1, keepdims=True), values)
    return np.asarray((values - means[:, None]) * ranked_mask.reshape(ranked_mask.shape + (1,) * (values.ndim - 2)))


def _standardize_values(values: Floats, ranked_mask: Bools, min_variance: float) -> tuple[Floats, Floats]:
    centered_values = _center_values(values, ranked_mask)
    variances = np.einsum("qks,qks->qs", centered_values, centered_values) / ranked_mask.sum(axis=1)[:, None]
    stds = np.sqrt(variances + min_variance)[:, None]
    return centered_values / stds, stds
