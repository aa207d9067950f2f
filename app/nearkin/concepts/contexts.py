"""Unsupervised distributional similarity of codes, which suggests codes that may be interchangeable."""

import numpy as np
from scipy import sparse

from nearkin.concepts.arrays import IncidenceMatrix, Ints
from nearkin.core.types import Floats

MAX_PATIENTS = 30_000  # co-occurrences are counted in the first this many patients
MAX_CONTEXT_CODES = 500  # length of a profile: the most frequent codes serve as contexts
MAX_SIMILAR_CODES = 15  # nearest neighbors returned per code
MIN_CORRELATION = 0.2  # lower bound on the correlation of similar codes' profiles
MIN_Z_SCORE = 3.5  # that correlation must also be this many standard errors above zero


class CodeSimilarity:
    """Correlation between code profiles: Pearson residuals of co-occurrence counts with the most frequent codes.

    Raw counts would correlate near 1 for any two codes, since every code co-occurs mostly with frequent ones.
    """

    def __init__(self, incidence: IncidenceMatrix, kind_indices: Ints) -> None:
        offsets = incidence.offsets[: MAX_PATIENTS + 1]
        items = incidence.items[: offsets[-1]]
        matrix = sparse.csr_array(
            (np.ones(len(items), np.float32), items, offsets), (len(offsets) - 1, incidence.item_count)
        )
        context_codes = np.argsort(-np.bincount(items, minlength=incidence.item_count), kind="stable")[
            :MAX_CONTEXT_CODES
        ]
        cooccurrences = (matrix.T @ matrix[:, context_codes]).toarray()
        cooccurrences[context_codes, np.arange(len(context_codes))] = 0
        expected = np.outer(cooccurrences.sum(axis=1), cooccurrences.sum(axis=0)) / max(cooccurrences.sum(), 1)
        residuals = (cooccurrences - expected) / np.sqrt(expected + 1)
        residuals[context_codes, np.arange(len(context_codes))] = 0
        residuals -= residuals.mean(axis=1, keepdims=True)
        self._profiles: Floats = residuals / np.maximum(np.linalg.norm(residuals, axis=1, keepdims=True), 1e-9)
        self._min_correlation = max(MIN_CORRELATION, MIN_Z_SCORE / np.sqrt(len(context_codes)))
        self._kind_indices = kind_indices
        self._similar_codes: dict[int, frozenset[int]] = {}

    def find_similar_codes(self, code: int) -> frozenset[int]:
        """Return the indices of up to `MAX_SIMILAR_CODES` codes of the same kind whose profiles correlate
        with `code`.
        """
        if code not in self._similar_codes:
            correlation = self._profiles @ self._profiles[code]
            correlation[code] = 0
            candidates = np.flatnonzero(
                (correlation >= self._min_correlation) & (self._kind_indices == self._kind_indices[code])
            )
            self._similar_codes[code] = frozenset(
                candidates[np.argsort(-correlation[candidates])[:MAX_SIMILAR_CODES]].tolist()
            )
        return self._similar_codes[code]
