"""The base class of inferences that give only point predictions."""

from collections.abc import Sequence

from nearkin.core.types import Floats, Ints
from nearkin.model.base.predictions import Samples


class PointInference:
    """Implements the optional calls of `Inference` for a method that has no model of the features."""

    def predict_intervals(self, samples: Samples, risks: Sequence[Floats]) -> None:
        """Return None: the method has no intervals."""

    def detect_outliers(self, samples: Samples) -> None:
        """Return None: the method has no outlier test."""

    def compute_adjustments(self, rows: Ints) -> None:
        """Return None: there is no feature model to adjust."""
