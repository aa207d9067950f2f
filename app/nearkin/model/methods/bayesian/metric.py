"""The supervised distance of the neighbor graph: features weighted by relevance, plus linear predictors of risk."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from sklearn.linear_model import Ridge

from nearkin.core.types import Floats
from nearkin.model.methods.bayesian.basis import MAX_SAMPLE_ROWS
from nearkin.model.methods.bayesian.ensemble import BaseEnsemble, EnsembleParameters
from nearkin.model.serialization import StorageKey

RISK_WEIGHT = 0.75  # standard deviation of the risk coordinates, relative to that of all weighted features
HALF_WEIGHT_LABELED_COUNT = 60  # labels at which RISK_WEIGHT is halved, since few labels give a noisy direction
RELEVANCE_EXPONENT = 0.5  # a feature's weight is its relative relevance to this power


@dataclass(frozen=True)
class DistanceMetric:
    """A linear map of the features, after which distance is Euclidean."""

    weights: Annotated[Floats, StorageKey("weights")]  # (d,)
    directions: Annotated[Floats, StorageKey("directions")]  # (d, levels of all targets)

    @classmethod
    def from_baselines(
        cls, features: Floats, baselines: Sequence[tuple[BaseEnsemble, EnsembleParameters]], rng: np.random.Generator
    ) -> DistanceMetric:
        """Fit the metric to each target's model without answers.

        A direction is a ridge regression of its logits on the features.
        """
        relevances = [ensemble.relevance for ensemble, _ in baselines]
        rows = rng.permutation(len(features))[:MAX_SAMPLE_ROWS]
        sample = features[rows] - features[rows].mean(axis=0)
        weights = np.max([relevance / relevance.max() for relevance in relevances], axis=0) ** RELEVANCE_EXPONENT
        radius = np.sqrt(sample.var(axis=0) @ weights**2 / len(baselines))
        directions = []
        for ensemble, baseline in baselines:
            labeled_count = len(ensemble.labeled_set.patients)
            risk_weight = RISK_WEIGHT * labeled_count / (labeled_count + HALF_WEIGHT_LABELED_COUNT)
            centered_logits = baseline.logits[rows] - baseline.logits[rows].mean(axis=1, keepdims=True)
            direction = Ridge().fit(sample, centered_logits).coef_.T
            projection_std = np.sqrt((sample @ direction).var(axis=0).sum())
            directions.append(direction * risk_weight * radius / max(projection_std, 1e-9))
        return cls(weights, np.hstack(directions))

    def embed_features(self, features: Floats) -> Floats:
        """Return the weighted `features` followed by their projections, shape (sample_count, d + levels of all
        targets).
        """
        points = np.empty((len(features), len(self.weights) + self.directions.shape[1]))
        np.multiply(features, self.weights, out=points[:, : len(self.weights)])
        points[:, len(self.weights) :] = features @ self.directions
        return points
