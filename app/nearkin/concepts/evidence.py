"""Hypothesis tests and effect sizes of learned rules on held-out patients."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import hypergeom

from nearkin.concepts.arrays import Ints
from nearkin.concepts.network import RulePatterns
from nearkin.core.types import Floats

FAMILYWISE_ERROR_RATE = 0.025  # one-sided probability of supporting any rule if all are null
_NORMAL_QUANTILE = 1.959964  # for a 95% interval


@dataclass(frozen=True)
class TwoByTwoTable:
    """Counts of the patients that a rule covers and of the others, each with the cases among them."""

    covered: int
    covered_cases: int
    others: int
    other_cases: int


@dataclass(frozen=True)
class RuleEvidence:
    """A rule's held-out counts, risk ratio with 95% interval, and adjusted p-value.

    `risk_ratio` and `interval` are None if the rule covers all or none of the held-out patients, or none is a case.
    """

    raises: bool  # whether the rule increases the risk in the selection set
    table: TwoByTwoTable
    risk_ratio: float | None
    interval: tuple[float, float] | None
    p_value: float
    supported: bool


def evaluate_rules(selection_patterns: RulePatterns, test_patterns: RulePatterns, level: int) -> list[RuleEvidence]:
    """Test each rule on `test_patterns` with a one-sided Fisher's exact test and the Holm-Bonferroni correction.

    The direction of each test comes from `selection_patterns`. Cases are the patients with the outcome `level`.
    """
    covered, covered_cases, uncovered, uncovered_cases = _build_contingency_tables(selection_patterns, level)
    increases_risk = covered_cases * uncovered >= uncovered_cases * covered
    tables = covered, covered_cases, uncovered, uncovered_cases = _build_contingency_tables(test_patterns, level)
    null_distribution = hypergeom(covered + uncovered, covered_cases + uncovered_cases, covered)
    p_values = _apply_holm_correction(
        np.where(increases_risk, null_distribution.sf(covered_cases - 1), null_distribution.cdf(covered_cases))
    )
    results = []
    for direction, table, p_value in zip(increases_risk.tolist(), tables.T.tolist(), p_values.tolist(), strict=True):
        ratio, interval = _estimate_risk_ratio(*table)
        excludes_one = interval is not None and (interval[0] > 1 if direction else interval[1] < 1)
        is_supported = excludes_one and p_value <= FAMILYWISE_ERROR_RATE
        results.append(RuleEvidence(direction, TwoByTwoTable(*table), ratio, interval, p_value, is_supported))
    return results


def _build_contingency_tables(patterns: RulePatterns, level: int) -> Ints:
    """Return counts (4, rule_count) of covered patients, covered cases, uncovered patients and uncovered cases."""
    weights = (patterns.counts.sum(axis=1), patterns.counts[:, level])
    return np.array([counts @ mask for mask in (patterns.coverage, ~patterns.coverage) for counts in weights])


def _estimate_risk_ratio(
    covered: int, covered_cases: int, uncovered: int, uncovered_cases: int
) -> tuple[float, tuple[float, float]] | tuple[None, None]:
    """Return the risk ratio and its 95% Katz log interval, with the Haldane-Anscombe correction if a cell is zero."""
    if not (covered and uncovered and covered_cases + uncovered_cases):
        return None, None
    cases, sizes = np.array([covered_cases, uncovered_cases], dtype=float), np.array([covered, uncovered], dtype=float)
    if not cases.all() or (cases == sizes).any():
        cases, sizes = cases + 0.5, sizes + 1
    ratio = float(np.divide(*(cases / sizes)))
    factor = float(np.exp(_NORMAL_QUANTILE * np.sqrt((1 / cases - 1 / sizes).sum())))
    return ratio, (ratio / factor, ratio * factor)


def _apply_holm_correction(p_values: Floats) -> Floats:
    order = np.argsort(p_values)
    adjusted_p_values = np.empty(len(order))
    adjusted_p_values[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted_p_values, 1)
