"""Detection of target leakage: columns that are derived from the outcome or recorded after it.

Evidence is a minimum description length (MDL) score in nats: the total entropy of the known outcomes, minus `penalty`
times their conditional entropy given the column, minus the cost of encoding the rule. With a penalty of 1, it bounds
the probability of a chance association. Larger penalties also retain a legitimate predictor, which leaves residual
entropy even in a favorable sample.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.tables.parsing import identifiers
from nearkin.tables.parsing.dataset import Dataset
from nearkin.tables.parsing.profiles import sort_non_missing
from nearkin.tables.schema.arrays import get_level_indices, to_floats
from nearkin.tables.schema.normalization import format_value
from nearkin.tables.schema.schema import Column, Outcome

ContingencyTable = NDArray[np.int64]  # the column's values × the outcome's levels

_MIN_EVIDENCE_NATS = 18  # plus the multiplicity penalty; about 35 balanced labels
_PERFECT_PREDICTOR_DISCOUNT_NATS = 4  # an error-free binary or categorical column needs about 28 labels
_MIN_HINTED_EVIDENCE_NATS = 7  # applies if the header or the missingness pattern also suggests leakage
_MIN_THRESHOLD_EVIDENCE_NATS = 130  # about 190 labels, by which the best legitimate markers make an error
_LABEL_ENTROPY_PENALTY = 5  # a binary or categorical column must explain 80% of the entropy
_SCORE_ENTROPY_PENALTY = 10  # an ordinal score must explain 90%, since clinical scores are more accurate
_MAX_ORDINAL_LEVELS = 20  # a numeric column with more distinct values is treated as continuous
_MAX_OVERLAP_EFFECT_SIZE = 3.7  # Cohen's d below which normal distributions overlap, so a clean split is a threshold
_MIN_SEPARATION_EFFECT_SIZE = 5  # Cohen's d from which a column counts as evidence of clusters
_MIN_BIMODAL_EFFECT_SIZE = 7  # Cohen's d from which a single separating column is excluded


@dataclass(frozen=True)
class Leak:
    """Evidence of leakage in one column."""

    column: str
    reason: str  # completes "It ..."
    suspected_leakage: bool = True  # if false, the column is used, with a warning
    value: str | None = None  # the level that determines the outcome, if only one does


@dataclass(frozen=True)
class _OutcomeSample:
    """The data that all tests against one outcome share."""

    outcome: Outcome
    rows_by_level: list[NDArray[np.int64]]  # labeled row indices, one for each person
    unlabeled_mask: NDArray[np.bool_]
    multiplicity_penalty: float  # Bonferroni correction in nats: the log of the number of tests


def find_leaks(dataset: Dataset, confirmed_names: Collection[str] = ()) -> list[Leak]:
    """Return the most severe leak of each unconfirmed column that has one.

    Display-only columns are tested too, because annotators must be blind to the outcome.
    """
    schema = dataset.schema
    columns = dataset.list_card_columns()
    leaks: dict[str, Leak] = {}
    for outcome, labels in zip(schema.outcomes, dataset.labels.T, strict=True):
        labeled_rows = np.flatnonzero(labels >= 0)
        if dataset.groups is not None:  # rows of one person are not independent evidence
            labeled_rows = labeled_rows[np.unique(dataset.groups[labeled_rows], return_index=True)[1]]
        if _compute_total_entropy(np.bincount(labels[labeled_rows])) < _MIN_HINTED_EVIDENCE_NATS:
            continue
        multiplicity_penalty = math.log(max(len(columns) * len(schema.outcomes), 1))
        rows_by_level = [labeled_rows[labels[labeled_rows] == level] for level in range(len(outcome.levels))]
        sample = _OutcomeSample(outcome, rows_by_level, labels < 0, multiplicity_penalty)
        tests = [
            _LeakageTest(column, values, sample) for column, values in columns if column.name not in confirmed_names
        ]
        for leak in _iter_outcome_leaks(tests):
            if leak.column not in leaks or leak.suspected_leakage > leaks[leak.column].suspected_leakage:
                leaks[leak.column] = leak
    return [leaks[column.name] for column, _ in columns if column.name in leaks]


def _iter_outcome_leaks(tests: list[_LeakageTest]) -> Iterator[Leak]:
    # Leakage affects single columns. If several measurements separate the levels, the patients form real clusters.
    measurements = [test for test in tests if test.is_measurement]
    separating_count = sum(test.separation[0] >= _MIN_SEPARATION_EFFECT_SIZE for test in measurements)
    is_clustered = separating_count >= 3 or (separating_count == 2 and len(measurements) <= 4)
    sources = []
    for test in tests:
        reason = test.check_missingness() or test.check_header()
        if not reason and not (is_clustered and test.is_measurement):
            reason = test.check_levels() or test.check_measurement()
        if reason:
            sources.append(test)
            yield Leak(test.column.name, reason)
        elif not is_clustered and (possible_leak := test.detect_possible_leak()):
            yield possible_leak
    for source in [source for source in sources if 2 < len(source.values) <= _MAX_ORDINAL_LEVELS][:10]:
        for test in tests:
            if test.is_recoding_of(source):
                yield Leak(test.column.name, f"is a recoding of {format_value(source.column.name)}, which is held out")


def _compute_total_entropy(counts: ContingencyTable) -> float:
    """Return the entropy of each row of `counts` times the row's total, summed over rows, in nats."""
    return _sum_n_log_n(counts.sum(axis=-1)) - _sum_n_log_n(counts)


