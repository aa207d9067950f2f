"""The basis expansion of the latent score: linear terms, cosines of ranks, random projections and random Fourier
features.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.stats import rankdata

from nearkin.core.types import Bools, Floats, Ints
from nearkin.model.serialization import StorageKey

# The total variance of the cosine, projection ("factor") and interaction terms, relative to 1 for the linear terms.
COSINE_VARIANCE, FACTOR_VARIANCE, INTERACTION_VARIANCE = 0.4, 0.3, 0.25
COSINE_AMPLITUDES = (1.0, 0.7, 0.4)  # of cos(jπ·rank) for j = 1, 2, 3; the decay favors smooth effects
MAX_COSINE_TERMS = 240  # with many continuous features, the higher frequencies are dropped to approach this limit
FACTOR_COUNT, INTERACTION_COUNT = 16, 48  # random projections, and random Fourier features
KNOT_COUNT = 33  # quantiles between which the empirical distribution function is interpolated
ARCSINH_SCALE = 3.0  # standard deviations beyond which a linear term grows only logarithmically
MAX_SAMPLE_ROWS = 4000  # rows from which centers, scales and quantiles are estimated


@dataclass(frozen=True)
class UnivariateBasis:
    """The additive terms of each feature: a linear one and, if it has more than two values, cosines of its rank."""

    centers: Annotated[Floats, StorageKey("centres")]  # (d,)
    scales: Annotated[Floats, StorageKey("scales")]  # (d,); infinite for a constant feature
    continuous_mask: Annotated[Bools, StorageKey("measured")]  # (d,)
    knots: Annotated[Floats, StorageKey("knots")]  # (continuous features, KNOT_COUNT)
    ranks: Annotated[Floats, StorageKey("ranks")]  # the knots' mid-ranks, from 0 to 1

    @classmethod
    def from_sample(cls, sample: Floats) -> UnivariateBasis:
        """Estimate the centers, scales and quantiles from `sample`, shape (sample_count, d)."""
        minima, maxima, stds = sample.min(axis=0), sample.max(axis=0), sample.std(axis=0)
        continuous_mask = ((sample > minima) & (sample < maxima)).any(axis=0)
        # A binary feature's scale is the geometric mean of its standard deviation and half its range. Full
        # standardization would give a rare code a very large prior effect.
        scales = np.where(continuous_mask, stds, np.sqrt(stds * (maxima - minima) / 2))
        values = np.sort(sample[:, continuous_mask], axis=0)
        knot_indices = np.linspace(0, len(sample) - 1, KNOT_COUNT).round().astype(np.int64)
        ranks = (rankdata(values, axis=0) - 0.5) / len(sample)
        return cls(
            sample.mean(axis=0),
            np.where(maxima > minima, scales, np.inf),
            continuous_mask,
            values[knot_indices].T,
            ranks[knot_indices].T,
        )

    def compute_linear_terms(self, features: Floats) -> Floats:
        """Return the standardized `features` with arcsinh-compressed tails, shape (sample_count, d)."""
        return np.asarray(ARCSINH_SCALE * np.arcsinh((features - self.centers) / (ARCSINH_SCALE * self.scales)))

    def compute_cosine_terms(self, features: Floats, order_count: int) -> Floats:
        """Return the cosine terms, shape (sample_count, order_count · continuous features), lowest frequency first."""
        ranks = np.empty((len(self.knots), len(features)))
        for row, values in enumerate(features.T[self.continuous_mask]):
            ranks[row] = np.interp(values, self.knots[row], self.ranks[row])
        cosine = np.cos(np.pi * ranks.T)
        cosines = (cosine, 2 * cosine * cosine - 1, (4 * cosine * cosine - 3) * cosine)
        return np.hstack([COSINE_AMPLITUDES[order] * cosines[order] for order in range(order_count)])

    def get_term_feature_indices(self, order_count: int) -> Ints:
        """Return the feature index of each linear term, followed by that of each cosine term."""
        feature_indices = np.arange(len(self.centers))
        return np.concatenate([feature_indices, np.tile(feature_indices[self.continuous_mask], order_count)])


@dataclass(frozen=True)
class FeatureBasis:
    """All terms of the latent score.

    They are centered, and scaled so that each kind has its specified total variance.
    """

    columns: Annotated[Ints, StorageKey("columns")]  # indices of the features used
    univariate_basis: Annotated[UnivariateBasis, StorageKey("curves")]
    directions: Annotated[Floats, StorageKey("directions")]  # (columns, FACTOR_COUNT + INTERACTION_COUNT)
    phases: Annotated[Floats, StorageKey("phases")]  # (INTERACTION_COUNT,)
    centers: Annotated[Floats, StorageKey("centres")]  # (terms,)
    scales: Annotated[Floats, StorageKey("scales")]  # (terms,)
    variances: Annotated[Floats, StorageKey("variances")]  # (terms,), after scaling

    @classmethod
    def from_features(cls, features: Floats, columns: Ints, rng: np.random.Generator) -> FeatureBasis:
        """Draw the random terms of `features[:, columns]`, and estimate each term's center and scale from
        a subsample.
        """
        sample = features[np.ix_(rng.permutation(len(features))[:MAX_SAMPLE_ROWS], columns)]
        univariate_basis = UnivariateBasis.from_sample(sample)
        linear_terms = univariate_basis.compute_linear_terms(sample)
        # Directions are drawn with the features' covariance, since correlated features tend to have related effects.
        directions = linear_terms.T @ rng.standard_normal((len(sample), FACTOR_COUNT + INTERACTION_COUNT))
        directions /= np.sqrt((linear_terms @ directions).var(axis=0).mean()) or 1
        phases = rng.uniform(0, 2 * np.pi, INTERACTION_COUNT)
        term_groups = _compute_raw_terms(sample, univariate_basis, directions, phases)
        group_variances = (
            1,
            COSINE_VARIANCE * univariate_basis.continuous_mask.mean(),
            FACTOR_VARIANCE,
            INTERACTION_VARIANCE,
        )
        scales = np.concatenate(
            [
                np.full(term_group.shape[1], np.sqrt(group_variance / max(term_group.var(axis=0).sum(), 1e-6)))
                for term_group, group_variance in zip(term_groups, group_variances, strict=True)
            ]
        )
        terms = np.hstack(term_groups)
        return cls(
            columns, univariate_basis, directions, phases, terms.mean(axis=0), scales, terms.var(axis=0) * scales**2
        )

    def compute_terms(self, features: Floats) -> Floats:
        """Return the design matrix, shape (sample_count, terms), of `features`, shape (sample_count, d)."""
        terms = np.hstack(
            _compute_raw_terms(features[:, self.columns], self.univariate_basis, self.directions, self.phases)
        )
        terms -= self.centers
        terms *= self.scales
        return terms

    @cached_property
    def term_feature_indices(self) -> Ints:
        """Each term's index into `columns`.

        All projections have the index len(columns), and all interactions the next.
        """
        mixed_term_indices = len(self.columns) + np.repeat([0, 1], [FACTOR_COUNT, INTERACTION_COUNT])
        return np.concatenate(
            [
                self.univariate_basis.get_term_feature_indices(_count_cosine_orders(self.univariate_basis)),
                mixed_term_indices,
            ]
        )


def _count_cosine_orders(univariate_basis: UnivariateBasis) -> int:
    return int(np.clip(MAX_COSINE_TERMS // max(len(univariate_basis.knots), 1), 1, len(COSINE_AMPLITUDES)))


def _compute_raw_terms(
    features: Floats, univariate_basis: UnivariateBasis, directions: Floats, phases: Floats
) -> list[Floats]:
    linear_terms = univariate_basis.compute_linear_terms(features)
    projections = linear_terms @ directions
    return [
        linear_terms,
        univariate_basis.compute_cosine_terms(features, _count_cosine_orders(univariate_basis)),
        projections[:, :FACTOR_COUNT],
        np.cos(projections[:, FACTOR_COUNT:] + phases),
    ]
