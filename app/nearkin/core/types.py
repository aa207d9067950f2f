"""Array type aliases and the progress callback type."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

# The stored form of a model: plain arrays by key, which need no pickle.
Arrays = dict[str, NDArray[Any]]

# Called with the name of the current stage of a long computation, and the completed fraction from 0 to 1.
ProgressCallback = Callable[[str, float], None]

UNKNOWN_LABEL = -1  # the label of a patient whose outcome is not known


def ignore_progress(stage: str, completed_fraction: float) -> None:
    """Do nothing. This is the `ProgressCallback` of a caller that shows no progress."""