def _sum_n_log_n(counts: ContingencyTable) -> float:
    return float(np.vdot(counts, np.log(np.maximum(counts, 1))))


def _compute_evidence(counts: ContingencyTable, penalty: float) -> float:
    return (
        _compute_total_entropy(counts.sum(axis=0))
        - penalty * _compute_total_entropy(counts)
        - len(counts) * math.log(counts.shape[1])
    )


def _is_perfect_predictor(counts: ContingencyTable) -> bool:
    return bool(counts.max(axis=1).sum() == counts.sum())


def _iter_one_vs_rest_tables(counts: ContingencyTable) -> Iterator[ContingencyTable]:
    yield counts
    if counts.shape[1] > 2:
        totals = counts.sum(axis=1)
        yield from (np.column_stack([level_counts, totals - level_counts]) for level_counts in counts.T)


class _LeakageTest:
    """Tests of one column against one outcome, on labeled rows. Each `check_*` method returns a reason or None."""

    def __init__(self, column: Column, series: pl.Series, sample: _OutcomeSample) -> None:
        self.column, self.series, self.sample, self.outcome = column, series.alias(""), sample, sample.outcome
        self.is_text = column.kind == "category"
        # Display-only text has no levels.
        self.texts = sorted(column.levels or self.series.drop_nulls().unique()) if self.is_text else []
        numbers = self._get_numbers()
        has_same_missingness = np.count_nonzero(sample.unlabeled_mask) >= 5 and np.array_equal(
            np.isnan(numbers), sample.unlabeled_mask
        )
        self.min_hinted_evidence = sample.multiplicity_penalty + _MIN_HINTED_EVIDENCE_NATS
        self.min_evidence = (
            self.min_hinted_evidence if has_same_missingness else sample.multiplicity_penalty + _MIN_EVIDENCE_NATS
        )
        self.values, self.counts = _build_contingency_table([numbers[rows] for rows in sample.rows_by_level])
        self.is_measurement = not self.is_text and len(self.values) > max(2, len(self.outcome.levels))
        non_missing_counts = self.counts.sum(axis=0)
        # Row 0 counts missing values and row 1 the others, by outcome level.
        self.missingness_counts: ContingencyTable = np.array(
            [[len(rows) for rows in sample.rows_by_level] - non_missing_counts, non_missing_counts]
        )

    def _get_numbers(self) -> NDArray[np.float64]:
        """Return each patient's value, or its index in `texts`. Caching it would double the cohort's memory."""
        return to_floats(get_level_indices(self.series, self.texts) if self.is_text else self.series)

    def _format_level(self, level: int) -> str:
        return f"{format_value(self.outcome.name)} is {format_value(self.outcome.levels[level])}"

    def check_missingness(self) -> str | None:
        if not self.missingness_counts[0].any():
            return None
        totals = self.missingness_counts.sum(axis=0)
        for row, state, min_fraction in (
            (self.missingness_counts[1], "filled in", 0.5),
            (self.missingness_counts[0], "blank", 0.8),
        ):
            level = int(row.argmax())
            if row[level] >= min_fraction * totals[level] and self._is_one_sided(row, totals):
                return f"is {state} only where {self._format_level(level)} ({row[level]:,} of {row.sum():,} patients)"
        if any(
            _compute_evidence(counts, _LABEL_ENTROPY_PENALTY) >= self.min_evidence
            for counts in _iter_one_vs_rest_tables(self.missingness_counts)
        ):
            return f"tells {format_value(self.outcome.name)} by whether it is blank"
        return None

    def _is_one_sided(self, row: ContingencyTable, totals: ContingencyTable) -> bool:
        """Return whether 99% of `row` is at one level, and a likelihood-ratio test against prevalence passes."""
        level = row.argmax()
        if not row[level] or row[level] < 0.99 * row.sum():
            return False
        prevalence, other_count = totals[level] / totals.sum(), row.sum() - row[level]
        log_likelihood_ratio = (
            -row[level] * math.log(prevalence)
            - (other_count and other_count * math.log(1 - prevalence))
            - _compute_total_entropy(row)
        )
        return bool(log_likelihood_ratio >= self.min_evidence)

    def check_header(self) -> str | None:
        """Test a column whose header suggests follow-up or death, which predict less than legitimate markers do."""
        if not (description := identifiers.classify_follow_up_header(self.column.name)) or not len(self.values):
            return None
        cumulative_counts = self.counts.sum(axis=1).cumsum()
        quartile_counts = np.add.reduceat(
            self.counts, np.unique(np.searchsorted(cumulative_counts, cumulative_counts[-1] * np.arange(4) / 4))
        )
        counts = np.vstack([quartile_counts if self.is_measurement else self.counts, self.missingness_counts[0]])
        if _compute_evidence(counts, 1) >= max(
            _MIN_HINTED_EVIDENCE_NATS, 0.05 * _compute_total_entropy(counts.sum(axis=0))
        ):
            return (
                f"looks like {description}, which is known only afterwards, and goes with "
                f"{format_value(self.outcome.name)}"
            )
        return None

    def check_levels(self) -> str | None:
        if len(self.values) < 2:
            return None
        counts, penalty, min_evidence = self.counts, _LABEL_ENTROPY_PENALTY, self.min_evidence
        if self.is_measurement:
            penalty, min_evidence = _SCORE_ENTROPY_PENALTY, 2 * min_evidence
            # compare the mode with the rest, as for a day count that is 0 without the outcome
            if len(counts) > _MAX_ORDINAL_LEVELS:
                mode_counts = counts[counts.sum(axis=1).argmax()]
                counts = np.vstack([mode_counts, counts.sum(axis=0) - mode_counts])
        for table in _iter_one_vs_rest_tables(counts) if self.is_text or len(self.values) == 2 else [counts]:
            discount = _PERFECT_PREDICTOR_DISCOUNT_NATS * (not self.is_measurement and _is_perfect_predictor(table))
            if _compute_evidence(table, penalty) >= max(min_evidence - discount, self.min_hinted_evidence):
                accuracy_text = f"{table.max(axis=1).sum():,} of {table.sum():,} patients"
                target_text = (
                    format_value(self.outcome.name)
                    if table is counts
                    else f"one level of {format_value(self.outcome.name)}"
                )
                return f"alone tells {target_text} for {accuracy_text}"
        return None

    @cached_property
    def separation(self) -> tuple[float, float, int]:
        """Return (Cohen's d, entropy in nats, level) of the level that one threshold best separates, or zeros."""
        best_separation = (0.0, 0.0, 0)
        totals = self.counts.sum(axis=1)
        for level, level_counts in enumerate(self.counts.T):
            rows, other_rows = np.flatnonzero(level_counts), np.flatnonzero(totals - level_counts)
            if len(rows) and len(other_rows) and (rows[-1] < other_rows[0] or other_rows[-1] < rows[0]):
                scales = [self.values, np.log(self.values)] if self.values[0] > 0 else [self.values]
                distance = max(_compute_effect_size(values, level_counts, totals - level_counts) for values in scales)
                nats = _compute_total_entropy(np.array([level_counts.sum(), totals.sum() - level_counts.sum()]))
                best_separation = (
                    max(best_separation, (distance, nats, level)) if nats >= self.min_evidence else best_separation
                )
        return best_separation

    def check_measurement(self) -> str | None:
        if not self.is_measurement:
            return None
        distance, nats, level = self.separation
        patient_count = int(self.counts.sum())
        # Use a lower confidence bound of the effect size: the estimate minus two standard errors.
        if nats and distance * (1 - math.sqrt(2 / patient_count)) >= _MIN_BIMODAL_EFFECT_SIZE:
            return f"falls into two tight clumps, by whether {self._format_level(level)} ({patient_count:,} patients)"
        if nats >= _MIN_THRESHOLD_EVIDENCE_NATS and distance < _MAX_OVERLAP_EFFECT_SIZE:
            return (
                f"seems to define the outcome: one threshold tells for {patient_count:,} patients if "
                f"{self._format_level(level)}"
            )
        return None

    def detect_possible_leak(self) -> Leak | None:
        """Return a pattern that a legitimate predictor can also produce, for the admin to review, or None."""
        name, totals = self.column.name, self.counts.sum(axis=0)
        if self.is_measurement:
            _, nats, level = self.separation
            reason = f"tells without one error whether {self._format_level(level)}"
            return Leak(name, reason, suspected_leakage=False) if nats >= 2 * self.min_evidence else None
        sizes = self.counts.sum(axis=1)
        if _is_perfect_predictor(self.counts) and _compute_evidence(self.counts, 1) >= self.min_hinted_evidence:
            reason = (
                f"matches {format_value(self.outcome.name)} for all {sizes.sum():,} known patients, too few to be sure"
            )
            return Leak(name, reason, suspected_leakage=False)
        for row in sorted(np.flatnonzero(self.counts.max(axis=1) >= 0.99 * sizes), key=lambda row: -sizes[row]):
            if sizes[row] >= 50 and self._is_one_sided(self.counts[row], totals):
                number, level = self.values[row], int(self.counts[row].argmax())
                value = self.texts[int(number)] if self.is_text else f"{number:g}"
                reason = f"settles the outcome where it is {format_value(value)}: {self._format_level(level)} for "
                reason += f"{self.counts[row, level]:,} of {sizes[row]:,} patients"
                if identifiers.has_follow_up_levels(self.column.levels) and _compute_evidence(self.counts, 1.5) > 0:
                    return Leak(name, f"has levels that speak of death or follow-up, and {reason}")
                return Leak(name, reason, suspected_leakage=False, value=value)
        return None

    def is_recoding_of(self, source: _LeakageTest) -> bool:
        """Return whether this binary column is a function of the levels of `source`, as a one-hot column is."""
        if len(self.values) != 2:
            return False
        labeled_rows = np.concatenate(self.sample.rows_by_level)
        flags, levels = self._get_numbers()[labeled_rows], source._get_numbers()[labeled_rows]
        _, table = _build_contingency_table([levels[flags == flag] for flag in self.values])
        counts = np.pad(table, ((0, len(source.values) - len(table)), (0, 0)))
        return not counts.min(axis=1).any() and _compute_evidence(counts, 1) >= self.min_evidence


def _build_contingency_table(groups: list[NDArray[np.float64]]) -> tuple[NDArray[np.float64], ContingencyTable]:
    """Return the sorted distinct non-NaN values, and their counts with shape (value_count, group_count)."""
    sorted_groups = list(map(sort_non_missing, groups))
    values = np.unique(np.concatenate(sorted_groups))
    counts = np.array([group.searchsorted(values, "right") for group in sorted_groups])
    counts[:, 1:] -= counts[:, :-1]
    return values, counts.T


def _compute_effect_size(
    values: NDArray[np.float64], first_counts: NDArray[np.int64], second_counts: NDArray[np.int64]
) -> float:
    """Return Cohen's d, with pooled standard deviation, of two groups given as counts of each of `values`."""
    means = [np.average(values, weights=counts) for counts in (first_counts, second_counts)]
    squares = first_counts @ (values - means[0]) ** 2 + second_counts @ (values - means[1]) ** 2
    return (
        float(abs(means[0] - means[1]) / math.sqrt(squares / (first_counts.sum() + second_counts.sum())))
        if squares
        else math.inf
    )
