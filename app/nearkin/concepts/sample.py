"""The labeled patients that a rule search reads, with indexes for counting."""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from nearkin.concepts.arrays import IncidenceMatrix, Ints
from nearkin.concepts.contexts import CodeSimilarity
from nearkin.concepts.records import EventArrays
from nearkin.concepts.rules import Condition, EventCode
from nearkin.core.types import Bools, Floats

TIME_WINDOWS_DAYS = (7, 30, 90, 180, 365)  # candidate lengths of recency windows and links
INITIAL_WINDOW_DAYS = 30  # recency window that new conditions are tried with
# Initial thresholds as (quantile, below) pairs, which `refine_rule` later optimizes.
INITIAL_THRESHOLD_QUANTILES = ((0.05, True), (0.2, True), (0.5, True), (0.5, False), (0.8, False), (0.95, False))
MIN_MEASUREMENT_COUNT = 10  # a code needs this many values to get threshold conditions


class SearchSample:
    """Events and case labels, with cached incidence matrices, code similarities and initial thresholds."""

    def __init__(self, records: EventArrays, cases: Bools, grouped_kinds: Collection[str]) -> None:
        self.records, self.cases, self.grouped_kinds = records, cases, grouped_kinds
        kinds: dict[str | None, int] = {}
        self.kind_indices = np.array(
            [kinds.setdefault(None if code.attribute else code.kind, len(kinds)) for code in records.codes], dtype=int
        )
        self._incidence_cache: dict[int | None, IncidenceMatrix] = {}
        observed_mask = np.bincount(self.get_incidence(None).items, minlength=len(records.codes)) > 0
        self.code_counts_by_kind: list[int] = np.bincount(
            self.kind_indices[observed_mask], minlength=len(kinds)
        ).tolist()

    def get_incidence(self, window_days: int | None) -> IncidenceMatrix:
        """Return the patient × code matrix for the last `window_days` before the index, or all history if None."""
        if window_days not in self._incidence_cache:
            entries = np.arange(len(self.records.code))
            self._incidence_cache[window_days] = self.records.build_incidence(
                self.records.filter_entries(Condition((), recent=window_days), entries)
            )
        return self._incidence_cache[window_days]

    def can_group(self, condition: Condition) -> bool:
        """Return whether `condition` is an event condition without a threshold, of a kind in `grouped_kinds`."""
        return not condition.is_attribute and condition.limit is None and condition.codes[0].kind in self.grouped_kinds

    @cached_property
    def code_similarity(self) -> CodeSimilarity:
        """The distributional similarity of this sample's codes."""
        return CodeSimilarity(self.get_incidence(None), self.kind_indices)

    @cached_property
    def thresholds(self) -> tuple[list[Condition], IncidenceMatrix]:
        """The initial threshold conditions of all numeric codes, and their patient × condition incidence matrix."""
        records = self.records
        measurement_counts = np.bincount(records.code[~np.isnan(records.value)], minlength=len(records.codes))
        conditions: list[Condition] = []
        pairs: list[Ints] = [np.empty((2, 0), dtype=np.int32)]
        for code in (
            records.codes[index] for index in np.flatnonzero(measurement_counts >= MIN_MEASUREMENT_COUNT).tolist()
        ):
            entries = records.find_code_entries((code,))
            for condition in _build_initial_thresholds(code, records.value[entries]):
                matching_patients = records.patient[records.filter_entries(condition, entries)]
                pairs.append(np.stack([matching_patients, np.full_like(matching_patients, len(conditions))]))
                conditions.append(condition)
        patient, item = np.concatenate(pairs, axis=1)
        order = np.argsort(patient, kind="stable")
        return conditions, IncidenceMatrix.from_pairs(
            patient[order], item[order], records.patient_count, len(conditions)
        )


def _build_initial_thresholds(code: EventCode, values: Floats) -> list[Condition]:
    rounded_values = np.sort(round_thresholds(values[~np.isnan(values)]))
    if rounded_values[0] == rounded_values[-1]:
        return []
    # The second smallest distinct value, since no value is below the smallest.
    min_limit = rounded_values[np.searchsorted(rounded_values, rounded_values[0], "right")]
    limits = (
        (max(rounded_values[int(quantile * len(rounded_values))], min_limit), below)
        for quantile, below in INITIAL_THRESHOLD_QUANTILES
    )
    return [Condition((code,), float(limit), below) for limit, below in dict.fromkeys(limits)]


def round_thresholds(values: Floats) -> Floats:
    """Round `values` to the power of ten that divides their interdecile range into 20 to 200 steps."""
    low, high = np.quantile(values, [0.1, 0.9])
    value_range = high - low or np.ptp(values)
    return np.round(values, -int(np.floor(np.log10(value_range / 20)))) + 0.0 if value_range > 1e-200 else values
