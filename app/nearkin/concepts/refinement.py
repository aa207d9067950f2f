"""Local search over one rule's code groups, thresholds, time relations and conditions."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from nearkin.concepts.grouping import optimize_code_group
from nearkin.concepts.rules import Link, Rule
from nearkin.concepts.sample import TIME_WINDOWS_DAYS, round_thresholds
from nearkin.concepts.scoring import RuleScorer

MAX_PASSES = 4  # upper bound on the rounds of coordinate ascent


def refine_rule(scorer: RuleScorer, rule: Rule) -> Rule:
    """Return a rule that scores at least as high as `rule`, by coordinate ascent over its links and conditions."""
    visited_conditions: set[tuple[Rule, int]] = set()
    for _ in range(MAX_PASSES):
        previous_rule = rule
        rule = max([rule, *_iter_link_variants(scorer, rule)], key=scorer.score_rule)
        for index in reversed(range(len(rule.conditions))):
            if (rule, index) not in visited_conditions:
                rule = max([rule, *_list_window_variants(rule, index)], key=scorer.score_rule)
                rule = max([rule, *_iter_condition_variants(scorer, rule, index)], key=scorer.score_rule)
                visited_conditions.add((rule, index))
        if len(rule.conditions) > 1:
            rule = max([rule, *map(rule.remove_condition, range(len(rule.conditions)))], key=scorer.score_rule)
        if rule == previous_rule:
            break
    return rule


def _iter_condition_variants(scorer: RuleScorer, rule: Rule, index: int) -> Iterator[Rule]:
    condition = rule.conditions[index]
    if condition.limit is not None:
        yield from _optimize_threshold(scorer, rule, index)
    elif scorer.sample.can_group(condition):
        yield optimize_code_group(scorer, rule, index)


def _optimize_threshold(scorer: RuleScorer, rule: Rule, index: int) -> Iterator[Rule]:
    """Yield `rule` with the best rounded threshold, scoring all from cumulative counts of per-patient extremes."""
    records, condition = scorer.records, rule.conditions[index]
    entries = records.filter_entries(rule.update_condition(index, limit=None).conditions[index])
    entries = entries[
        records.compute_coverage(rule.remove_condition(index))[records.patient[entries]]
        & ~np.isnan(records.value[entries])
    ]
    entries = records.filter_linked_entries(rule, index, entries)
    if not len(entries):
        return
    extreme_values = np.full(records.patient_count, np.nan)
    (np.fmin if condition.below else np.fmax).at(extreme_values, records.patient[entries], records.value[entries])
    measured_rows = np.flatnonzero(~np.isnan(extreme_values))
    limits = np.unique(round_thresholds(extreme_values[measured_rows]))
    flat_indices = scorer.cell_indices[measured_rows] * (len(limits) + 1) + np.searchsorted(
        limits, extreme_values[measured_rows], "right"
    )
    cumulative_counts = (
        np.bincount(flat_indices, minlength=scorer.cell_count * (len(limits) + 1))
        .reshape(scorer.cell_count, -1)
        .cumsum(axis=1)
    )
    covered_counts = (
        cumulative_counts[:, :-1] if condition.below else cumulative_counts[:, -1:] - cumulative_counts[:, :-1]
    )
    yield rule.update_condition(index, limit=float(limits[scorer.compute_evidence(covered_counts).argmax()]))


def _list_window_variants(rule: Rule, index: int) -> list[Rule]:
    return (
        []
        if rule.conditions[index].is_attribute
        else [rule.update_condition(index, recent=window_days) for window_days in (None, *TIME_WINDOWS_DAYS)]
    )


def _iter_link_variants(scorer: RuleScorer, rule: Rule) -> Iterator[Rule]:
    """Yield `rule` without each link, and with the best time relation for each pair of event conditions."""
    records = scorer.records
    for link in rule.links:
        yield Rule(rule.conditions, tuple(other for other in rule.links if other != link))
    event_conditions = [
        (index, condition) for index, condition in enumerate(rule.conditions) if not condition.is_attribute
    ]
    for (index, condition), (other_index, other) in combinations(event_conditions, 2):
        if not set(condition.codes).isdisjoint(other.codes):
            continue
        retained_links = tuple(
            link for link in rule.links if {link.first, link.second}.isdisjoint((index, other_index))
        )
        entries = records.filter_entries(condition)
        entries = entries[records.compute_coverage(Rule(rule.conditions, retained_links))[records.patient[entries]]]
        nearest_events = records.find_nearest_events(entries, other)
        links = [Link(index, other_index, False, window_days) for window_days in TIME_WINDOWS_DAYS]
        links += [
            Link(*pair, True, window_days)
            for pair in ((index, other_index), (other_index, index))
            for window_days in (None, *TIME_WINDOWS_DAYS)
        ]
        counts = [
            scorer.count_patients(
                records.build_patient_mask(entries[nearest_events.match_link(link, link.first == index)])
            )
            for link in links
        ]
        yield Rule(rule.conditions, (*retained_links, links[scorer.compute_evidence(np.hstack(counts)).argmax()]))
