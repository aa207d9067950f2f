"""Rule proposal by general-to-specific beam search."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from nearkin.concepts.arrays import IncidenceMatrix, Ints
from nearkin.concepts.refinement import refine_rule
from nearkin.concepts.rules import Condition, EventCode, Rule
from nearkin.concepts.sample import INITIAL_WINDOW_DAYS
from nearkin.concepts.scoring import RuleScorer

ROOT_CHILD_COUNT = 16  # specializations tried for the empty rule
BEAM_WIDTH = 6  # rules kept at each length
CHILD_COUNT = 4  # specializations tried for any other rule
MAX_CANDIDATE_CONDITIONS = 40  # candidates from each source: codes, recent codes and thresholds
MAX_SEEDS = 6  # single codes, at most one per kind, from which groups are grown


def propose_rules(scorer: RuleScorer, max_conditions: int, on_progress: Callable[[], None]) -> list[Rule]:
    """Return the rules found with a positive score, best first. `on_progress` is called often, and may raise."""
    rules_by_coverage: dict[bytes, Rule] = {}  # deduplicates rules with equal coverage
    beam = [Rule()]
    for length in range(1, max_conditions + 1):
        new_rules: dict[bytes, Rule] = {}
        for parent in beam:
            for child in _iter_child_rules(
                scorer, parent, CHILD_COUNT if parent.conditions else ROOT_CHILD_COUNT, on_progress
            ):
                covered_mask = scorer.records.compute_coverage(child)
                key = np.packbits(covered_mask ^ covered_mask[0]).tobytes()  # a rule and its complement share a key
                if key not in rules_by_coverage or scorer.score_rule(child) > scorer.score_rule(rules_by_coverage[key]):
                    rules_by_coverage[key] = child
                    if len(child.conditions) == length:
                        new_rules[key] = child
        beam = sorted(new_rules.values(), key=scorer.score_rule, reverse=True)[:BEAM_WIDTH]
    return sorted(
        (rule for rule in rules_by_coverage.values() if scorer.score_rule(rule) > 0),
        key=scorer.score_rule,
        reverse=True,
    )


def revise_rule(scorer: RuleScorer, rule: Rule, max_conditions: int, on_progress: Callable[[], None]) -> Rule:
    """Return the best refinement of `rule`, allowing the removal of one condition and the addition of one."""
    generalizations = map(rule.remove_condition, range(len(rule.conditions))) if len(rule.conditions) > 1 else ()
    rule = max((refine_rule(scorer, candidate) for candidate in (rule, *generalizations)), key=scorer.score_rule)
    specializations = _iter_child_rules(scorer, rule, 1, on_progress) if len(rule.conditions) < max_conditions else ()
    return max([rule, *specializations], key=scorer.score_rule)


def _iter_child_rules(
    scorer: RuleScorer, parent: Rule, max_count: int, on_progress: Callable[[], None]
) -> Iterator[Rule]:
    """Yield refined specializations of `parent` by one condition. Refinement may expand its code into a group."""
    used_codes: set[tuple[EventCode, bool]] = set()
    candidates, seeds = _list_candidate_conditions(scorer, parent)
    for conditions, limit in ((candidates, max_count), (seeds, len(seeds))):
        # Skip codes of a group or measurement that was just refined, since they would converge to the same rule.
        unused_conditions = (
            condition
            for condition in conditions
            if not used_codes.issuperset((code, condition.below) for code in condition.codes)
        )
        for new_condition in islice(unused_conditions, limit):
            on_progress()
            refined_rule = refine_rule(scorer, parent.add_condition(new_condition))
            used_codes.update(
                (code, new_condition.below) for code in (*new_condition.codes, *refined_rule.conditions[-1].codes)
            )
            yield refined_rule


def _list_candidate_conditions(scorer: RuleScorer, parent: Rule) -> tuple[list[Condition], list[Condition]]:
    """Return the conditions that add evidence, best first, and the seeds: the best code of each groupable kind.

    Seeds need not add evidence, since one code of a large group covers few patients until the group has grown.
    """
    sample, codes = scorer.sample, scorer.records.codes
    covered_mask = scorer.records.compute_coverage(parent)
    parent_evidence = scorer.compute_evidence(scorer.count_patients(covered_mask))[0]

    def rank_items(incidence: IncidenceMatrix) -> tuple[Ints, Ints]:
        """Return the covered patients' items by descending evidence, and the top items that improve on `parent`."""
        counts = scorer.count_items(incidence, covered_mask)
        observed_items = np.flatnonzero(counts.any(axis=0))
        evidence = scorer.compute_evidence(counts[:, observed_items])
        order = np.argsort(-evidence, kind="stable")
        return observed_items[order], observed_items[
            order[evidence[order] > parent_evidence][:MAX_CANDIDATE_CONDITIONS]
        ]

    thresholds, threshold_incidence = sample.thresholds
    ranked_codes, best_codes = rank_items(sample.get_incidence(None))
    candidates = [
        *map(Condition, scorer.groups),
        *(thresholds[index] for index in rank_items(threshold_incidence)[1]),
        *(Condition((codes[code],)) for code in best_codes),
        *(
            Condition((codes[code],), recent=INITIAL_WINDOW_DAYS)
            for code in rank_items(sample.get_incidence(INITIAL_WINDOW_DAYS))[1]
        ),
    ]
    candidates = [condition for condition in candidates if condition not in parent.conditions]
    parent_codes = [scorer.records.index_by_code[code] for code in parent.codes]
    other_codes = ranked_codes[~np.isin(ranked_codes, parent_codes)]
    first_indices = np.sort(np.unique(sample.kind_indices[other_codes], return_index=True)[1])
    seeds = (Condition((codes[code],)) for code in other_codes[first_indices])
    return (
        sorted(candidates, key=lambda condition: -scorer.score_rule(parent.add_condition(condition))),
        list(filter(sample.can_group, seeds))[:MAX_SEEDS],
    )
