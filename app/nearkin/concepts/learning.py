"""The outer loop of the VISTA rule learner: greedily add the proposed rule that most improves the classifier."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from nearkin.concepts.grouping import list_group_splits
from nearkin.concepts.network import RulePatterns, TanClassifier, find_unique_rows
from nearkin.concepts.records import EventArrays
from nearkin.concepts.refinement import refine_rule
from nearkin.concepts.rules import Rule, list_code_groups
from nearkin.concepts.sample import SearchSample
from nearkin.concepts.scoring import RuleScorer, assign_strata
from nearkin.concepts.search import propose_rules, revise_rule
from nearkin.concepts.splitting import DataSplit
from nearkin.core.types import Bools

MAX_CANDIDATE_RULES = 24  # top proposals per iteration that are evaluated by refitting the classifier


@dataclass(frozen=True)
class RuleLearningConfig:
    """The hyperparameters of `learn_rules`."""

    grouped_kinds: Collection[str] = ()  # event kinds whose codes may be grouped; empty gives plain VISTA
    margin: float = 0.01  # relative increase in AUC-PR that a rule must give
    max_rules: int = 20
    max_conditions: int = 3


class AucPrScores(NamedTuple):
    """Area under the precision-recall curve on each set, for the classifier fitted to the training set."""

    training: float
    tuning: float


@dataclass(frozen=True)
class AcceptedRule:
    """A rule, with the AUC-PR without and with it at the time of its last revision."""

    rule: Rule
    before: AucPrScores
    after: AucPrScores


def learn_rules(
    records: EventArrays,
    cases: Bools,
    split: DataSplit,
    config: RuleLearningConfig,
    on_progress: Callable[[int], None] = lambda rules: None,
) -> list[AcceptedRule]:
    """Return the rules accepted for predicting `cases`, a mask of shape (patient_count,).

    Only the training and tuning sets of `split` are read, and each must contain a case. `on_progress` is called
    frequently with the current rule count, and may raise to cancel.
    """
    if not records.codes:
        return []
    learner = _Learner(
        records.select_patients(split.used_for_selection),
        cases[split.used_for_selection],
        split.training[split.used_for_selection],
        config,
    )
    visited_rule_sets = {frozenset[Rule]()}
    for _ in range(2 * config.max_rules):  # a later rule can displace an earlier one
        notify_progress = partial(on_progress, len(learner.accepted_rules))
        if len(learner.accepted_rules) == config.max_rules or not learner.add_best_rule(notify_progress):
            break
        learner.revise_rules(notify_progress)
        if frozenset(learner.rules) in visited_rule_sets:
            break
        visited_rule_sets.add(frozenset(learner.rules))
    return learner.accepted_rules


class _Learner:
    def __init__(self, records: EventArrays, cases: Bools, training_mask: Bools, config: RuleLearningConfig) -> None:
        self.config, self.training_mask = config, training_mask
        self.selection_sample = SearchSample(records, cases, config.grouped_kinds)
        self.training_sample = SearchSample(
            records.select_patients(training_mask), cases[training_mask], config.grouped_kinds
        )
        self.accepted_rules: list[AcceptedRule] = []
        self._get_coverage, self._get_auc_pr = lru_cache(200)(EventArrays.compute_coverage), cache(self._compute_auc_pr)
        self._get_scorer = lru_cache(4)(self._build_scorer)

    @property
    def rules(self) -> list[Rule]:
        return [accepted_rule.rule for accepted_rule in self.accepted_rules]

    def add_best_rule(self, on_progress: Callable[[], None]) -> bool:
        """Add the best acceptable proposal, and return whether there was one.

        The search reads only the training set, so the tuning set is an independent check of its proposals.
        """
        rules = self.rules
        proposals = propose_rules(
            self._get_scorer(self.training_sample, tuple(rules)), self.config.max_conditions, on_progress
        )
        candidates = [
            candidate
            for rule in proposals[:MAX_CANDIDATE_RULES]
            if rule not in rules and (candidate := self._evaluate_candidate(rule, rules))
        ]
        if candidates:
            self.accepted_rules.append(max(candidates, key=lambda candidate: sum(candidate.after)))
        return bool(candidates)

    def revise_rules(self, on_progress: Callable[[], None]) -> None:
        """Revise each rule given the others, using the training and tuning sets so that rare codes have more data.

        A revision must exceed the same margin as a new rule. Rules that have become redundant are removed.
        """
        for improve_rule in (
            partial(revise_rule, max_conditions=self.config.max_conditions, on_progress=on_progress),
            refine_rule,
        ):
            previous_rules = self.rules
            for index in reversed(range(len(self.accepted_rules))):
                on_progress()
                other_rules = self.rules
                rule = other_rules.pop(index)
                scorer = self._get_selection_scorer(other_rules)
                revised_rule = improve_rule(scorer, rule)
                if scorer.score_rule(revised_rule) <= 0:
                    del self.accepted_rules[index]
                elif revised_rule != rule and (candidate := self._evaluate_candidate(revised_rule, other_rules)):
                    self.accepted_rules[index] = candidate
            self._merge_rules(on_progress)
            self._split_rules(on_progress)
            if self.rules == previous_rules:
                break

    def _merge_rules(self, on_progress: Callable[[], None]) -> None:
        """Replace the newest rule and an earlier one by a single rule that scores higher: either one, or both
        conjoined.
        """
        for index in range(len(self.accepted_rules) - 1):
            on_progress()
            *other_rules, last_rule = self.rules
            earlier_rule = other_rules.pop(index)
            scorer = self._get_selection_scorer(other_rules)
            merges = [earlier_rule, earlier_rule.merge_rule(last_rule)]
            if earlier_rule.codes & last_rule.codes:
                merges += [refine_rule(scorer, earlier_rule), refine_rule(scorer, last_rule)]
            merged_rule = max(
                (rule for rule in merges if len(rule.conditions) <= self.config.max_conditions), key=scorer.score_rule
            )
            if scorer.score_rule(merged_rule) > self._score_rules([earlier_rule, last_rule], other_rules) and (
                candidate := self._evaluate_candidate(merged_rule, other_rules)
            ):
                self.accepted_rules[index] = candidate
                self.accepted_rules.pop()
                return

    def _split_rules(self, on_progress: Callable[[], None]) -> None:
        """Split a rule's group into two rules if that scores higher, since greedy growth pools unequal effects."""
        for index in range(len(self.accepted_rules)):
            other_rules = self.rules
            rule = other_rules.pop(index)
            group_indices = [
                condition_index for condition_index, condition in enumerate(rule.conditions) if len(condition.codes) > 1
            ]
            if not group_indices or len(self.accepted_rules) == self.config.max_rules:
                continue
            on_progress()
            scorer = self._get_selection_scorer(other_rules)
            splits = (
                pair for condition_index in group_indices for pair in list_group_splits(scorer, rule, condition_index)
            )
            strong_rule, weak_rule = max(splits, key=partial(self._score_rules, other_rules=other_rules))
            if self._score_rules([strong_rule, weak_rule], other_rules) > scorer.score_rule(rule):
                strong_result, weak_result = (
                    self._evaluate_candidate(strong_rule, other_rules),
                    self._evaluate_candidate(weak_rule, [*other_rules, strong_rule]),
                )
                if strong_result and weak_result:
                    self.accepted_rules[index] = strong_result
                    self.accepted_rules.append(weak_result)

    def _score_rules(self, rules: Sequence[Rule], other_rules: list[Rule]) -> float:
        """Return the total score of adding `rules` to `other_rules` sequentially."""
        return sum(
            self._get_selection_scorer([*other_rules, *rules[:index]]).score_rule(rule)
            for index, rule in enumerate(rules)
        )

    def _evaluate_candidate(self, rule: Rule, other_rules: list[Rule]) -> AcceptedRule | None:
        """Return `rule` with its scores if it raises training and tuning AUC-PR by the margin, and otherwise None."""
        before, after = self._get_auc_pr(tuple(other_rules)), self._get_auc_pr((*other_rules, rule))
        is_accepted = all(new > old * (1 + self.config.margin) for new, old in zip(after, before, strict=True))
        return AcceptedRule(rule, before, after) if is_accepted else None

    def _build_coverage_matrix(self, sample: SearchSample, rules: Sequence[Rule]) -> Bools:
        masks = [self._get_coverage(sample.records, rule) for rule in rules]
        return np.array(masks, dtype=bool).reshape(len(rules), sample.records.patient_count).T

    def _compute_auc_pr(self, rules: tuple[Rule, ...]) -> AucPrScores:
        coverage, labels = (
            self._build_coverage_matrix(self.selection_sample, rules),
            self.selection_sample.cases.astype(int),
        )
        # Encode tuning patients as labels 2 and 3, so that one pass counts both sets.
        patterns = RulePatterns.from_coverage(coverage, labels + 2 * ~self.training_mask, 4)
        training, tuning = (RulePatterns(patterns.coverage, counts) for counts in np.hsplit(patterns.counts, 2))
        network = TanClassifier.fit(training)
        return AucPrScores(network.compute_auc_pr(training, 1), network.compute_auc_pr(tuning, 1))

    def _build_scorer(self, sample: SearchSample, rules: tuple[Rule, ...]) -> RuleScorer:
        unique_patterns, pattern = find_unique_rows(self._build_coverage_matrix(sample, rules))
        counts = np.bincount(2 * pattern + sample.cases, minlength=2 * len(unique_patterns)).reshape(-1, 2)
        risks = TanClassifier.fit(RulePatterns(unique_patterns, counts)).predict(unique_patterns)[:, 1]
        return RuleScorer(sample, assign_strata(risks, counts)[pattern], list_code_groups(rules))

    def _get_selection_scorer(self, rules: list[Rule]) -> RuleScorer:
        return self._get_scorer(self.selection_sample, tuple(rules))
