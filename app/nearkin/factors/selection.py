"""Greedy forward selection, shared by all criteria."""

from dataclasses import dataclass

import numpy as np

from nearkin.core.types import Floats
from nearkin.factors.criteria import Criterion
from nearkin.factors.information import InformationEstimator

_TIE_TOLERANCE = 1e-12  # closer scores differ only by floating-point summation order


@dataclass(frozen=True)
class FeatureSelection:
    """The column indices and scores that a forward selection produced."""

    columns: list[int]  # in order of selection
    scores: list[float]  # each column's score at the step that selected it


def select_features(
    information: InformationEstimator, criterion: Criterion, max_count: int, relevance: Floats | None = None
) -> FeatureSelection:
    """Select up to `max_count` columns by greedy forward selection. The lowest index wins a tie.

    The first column is scored by `relevance`, which defaults to I(x; y).
    """
    relevance = information.relevance if relevance is None else relevance
    selection = FeatureSelection([], [])
    scores, terms = relevance, None
    available_mask = np.ones(information.column_count, dtype=np.bool_)
    for selected_count in range(min(max_count, information.column_count)):
        if selected_count and criterion.compute_term:
            term = criterion.compute_term(information, selection.columns[-1])
            terms = term if terms is None else criterion.combine_terms(terms, term)
            scores = criterion.compute_score(relevance, terms, selected_count)
        candidates = np.where(available_mask, scores, -np.inf)
        best_score = candidates.max()
        column = int(np.argmax(candidates >= best_score - _TIE_TOLERANCE * max(1, abs(best_score))))
        available_mask[column] = False
        selection.columns.append(column)
        selection.scores.append(float(scores[column]))
    return selection
