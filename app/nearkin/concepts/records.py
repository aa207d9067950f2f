"""Events and attributes as arrays, and the evaluation of rule coverage on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nearkin.concepts.arrays import IncidenceMatrix, Ints, compute_offsets, expand_offsets
from nearkin.concepts.rules import CodeGroup, Condition, EventCode, Link, Rule
from nearkin.core.types import Bools, Floats

CONDITION_CACHE_SIZE = 500  # patient masks kept in the least-recently-used cache of `match_condition`


@dataclass(frozen=True)
class NearestEvents:
    """The times of some events, and of the nearest later and earlier event that satisfies a partner condition.

    All are in days before the index, and NaN where there is no such event.
    """

    days: Floats
    next_days: Floats
    previous_days: Floats
    simultaneous_mask: Bools

    def match_link(self, link: Link, is_first: bool) -> Bools:
        """Return a mask of the events that satisfy `link`. `is_first` is whether they match its first condition."""
        max_days = np.inf if link.within is None else link.within
        followed_mask, preceded_mask = (
            self.next_days >= self.days - max_days,
            self.previous_days <= self.days + max_days,
        )
        if link.ordered:
            return followed_mask if is_first else preceded_mask
        return followed_mask | preceded_mask | self.simultaneous_mask


class EventArrays:
    """Parallel arrays with one entry per event: patient index, index into `codes`, days before the index, and value.

    No window is applied here: the caller removes late events. A patient attribute is an entry whose `days` is NaN. A
    missing value is NaN, and fails every threshold.
    """

    def __init__(
        self, patient_count: int, codes: Sequence[EventCode], patient: Ints, code: Ints, days: Floats, value: Floats
    ) -> None:
        order = np.argsort(patient.astype(np.int64) * len(codes) + code, kind="stable")
        self.patient_count, self.codes = patient_count, codes
        self.patient, self.code = patient[order].astype(np.int32), code[order].astype(np.int32)
        self.days, self.value = days[order], value[order]
        self.index_by_code = {event_code: index for index, event_code in enumerate(codes)}
        self._condition_cache: dict[Condition, Bools] = {}
        self._patient_offsets = compute_offsets(self.patient, patient_count)
        self._code_offsets = compute_offsets(self.code, len(codes))
        # numpy sorts 16-bit integers by radix, several times faster
        self._code_order = np.argsort(self.code.astype(np.min_scalar_type(len(codes))), kind="stable").astype(np.int32)

    def select_patients(self, patient_mask: Bools) -> EventArrays:
        """Return the entries of the patients in `patient_mask`, with patients renumbered from 0."""
        mask = patient_mask[self.patient]
        indices = (np.cumsum(patient_mask) - 1)[self.patient[mask]]
        return EventArrays(
            int(patient_mask.sum()), self.codes, indices, self.code[mask], self.days[mask], self.value[mask]
        )

    def find_code_entries(self, codes: CodeGroup) -> Ints:
        """Return the indices of the entries with any of `codes`. Unknown codes are ignored."""
        code_indices = np.array(
            [self.index_by_code[code] for code in codes if code in self.index_by_code], dtype=np.int64
        )
        return np.asarray(self._code_order[expand_offsets(self._code_offsets, code_indices)[0]])

    def find_patient_entries(self, patient_mask: Bools) -> Ints:
        """Return the ascending indices of the entries of the patients in `patient_mask`."""
        return expand_offsets(self._patient_offsets, np.flatnonzero(patient_mask))[0]

    def build_incidence(self, entries: Ints) -> IncidenceMatrix:
        """Return the patient × code incidence matrix of `entries`, which must be ascending."""
        return IncidenceMatrix.from_pairs(
            self.patient[entries], self.code[entries], self.patient_count, len(self.codes)
        )

    def filter_entries(self, condition: Condition, entries: Ints | None = None) -> Ints:
        """Return the `entries` that pass the value and time tests of `condition`; by default, among its
        codes' entries.
        """
        if entries is None:
            entries = self.find_code_entries(condition.codes)
        if condition.limit is not None:
            values = self.value[entries]
            entries = entries[values < condition.limit if condition.below else values >= condition.limit]
        if condition.recent is not None:
            entries = entries[self.days[entries] <= condition.recent]
        return entries

    def filter_linked_entries(self, rule: Rule, condition_index: int, entries: Ints) -> Ints:
        """Return the `entries` that satisfy the link of the condition at `condition_index`, or all if it has none."""
        link, partner = rule.get_link(condition_index), rule.get_linked_condition(condition_index)
        if link is None or partner is None:
            return entries
        entries = entries[self.match_condition(partner)[self.patient[entries]]]
        return np.asarray(
            entries[self.find_nearest_events(entries, partner).match_link(link, is_first=condition_index == link.first)]
        )

    def find_nearest_events(self, entries: Ints, partner: Condition) -> NearestEvents:
        """Return, for each of `entries`, the same patient's nearest events that satisfy `partner`."""
        partners = self.filter_entries(partner)
        partners = partners[self.build_patient_mask(entries)[self.patient[partners]]]
        # Complex numbers sort by real and then imaginary part: here by patient and then day, with no rounding.
        partner_keys = np.concatenate(
            [[-1], np.sort(self.patient[partners] + 1j * self.days[partners]), [self.patient_count]]
        )
        keys = self.patient[entries] + 1j * self.days[entries]
        start = np.searchsorted(partner_keys, keys)
        simultaneous_mask = partner_keys[start] == keys
        end = start.copy()
        end[simultaneous_mask] = np.searchsorted(partner_keys, keys[simultaneous_mask], "right")
        next_days, previous_days = (
            np.where(neighbor_keys.real == keys.real, neighbor_keys.imag, np.nan)
            for neighbor_keys in (partner_keys[start - 1], partner_keys[end])
        )
        return NearestEvents(keys.imag, next_days, previous_days, simultaneous_mask)

    def build_patient_mask(self, entries: Ints) -> Bools:
        """Return a mask (patient_count,) of the patients who have any of `entries`."""
        mask = np.zeros(self.patient_count, dtype=bool)
        mask[self.patient[entries]] = True
        return mask

    def match_condition(self, condition: Condition) -> Bools:
        """Return a mask (patient_count,) of the patients who satisfy `condition`. It is cached: do not modify it."""
        cached_mask = self._condition_cache.pop(condition, None)
        self._condition_cache[condition] = (
            self.build_patient_mask(self.filter_entries(condition)) if cached_mask is None else cached_mask
        )
        if len(self._condition_cache) > CONDITION_CACHE_SIZE:
            del self._condition_cache[next(iter(self._condition_cache))]
        return self._condition_cache[condition]

    def compute_coverage(self, rule: Rule) -> Bools:
        """Return a mask (patient_count,) of the patients who satisfy `rule`. The empty rule covers all."""
        covered_mask = np.ones(self.patient_count, dtype=bool)
        implied_indices = {link.second for link in rule.links}
        for index, condition in enumerate(rule.conditions):
            if index not in implied_indices:
                covered_mask &= (
                    self.build_patient_mask(self.filter_linked_entries(rule, index, self.filter_entries(condition)))
                    if rule.get_link(index)
                    else self.match_condition(condition)
                )
        return covered_mask

    def build_coverage_matrix(self, rules: Sequence[Rule]) -> Bools:
        """Return whether each patient satisfies each rule, with shape (patient_count, rule_count)."""
        return (
            np.array([self.compute_coverage(rule) for rule in rules], dtype=bool)
            .reshape(len(rules), self.patient_count)
            .T
        )
