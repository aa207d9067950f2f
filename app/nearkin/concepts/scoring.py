"""The minimum description length (MDL) score that guides the search: evidence minus description length, in nats.

Refitting the classifier for millions of candidates would take hours. Instead, patients are stratified by their current
predicted risk. A rule's evidence is the log Bayes factor for covered patients having a separate case rate in each
stratum, which needs only counts. Its description length (cost) is the log of the number of equally complex rules, which
corrects for multiple comparisons: a spurious rule scores below zero however many were tried.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import lgamma, log

import numpy as np
from scipy.special import gammaln, xlogy

from nearkin.concepts.arrays import IncidenceMatrix, Ints
from nearkin.concepts.rules import CodeGroup, Rule
from nearkin.concepts.sample import SearchSample
from nearkin.core.types import Bools, Floats

MAX_STRATA = 6  # upper bound on the risk strata after merging
MAX_INITIAL_STRATA = 64  # upper bound on the risk bands before merging
MIN_STRATUM_GAIN_NATS = 3.0  # adjacent strata are merged unless that loses more log-likelihood

# Description lengths, in nats.
THRESHOLD_COST = 2.0  # a value threshold
TIME_WINDOW_COST = 2.0  # a recency window
LINK_COST = 2.5  # a time relation between two conditions
REUSE_COST = 1.5  # a reference to a known group
MEMBER_COST = 0.75  # a group member, in addition to the cost of choosing it among its kind
SIMILAR_MEMBER_COST = 1.0  # the whole cost of a member that is similar to one already listed
PROTECTIVE_RULE_COST = 1.0  # prefers a risk-increasing rule to its complement


class RuleScorer:
    """Computes the MDL score of candidate rules, conditional on the rules already in the model."""

    def __init__(self, sample: SearchSample, strata: Ints, groups: Sequence[CodeGroup]) -> None:
        """`strata` (patient_count,) are the risk strata of the existing rules, and `groups` their code groups."""
        self.sample, self.records, self.groups = sample, sample.records, groups
        self.cell_indices = 2 * strata + sample.cases
        self.cell_count = 2 * (int(self.cell_indices.max()) // 2 + 1)
        self.totals = np.bincount(self.cell_indices, minlength=self.cell_count)[:, None]
        self._rates = self.totals[1::2, 0] / (self.totals[::2, 0] + self.totals[1::2, 0])
        self._log_half_gammas, self._log_factorials = _compute_log_gammas(self.records.patient_count)
        self._null_log_likelihood = self._compute_marginal_likelihood(self.totals)
        self.known_groups = [self.get_code_indices(group) for group in sorted(groups, key=len, reverse=True)]
        self._scores: dict[Rule, float] = {}
        self._costs: dict[frozenset[int], float] = {}

    def get_code_indices(self, codes: CodeGroup) -> frozenset[int]:
        """Return the indices of `codes` in `records.codes`."""
        return frozenset(self.records.index_by_code[code] for code in codes)

    def count_patients(self, patients: Bools | Ints) -> Ints:
        """Return counts (cell_count, 1) of `patients`, a mask or indices. A cell is one stratum's controls or cases."""
        rows = np.flatnonzero(patients) if patients.dtype == bool else patients  # several times faster than a mask
        return np.bincount(self.cell_indices[rows], minlength=self.cell_count)[:, None]

    def count_items(self, incidence: IncidenceMatrix, patients: Bools) -> Ints:
        """Return how many of `patients` have each item, by cell, with shape (cell_count, item_count)."""
        return incidence.count_by_cell(np.flatnonzero(patients), self.cell_indices, self.cell_count)

    def compute_evidence(self, covered_counts: Ints) -> Floats:
        """Return each candidate's log Bayes factor in nats, from `covered_counts` (cell_count, candidate_count).

        It is the larger of those for per-stratum and common effects, less `PROTECTIVE_RULE_COST` if the rule lowers
        risk.
        """
        log_bayes_factors = (
            self._compute_marginal_likelihood(covered_counts)
            + self._compute_marginal_likelihood(self.totals - covered_counts)
            - self._null_log_likelihood
        )
        sizes = covered_counts[::2] + covered_counts[1::2]
        patients, cases, expected = sizes.sum(axis=0), covered_counts[1::2].sum(axis=0), self._rates @ sizes
        if self.cell_count > 2:
            log_bayes_factors = np.maximum(log_bayes_factors, self._compute_common_effect(patients, cases, expected))
        return np.asarray(log_bayes_factors - PROTECTIVE_RULE_COST * (cases < expected))

    def _compute_common_effect(self, patients: Ints, cases: Ints, expected: Floats) -> Floats:
        """Return the BIC approximation of the log Bayes factor for one effect in all strata, from `expected` cases."""
        patient_count, case_count = self.records.patient_count, self.totals[1::2].sum()
        observed = np.array(
            [cases, patients - cases, case_count - cases, patient_count - patients - case_count + cases]
        )
        null_counts = observed + np.outer([1, -1, -1, 1], expected - cases)
        gain = xlogy(observed, observed / np.maximum(null_counts, 1e-9)).sum(axis=0)
        return np.asarray(gain - np.log(np.pi / 2 * np.minimum(patients, patient_count - patients) + 1) / 2)

    def _compute_marginal_likelihood(self, counts: Ints) -> Floats:
        """Return the beta-binomial log marginal likelihood of `counts`, with a Jeffreys prior on each
        stratum's rate.
        """
        controls, cases = counts[::2], counts[1::2]
        log_likelihoods = (
            self._log_half_gammas[controls] + self._log_half_gammas[cases] - self._log_factorials[controls + cases]
        )
        return np.asarray(log_likelihoods.sum(axis=0))

    def score_rule(self, rule: Rule) -> float:
        """Return the evidence for `rule` minus its description length, in nats."""
        if rule not in self._scores:
            self._scores[rule] = float(
                self.compute_evidence(self.count_patients(self.records.compute_coverage(rule)))[0]
            ) - self.compute_rule_cost(rule)
        return self._scores[rule]

    def compute_rule_cost(self, rule: Rule) -> float:
        """Return the description length of `rule`, in nats."""
        return LINK_COST * len(rule.links) + sum(
            self.compute_group_cost(self.get_code_indices(condition.codes))
            + THRESHOLD_COST * (condition.limit is not None)
            + TIME_WINDOW_COST * (condition.recent is not None)
            for condition in rule.conditions
        )

    def compute_group_cost(self, members: frozenset[int]) -> float:
        """Return the shortest description length of the code indices `members`, in nats.

        A description lists every code, or refers to known groups or a subset of one and lists the remaining codes.
        """
        if members not in self._costs:
            choice_count = self.sample.code_counts_by_kind[self.sample.kind_indices[min(members)]]
            costs = [
                log(len(self.sample.code_counts_by_kind))
                + self._compute_listing_cost(members, frozenset(), choice_count)
            ]
            remaining_codes, reuse_cost = members, 0.0
            for group in self.known_groups:
                common_codes = group & members
                if common_codes == group and group & remaining_codes:
                    remaining_codes, reuse_cost = remaining_codes - group, reuse_cost + REUSE_COST
                    costs.append(
                        reuse_cost
                        + self._compute_listing_cost(remaining_codes, members - remaining_codes, choice_count)
                    )
                elif common_codes:
                    subset_cost = REUSE_COST + log(len(group)) + _compute_log_binomial(len(group), len(common_codes))
                    costs.append(subset_cost + self._compute_listing_cost(members - group, common_codes, choice_count))
            self._costs[members] = min(costs)
        return self._costs[members]

    def _compute_listing_cost(self, codes: frozenset[int], known_codes: frozenset[int], choice_count: int) -> float:
        """Return the nats needed to list `codes`. A code similar to an earlier one or to `known_codes` costs less."""
        listed_codes, similar_count = set(known_codes), 0
        for code in sorted(codes):
            similar_count += bool(listed_codes) and not self.sample.code_similarity.find_similar_codes(code).isdisjoint(
                listed_codes
            )
            listed_codes.add(code)
        dissimilar_count = len(codes) - similar_count
        return (
            _compute_log_binomial(max(choice_count, 2 * dissimilar_count), dissimilar_count)
            + MEMBER_COST * dissimilar_count
            + SIMILAR_MEMBER_COST * similar_count
        )


