"""Tree-augmented naive Bayes over rules (Friedman, Geiger and Goldszmidt 1997)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax, xlogy
from sklearn.metrics import average_precision_score, precision_recall_curve

from nearkin.concepts.arrays import Ints
from nearkin.core.types import Bools, Floats

PSEUDOCOUNT = 0.5  # additive smoothing of the probability tables (Jeffreys prior)
NO_PARENT = -1


def to_bits(coverage: Bools) -> Ints:
    """Pack each row of `coverage` (at most 62 rules) into an integer whose bit i is set if rule i holds."""
    bits = np.zeros(len(coverage), dtype=np.int64)
    for rule, column in enumerate(coverage.T):
        bits |= column.astype(np.int64) << rule
    return bits


def decode_bits(bits: Ints, rule_count: int) -> Bools:
    """Unpack the result of `to_bits` into a Boolean array (row_count, rule_count)."""
    return bits[:, None] & (1 << np.arange(rule_count)) > 0


def find_unique_rows(coverage: Bools) -> tuple[Bools, Ints]:
    """Return the unique rows of `coverage`, and each input row's index in them."""
    bits, row = np.unique(to_bits(coverage), return_inverse=True)
    return decode_bits(bits, coverage.shape[1]), row


@dataclass(frozen=True)
class RulePatterns:
    """The classifier's sufficient statistics: patient counts by pattern of satisfied rules and outcome level."""

    coverage: Bools  # (pattern_count, rule_count)
    counts: Ints  # (pattern_count, level_count)

    @classmethod
    def from_coverage(cls, coverage: Bools, labels: Ints, level_count: int) -> Self:
        """Count the patients by row of `coverage` (patient_count, rule_count) and by label."""
        unique_patterns, pattern = find_unique_rows(coverage)
        counts = np.bincount(pattern * level_count + labels, minlength=len(unique_patterns) * level_count)
        return cls(unique_patterns, counts.reshape(-1, level_count))

    def select_rules(self, rule_mask: Bools) -> RulePatterns:
        """Return the patterns restricted to the rules in `rule_mask`. Duplicate patterns are not merged."""
        return RulePatterns(self.coverage[:, rule_mask], self.counts)

    def __add__(self, other: RulePatterns) -> RulePatterns:
        return RulePatterns(np.vstack([self.coverage, other.coverage]), np.vstack([self.counts, other.counts]))


@dataclass(frozen=True)
class TanClassifier:
    """A tree-augmented naive Bayes classifier: each rule's parents are the outcome and, except for rule 0, one rule."""

    prior: Floats  # (level_count,)
    parents: Ints  # (rule_count,) parent rule index, or `NO_PARENT`
    # P(value | level, parent's value), of shape (rule_count, level_count, 2, 2). Rule 0 ignores the parent axis.
    tables: Floats
    information: Floats  # (rule_count,) conditional mutual information with the parent given the outcome, in bits

    @classmethod
    def fit(cls, patterns: RulePatterns) -> Self:
        """Fit the maximum-likelihood (Chow-Liu) tree and smoothed tables. With no rules, it predicts the base rates."""
        rule_count = patterns.coverage.shape[1]
        values = np.stack([~patterns.coverage, patterns.coverage], axis=2).reshape(
            len(patterns.coverage), 2 * rule_count
        )
        level_counts = np.array([(values.T * weights) @ values for weights in patterns.counts.T.astype(float)])
        # Shape (rule_count, rule_count, level_count, 2, 2).
        joint = level_counts.reshape(len(level_counts), rule_count, 2, rule_count, 2).transpose(1, 3, 0, 2, 4)
        information = _compute_conditional_information(joint)
        parents = _find_max_spanning_tree(information)
        counts = joint[parents, np.arange(rule_count)]
        counts[:1] = counts[:1].sum(axis=2, keepdims=True)
        edge_information = np.where(parents == NO_PARENT, 0, information[parents, np.arange(rule_count)])
        return cls(
            _normalize_with_pseudocounts(patterns.counts.sum(axis=0)),
            parents,
            _normalize_with_pseudocounts(counts),
            edge_information,
        )

    def predict(self, coverage: Bools) -> Floats:
        """Return probabilities (patient_count, level_count) for `coverage` (patient_count, rule_count)."""
        values = coverage.astype(np.intp)
        log_posterior = np.tile(np.log(self.prior), (len(coverage), 1))
        for rule, (parent, table) in enumerate(zip(self.parents, np.log(self.tables), strict=True)):
            log_posterior += table[:, values[:, parent], values[:, rule]].T
        return np.asarray(softmax(log_posterior, axis=1))

    def compute_auc_pr(self, patterns: RulePatterns, level: int) -> float:
        """Return the one-vs-rest AUC-PR for `level` on `patterns`, computed as average precision."""
        is_case, risks, weights = self._predict_weighted_risks(patterns, level)
        return float(average_precision_score(is_case, risks, sample_weight=weights))

    def compute_pr_curve(self, patterns: RulePatterns, level: int) -> tuple[Floats, Floats]:
        """Return the ascending recall and the precision for `level` at each distinct predicted risk."""
        is_case, risks, weights = self._predict_weighted_risks(patterns, level)
        precision, recall, _ = precision_recall_curve(is_case, risks, sample_weight=weights)
        return recall[-2::-1], precision[-2::-1]

    def _predict_weighted_risks(self, patterns: RulePatterns, level: int) -> tuple[Bools, Floats, Ints]:
        pattern, label = np.nonzero(patterns.counts)
        return label == level, self.predict(patterns.coverage)[pattern, level], patterns.counts[pattern, label]


def _normalize_with_pseudocounts(counts: Floats | Ints) -> Floats:
    smoothed_counts = counts + PSEUDOCOUNT
    return np.asarray(smoothed_counts / smoothed_counts.sum(axis=-1, keepdims=True))


def _compute_conditional_information(joint: Floats) -> Floats:
    """Return I(a; b | outcome) in bits for each pair of rules, with shape (rule_count, rule_count)."""

    def sum_n_log_n(counts: Floats) -> Floats:
        return np.asarray(xlogy(counts, counts).sum(axis=tuple(range(2, counts.ndim))))

    nats = (
        sum_n_log_n(joint)
        - sum_n_log_n(joint.sum(axis=3))
        - sum_n_log_n(joint.sum(axis=4))
        + sum_n_log_n(joint.sum(axis=(3, 4)))
    )
    return np.asarray(np.maximum(nats, 0) / joint.sum(axis=(2, 3, 4)) / np.log(2))


def _find_max_spanning_tree(weights: Floats) -> Ints:
    """Return each node's parent in the maximum spanning tree rooted at node 0, by Prim's algorithm."""
    parents = np.full(len(weights), NO_PARENT)
    tree_mask = np.arange(len(weights)) == 0
    for _ in range(len(weights) - 1):
        parent, child = divmod(int(np.where(tree_mask[:, None] & ~tree_mask, weights, -np.inf).argmax()), len(weights))
        parents[child], tree_mask[child] = parent, True
    return parents
