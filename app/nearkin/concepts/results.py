"""The result of rule learning and an admin's decisions on it, neither of which contains patient ids.

Both are stored as JSON, so new fields need defaults.
"""

import hashlib
from collections.abc import Mapping
from typing import Self

import numpy as np
from pydantic import BaseModel
from pydantic_core import to_json

from nearkin.concepts.learning import AcceptedRule
from nearkin.concepts.network import RulePatterns, decode_bits, to_bits
from nearkin.concepts.rules import CodeGroup, EventCode, Rule, list_code_groups
from nearkin.core.types import Bools

MIN_SAME_GROUP_JACCARD = 0.7  # minimum Jaccard index for a relearned group to inherit a decision


class PatternCounts(BaseModel):
    """The stored form of `RulePatterns`, with each pattern as an integer whose bit i is set if rule i holds."""

    patterns: list[int]
    counts: list[list[int]]

    @classmethod
    def from_patterns(cls, patterns: RulePatterns) -> Self:
        """Pack `patterns` for storage."""
        return cls(patterns=to_bits(patterns.coverage).tolist(), counts=patterns.counts.tolist())

    def to_patterns(self, rule_count: int, level_count: int) -> RulePatterns:
        """Unpack the counts for `rule_count` rules and `level_count` outcome levels."""
        coverage = decode_bits(np.array(self.patterns, dtype=np.int64), rule_count)
        return RulePatterns(coverage, np.array(self.counts, dtype=np.int64).reshape(-1, level_count))


class RuleSet(BaseModel):
    """Learned rules, with sufficient statistics to refit the classifier and test any subset of them."""

    admitted: list[AcceptedRule]
    support: list[int]  # covered patients per rule, including those with an unknown outcome
    spent: PatternCounts  # the selection set: training and tuning patients
    held_out: PatternCounts

    @property
    def rules(self) -> list[Rule]:
        """The rules of `admitted`, without their scores."""
        return [accepted_rule.rule for accepted_rule in self.admitted]

    def get_patterns(self, level_count: int) -> tuple[RulePatterns, RulePatterns]:
        """Return the pattern counts of the selection set and of the held-out set."""
        return self.spent.to_patterns(len(self.admitted), level_count), self.held_out.to_patterns(
            len(self.admitted), level_count
        )


class CodeLabel(BaseModel):
    """A code's display name, unit and patient count."""

    code: EventCode
    name: str | None  # None if the code has no name
    unit: str | None
    patients: int


class SampleSizes(BaseModel):
    """Patient counts in total, among cases, and in each part of the data split."""

    patients: int
    cases: int
    training: int
    tuning: int
    held_out: int


class RuleLearningResult(BaseModel):
    """The stored output of one rule learning run."""

    outcome: str
    levels: list[str]
    level: str
    id_column: str
    gap_days: float
    share_in_gap: float  # fraction of the pre-index events that `gap_days` excludes
    margin: float
    sizes: SampleSizes
    model: RuleSet
    without_groups: RuleSet | None  # baseline for comparison; None if `model` is itself that baseline
    names: list[CodeLabel]
    group_support: list[int]

    @property
    def groups(self) -> list[CodeGroup]:
        """The code groups that the rules of `model` use, in order of first use."""
        return list_code_groups(self.model.rules)


class ConceptDecision(BaseModel):
    """An admin's custom name for, or rejection of, a rule or group."""

    name: str | None = None
    rejected: bool = False


ConceptDecisions = Mapping[str, ConceptDecision]  # by the id of a group or rule


def compute_concept_id(concept: Rule | CodeGroup) -> str:
    """Return a content hash of `concept`, so that a stale page cannot rename or reject a different concept."""
    document = _serialize_rule(concept) if isinstance(concept, Rule) else concept
    return hashlib.sha256(to_json(document)).hexdigest()[:12]


def _serialize_rule(rule: Rule) -> dict[str, object]:
    """Return the JSON whose hash is the id of `rule`. Decisions are stored by id, so keys and order are fixed."""
    conditions = []
    for condition in rule.conditions:
        limit = None if condition.limit is None else float(condition.limit)
        tests = {"limit": limit, "below": condition.below or None, "recent": condition.recent}
        conditions.append({"codes": condition.codes} | {key: test for key, test in tests.items() if test is not None})
    links = [
        {"first": link.first, "second": link.second, "ordered": link.ordered, "within": link.within}
        for link in rule.links
    ]
    return {key: items for key, items in {"conditions": conditions, "links": links}.items() if items}


def is_rejected(concept: Rule | CodeGroup, decisions: ConceptDecisions) -> bool:
    """Return whether `decisions` reject `concept` itself, regardless of any groups that it uses."""
    return decisions.get(compute_concept_id(concept), ConceptDecision()).rejected


def get_accepted_mask(rules: list[Rule], decisions: ConceptDecisions) -> Bools:
    """Return a mask (rule_count,) of the rules that are not rejected and use no rejected group."""
    concepts: list[list[Rule | CodeGroup]] = [[rule, *list_code_groups([rule])] for rule in rules]
    return np.array([not any(is_rejected(concept, decisions) for concept in parts) for parts in concepts], dtype=bool)


def transfer_decisions(
    decisions: ConceptDecisions, old_groups: list[CodeGroup], new_groups: list[CodeGroup]
) -> dict[str, ConceptDecision]:
    """Return `decisions` with each replaced group's decision moved to the most similar of `new_groups`.

    A match needs a Jaccard index of at least `MIN_SAME_GROUP_JACCARD`.
    """

    def compute_jaccard(first: CodeGroup, second: CodeGroup) -> float:
        return len(set(first) & set(second)) / len({*first, *second})

    new_decisions = dict(decisions)
    for group in (group for group in old_groups if compute_concept_id(group) in decisions and group not in new_groups):
        best_match = max(
            (candidate for candidate in new_groups if compute_concept_id(candidate) not in new_decisions),
            key=lambda candidate: compute_jaccard(group, candidate),
            default=(),
        )
        if compute_jaccard(group, best_match) >= MIN_SAME_GROUP_JACCARD:
            new_decisions[compute_concept_id(best_match)] = new_decisions.pop(compute_concept_id(group))
    return new_decisions
