"""Distance-based outlier detection, which flags patients whose risks are extrapolated."""

import numpy as np

from nearkin.core.types import Floats, Ints

NEIGHBOR_COUNT = 3  # more than 1, so that two outliers do not mask each other
MAX_SAMPLE_SIZE = 5000  # rows from which the threshold is estimated


def compute_knn_distance(points: Floats, cohort_points: Floats, neighbors: Ints) -> Floats:
    """Return each point's mean Euclidean distance to its first NEIGHBOR_COUNT `neighbors` in `cohort_points`, shape
    (sample_count,).
    """
    offsets = (np.subtract(points, cohort_points.take(column, axis=0)) for column in neighbors.T[:NEIGHBOR_COUNT])
    return np.asarray(np.mean([np.sqrt(np.vecdot(offset, offset)) for offset in offsets], axis=0))


def compute_outlier_threshold(cohort_points: Floats, neighbors: Ints) -> float:
    """Return Tukey's outer fence (Q3 + 3 IQR) of the cohort's k-NN distances.

    Duplicate rows can make the fence zero, so the result is at least half the root mean square distance from the
    cohort's mean.
    """
    sample = slice(None, None, 1 + len(cohort_points) // MAX_SAMPLE_SIZE)
    lower, upper = np.quantile(
        compute_knn_distance(cohort_points[sample], cohort_points, neighbors[sample]), [0.25, 0.75]
    )
    return float(max(upper + 3 * (upper - lower), np.sqrt(cohort_points[sample].var(axis=0).sum()) / 2))