@lru_cache(2)
def _compute_log_gammas(max_count: int) -> tuple[Floats, Floats]:
    counts = np.arange(max_count + 1)
    return gammaln(counts + 0.5) - gammaln(0.5), gammaln(counts + 1)


def _compute_log_binomial(total_count: int, subset_size: int) -> float:
    return lgamma(total_count + 1) - lgamma(subset_size + 1) - lgamma(total_count - subset_size + 1)


def assign_strata(risks: Floats, outcomes: Ints) -> Ints:
    """Return each rule pattern's stratum index, from its predicted risk and its (controls, cases) in `outcomes`.

    Adjacent risk bands are merged agglomeratively, by least log-likelihood loss, until at most `MAX_STRATA` remain and
    every further merge would lose more than `MIN_STRATUM_GAIN_NATS`.
    """
    unique_risks, band = np.unique(risks, return_inverse=True)
    if len(unique_risks) > MAX_INITIAL_STRATA:
        band = band * MAX_INITIAL_STRATA // len(unique_risks)
    counts = np.zeros((band.max() + 1, 2), dtype=np.int64)
    np.add.at(counts, band, outcomes)
    band_strata = np.arange(len(counts))

    def compute_log_likelihood(counts: Ints) -> Floats:
        return np.asarray(xlogy(counts, counts / counts.sum(axis=1, keepdims=True)).sum(axis=1))

    while len(counts) > 1:
        losses = (
            compute_log_likelihood(counts[:-1])
            + compute_log_likelihood(counts[1:])
            - compute_log_likelihood(counts[:-1] + counts[1:])
        )
        merge_index = int(losses.argmin())
        if len(counts) <= MAX_STRATA and losses[merge_index] > MIN_STRATUM_GAIN_NATS:
            break
        counts[merge_index] += counts[merge_index + 1]
        counts = np.delete(counts, merge_index + 1, axis=0)
        band_strata[band_strata > merge_index] -= 1
    return band_strata[band]
