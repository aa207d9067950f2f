"""Predicate invention: greedy search for a group of codes to replace a single code in a rule."""

from collections.abc import Iterator

import numpy as np

from nearkin.concepts.arrays import Ints
from nearkin.concepts.rules import Rule
from nearkin.concepts.scoring import RuleScorer
from nearkin.core.types import Bools

MAX_GROUP_SIZE = 200  # codes in one group
# A near miss is an uncovered patient who satisfies the rest of the rule. A code must cover this many to be added.
MIN_NEAR_MISSES = 3
CANDIDATE_COUNT = 3  # candidates per source and step whose description length is computed
# Early stopping. Each member costs less to encode than the last, so the score can recover after a few worse steps.
MAX_STEPS_WITHOUT_IMPROVEMENT = 6


def optimize_code_group(scorer: RuleScorer, rule: Rule, condition_index: int) -> Rule:
    """Return `rule` with the best codes found for `condition_index`, by backward elimination and forward selection."""
    group = _CodeGroupSearch(scorer, rule, condition_index)
    group.prune_members()
    group.add_members()
    group.prune_members()
    return rule.update_condition(
        condition_index, codes=tuple(sorted(scorer.records.codes[code] for code in group.members))
    )


def list_group_splits(scorer: RuleScorer, rule: Rule, condition_index: int) -> list[tuple[Rule, Rule]]:
    """Return pairs of rules that split the group at `condition_index` into its higher-risk and lower-risk codes.

    Codes are ranked by case fraction, and split after the first code and at each quartile.
    """
    group = _CodeGroupSearch(scorer, rule, condition_index)

    def compute_case_fraction(code: int) -> float:
        cases = scorer.sample.cases[group.get_covered_patients(frozenset([code]))]
        return float(cases.sum() / (len(cases) + 1))

    codes = [
        scorer.records.codes[code] for code in sorted(sorted(group.members), key=compute_case_fraction, reverse=True)
    ]
    cuts = sorted({1, *(len(codes) * quarter // 4 for quarter in (1, 2, 3))} - {0})
    return [
        (
            rule.update_condition(condition_index, codes=tuple(sorted(codes[:cut]))),
            rule.update_condition(condition_index, codes=tuple(sorted(codes[cut:]))),
        )
        for cut in cuts
    ]


class _CodeGroupSearch:
    """Stepwise search over one condition's codes, scoring each step from incrementally updated counts."""

    def __init__(self, scorer: RuleScorer, rule: Rule, condition_index: int) -> None:
        self.scorer, self.rule, self.condition_index = scorer, rule, condition_index
        records, sample = scorer.records, scorer.sample
        condition, partner = rule.conditions[condition_index], rule.get_linked_condition(condition_index)
        self.members = scorer.get_code_indices(condition.codes)
        self.allowed_mask = sample.kind_indices == sample.kind_indices[min(self.members)]
        # Patients who satisfy the rule's other conditions.
        self.eligible_mask = records.compute_coverage(rule.remove_condition(condition_index))
        if partner is None:
            self.incidence = sample.get_incidence(condition.recent)
        else:
            self.allowed_mask[list(scorer.get_code_indices(partner.codes))] = False
            entries = records.filter_entries(condition, records.find_patient_entries(self.eligible_mask))
            self.incidence = records.build_incidence(
                records.filter_linked_entries(rule, condition_index, entries[self.allowed_mask[records.code[entries]]])
            )
        self._patients: dict[frozenset[int], Ints] = {}

    def get_covered_patients(self, codes: frozenset[int]) -> Ints:
        """Return the sorted indices of the patients that the rule covers if the condition has `codes`."""
        if codes not in self._patients:
            records = self.scorer.records
            entries = records.find_code_entries(tuple(records.codes[code] for code in codes))
            entries = entries[self.eligible_mask[records.patient[entries]]]
            entries = records.filter_linked_entries(
                self.rule,
                self.condition_index,
                records.filter_entries(self.rule.conditions[self.condition_index], entries),
            )
            patients = np.sort(records.patient[entries])
            self._patients[codes] = patients[np.diff(patients, prepend=-1) > 0]
        return self._patients[codes]

    def find_newly_covered(self, codes: frozenset[int], covered_mask: Bools) -> Ints:
        patients = self.get_covered_patients(codes)
        return patients[~covered_mask[patients]]

    def compute_score(self, counts: Ints, members: frozenset[int]) -> float:
        return float(self.scorer.compute_evidence(counts)[0]) - self.scorer.compute_group_cost(members)

    def add_members(self) -> None:
        scorer, members = self.scorer, self.members
        covered_mask = np.zeros_like(self.eligible_mask)
        covered_mask[self.get_covered_patients(members)] = True
        counts = scorer.count_patients(covered_mask)
        near_misses = scorer.count_items(self.incidence, self.eligible_mask & ~covered_mask)
        best_score, stalled_count = self.compute_score(counts, members), 0
        while stalled_count < MAX_STEPS_WITHOUT_IMPROVEMENT and len(members) < MAX_GROUP_SIZE:
            candidates = [
                (evidence - scorer.compute_group_cost(members | added_codes), added_codes)
                for evidence, added_codes in self._iter_candidates(members, covered_mask, counts, near_misses)
            ]
            if not candidates:
                break
            score, added_codes = max(candidates, key=lambda candidate: candidate[0])
            members |= added_codes
            new_patients = self.find_newly_covered(added_codes, covered_mask)
            covered_mask[new_patients] = True
            counts = counts + scorer.count_patients(new_patients)
            near_misses -= self.incidence.count_by_cell(new_patients, scorer.cell_indices, scorer.cell_count)
            stalled_count += 1
            if score > best_score:
                self.members, best_score, stalled_count = members, score, 0

    def _iter_candidates(
        self, members: frozenset[int], covered_mask: Bools, counts: Ints, near_misses: Ints
    ) -> Iterator[tuple[float, frozenset[int]]]:
        """Yield the evidence and added codes of each candidate: near misses' codes, similar codes and known groups."""
        scorer = self.scorer
        codes = np.flatnonzero(self.allowed_mask & (near_misses.sum(axis=0) >= MIN_NEAR_MISSES))
        evidence = scorer.compute_evidence(counts + near_misses[:, codes])
        improving_indices = np.flatnonzero(evidence > scorer.compute_evidence(counts))
        improving_indices = improving_indices[np.argsort(-evidence[improving_indices], kind="stable")]
        evidence_by_code: dict[int, float] = dict(
            zip(codes[improving_indices].tolist(), evidence[improving_indices].tolist(), strict=True)
        )

        related_codes = frozenset[int]().union(
            *map(scorer.sample.code_similarity.find_similar_codes, members),
            *(group for group in scorer.known_groups if group & members),
        )
        similar_codes = sorted(
            related_codes & evidence_by_code.keys(), key=lambda code: (-evidence_by_code[code], code)
        )
        for code in [*list(evidence_by_code)[:CANDIDATE_COUNT], *similar_codes[:CANDIDATE_COUNT]]:
            yield evidence_by_code[code], frozenset([code])
        for group in scorer.known_groups:
            if not group <= members and self.allowed_mask[list(group)].all():
                yield (
                    float(
                        scorer.compute_evidence(
                            counts + scorer.count_patients(self.find_newly_covered(group, covered_mask))
                        )[0]
                    ),
                    group,
                )

    def prune_members(self) -> None:
        """Remove members by backward elimination if that improves the score, as for a spurious seed code.

        A known group has a short description only while complete, so the score may improve only after several removals.
        """
        scorer, members = self.scorer, self.members
        codes = sorted(members)
        member_patients = [self.get_covered_patients(frozenset([code])) for code in codes]
        patient, member = (
            np.concatenate(member_patients),
            np.repeat(np.arange(len(member_patients)), [len(patients) for patients in member_patients]),
        )
        flat_indices = scorer.cell_indices[patient] * len(codes) + member
        # For each patient, the number of members that cover them.
        match_counts = np.bincount(patient, minlength=len(self.eligible_mask))
        counts = scorer.count_patients(match_counts > 0)
        best_score, stalled_count = self.compute_score(counts, members), 0
        while stalled_count < MAX_STEPS_WITHOUT_IMPROVEMENT and len(members) > 1:
            lost_counts = np.bincount(
                flat_indices[match_counts[patient] == 1], minlength=scorer.cell_count * len(codes)
            )
            remaining_counts = counts - lost_counts.reshape(scorer.cell_count, -1)
            evidence = scorer.compute_evidence(remaining_counts)
            removal_order = [index for index in np.argsort(-evidence, kind="stable") if codes[index] in members]
            ungrouped_indices = [
                index for index in removal_order if not any(codes[index] in group for group in scorer.known_groups)
            ]
            score, index = max(
                (evidence[index] - scorer.compute_group_cost(members - {codes[index]}), index)
                for index in [*removal_order[:CANDIDATE_COUNT], *ungrouped_indices[:CANDIDATE_COUNT]]
            )
            if score <= best_score:
                index = removal_order[0]
            members, counts = members - {codes[index]}, remaining_counts[:, [index]]
            match_counts[member_patients[index]] -= 1
            retained_mask = member != index
            patient, flat_indices, member = patient[retained_mask], flat_indices[retained_mask], member[retained_mask]
            stalled_count += 1
            if score > best_score:
                self.members, best_score, stalled_count = members, score, 0
