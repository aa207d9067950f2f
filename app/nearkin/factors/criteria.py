"""Selection criteria, which score a candidate x from its relevance I(x; y) and a term per selected column s."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nearkin.core.types import Floats
from nearkin.factors.criterion_names import CriterionName
from nearkin.factors.information import InformationEstimator

# Added to the MIQ denominator, as in Peng's implementation, so that a column with zero redundancy has a finite score.
MIQ_OFFSET = 1e-4


@dataclass(frozen=True)
class Criterion:
    """A greedy selection criterion: a term per selected column, a reduction over the terms, and a score function."""

    # Returns each candidate's term for one selected column. None if the score is the relevance alone.
    compute_term: Callable[[InformationEstimator, int], Floats] | None
    combine_terms: np.ufunc = np.add
    # Takes the relevance, the combined terms and the number of selected columns.
    compute_score: Callable[[Floats, Floats, int], Floats] = lambda relevance, terms, selected_count: terms


def build_criterion(name: CriterionName, beta: float = 1.0) -> Criterion:
    """Return the criterion `name`, such as joint mutual information (`jmi`). `beta` weights redundancy in MIFS."""
    return {
        "mim": Criterion(None),
        "mifs": Criterion(
            _get_redundancy, compute_score=lambda relevance, terms, selected_count: relevance - beta * terms
        ),
        "mrmr": Criterion(
            _get_redundancy, compute_score=lambda relevance, terms, selected_count: relevance - terms / selected_count
        ),
        "miq": Criterion(
            _get_redundancy,
            compute_score=lambda relevance, terms, selected_count: relevance / (terms / selected_count + MIQ_OFFSET),
        ),
        "jmi": Criterion(_get_joint_relevance),
        "jmim": Criterion(_get_joint_relevance, np.minimum),
        "disr": Criterion(_compute_symmetrical_relevance),
        "cmim": Criterion(_get_conditional_relevance, np.minimum),
    }[name]


def compute_normalized_redundancy(information: InformationEstimator, anchor: int) -> Floats:
    """Return I(x; s) / min(H(x), H(s)) for each column x, where s is column `anchor`.

    It is 0 for independent columns, and 1 if one is a function of the other.
    """
    min_entropy = np.minimum(information.entropy, information.entropy[anchor])
    return np.minimum(_compute_ratio(_get_redundancy(information, anchor), min_entropy), 1)


def _get_redundancy(information: InformationEstimator, anchor: int) -> Floats:
    return information.compute_redundancy(anchor)


def _get_joint_relevance(information: InformationEstimator, anchor: int) -> Floats:
    return information.compute_pair_information(anchor).relevance


def _get_conditional_relevance(information: InformationEstimator, anchor: int) -> Floats:
    return information.compute_pair_information(anchor).conditional_relevance


def _compute_symmetrical_relevance(information: InformationEstimator, anchor: int) -> Floats:
    pairs = information.compute_pair_information(anchor)
    return _compute_ratio(pairs.relevance, pairs.entropy)


def _compute_ratio(numerator: Floats, denominator: Floats) -> Floats:
    return np.asarray(np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0))
