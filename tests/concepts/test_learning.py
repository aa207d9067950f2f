from concurrent.futures import CancelledError

import numpy as np
import pytest

from nearkin.concepts.learning import RuleLearningConfig, learn_rules
from nearkin.concepts.rules import Condition, EventCode, list_code_groups, list_subgroups
from nearkin.concepts.sample import SearchSample
from tests.concepts import synthetic_records
from tests.concepts.synthetic_records import (
    GROUPED_KINDS,
    SyntheticRecords,
    build_diagnosis_codes,
    build_drug_codes,
    compute_best_jaccard,
)


def assert_groups_recovered(data, rules):
    assert min(compute_best_jaccard(rules, true_group) for true_group in data.true_groups) >= 0.75
    auc_pr, oracle_auc_pr = data.compute_auc_pr(rules)
    assert auc_pr >= 0.93 * oracle_auc_pr


def test_learn_rules_recovers_nested_groups_and_outperforms_plain_vista():
    data = synthetic_records.generate_nested_groups(10)
    rules = data.learn_rules()
    assert_groups_recovered(data, rules)
    groups = list_code_groups(rules)
    assert [list_subgroups(group, groups) for group in groups if list_subgroups(group, groups)] == [
        [data.true_groups[0]]
    ]
    ungrouped_rules = data.learn_rules(kinds=())
    assert not list_code_groups(ungrouped_rules)
    assert data.compute_auc_pr(ungrouped_rules)[0] < data.compute_auc_pr(rules)[0] - 0.03


def test_learn_rules_recovers_overlapping_groups_and_thresholds():
    data = synthetic_records.generate_overlapping_groups(10)
    rules = data.learn_rules()
    assert_groups_recovered(data, rules)
    limits = {
        condition.codes[0]: condition.limit
        for rule in rules
        for condition in rule.conditions
        if condition.limit and not condition.below
    }
    expected = {EventCode("age", "", attribute=True): 75, EventCode("measurement", "creatinine"): 1.5}
    assert limits == pytest.approx(expected, rel=0.03)


def test_learn_rules_reuses_group_across_rules():
    data = SyntheticRecords(10, background_code_count=20)
    is_exposed = data.add_group_events(build_drug_codes(*range(8)), 0.03)
    first, second = (
        data.add_group_events([code], 0.2) for code in (EventCode("sex", "F", True), EventCode("procedure", "surgery"))
    )
    rules = data.simulate_outcomes(0.02, (is_exposed & first, 0.7), (is_exposed & second, 0.4)).learn_rules()
    assert len(rules) == 2
    assert list_code_groups(rules) == [build_drug_codes(*range(8))]


@pytest.mark.parametrize(("ordered", "within"), [(True, None), (False, 30), (True, 90)])
def test_learn_rules_recovers_time_relations(ordered, within):
    data = synthetic_records.generate_temporal_rule(10, ordered, within)
    [rule] = data.learn_rules()
    assert_groups_recovered(data, [rule])
    [link] = rule.links
    assert (link.ordered, link.within) == (ordered, within)
    assert not ordered or rule.conditions[link.first].codes[0].kind == "drug"


def test_learn_rules_recovers_recency_window():
    data = synthetic_records.generate_recency_rule(10)
    assert [rule.conditions for rule in data.learn_rules()] == [(Condition(data.true_groups[0], recent=90),)]


def test_learn_rules_recovers_group_with_rare_outcome():
    data = synthetic_records.generate_rare_outcome(10)
    assert_groups_recovered(data, data.learn_rules())


def test_learn_rules_groups_only_allowed_kinds():
    assert {
        group[0].kind
        for group in list_code_groups(synthetic_records.generate_nested_groups(10).learn_rules(kinds={"diagnosis"}))
    } == {"diagnosis"}


def test_code_similarity_improves_group_recovery(monkeypatch):
    datasets = [synthetic_records.generate_substitute_drugs(seed) for seed in (10, 11)]
    records = datasets[0].records
    similar_codes = SearchSample(records, datasets[0].is_case, GROUPED_KINDS).code_similarity.find_similar_codes(
        records.index_by_code[build_drug_codes(0)[0]]
    )
    assert (
        set(build_drug_codes(*range(1, 6)))
        <= {records.codes[code] for code in similar_codes}
        <= set(build_drug_codes(*range(1, 10)))
    )

    with_contexts = [compute_best_jaccard(data.learn_rules(), data.true_groups[0]) for data in datasets]
    monkeypatch.setattr("nearkin.concepts.contexts.MAX_SIMILAR_CODES", 0)
    assert np.mean(with_contexts) > np.mean(
        [compute_best_jaccard(data.learn_rules(), data.true_groups[0]) for data in datasets]
    )


def test_learn_rules_separates_codes_with_different_effects():
    data = SyntheticRecords(10, 12000)
    strong, weak = (
        data.add_group_events(build_drug_codes(0, 1, 2), 0.04),
        data.add_group_events(build_drug_codes(3, 4, 5), 0.08),
    )
    rules = data.simulate_outcomes(0.02, (strong, 0.5), (weak, 0.2)).learn_rules()
    assert build_drug_codes(0, 1, 2) in list_code_groups(rules)
    auc_pr, oracle_auc_pr = data.compute_auc_pr(rules)
    assert auc_pr >= 0.97 * oracle_auc_pr


def test_accepted_rules_exceed_margin_on_training_and_tuning_sets():
    data = synthetic_records.generate_overlapping_groups(11)
    accepted_rules = learn_rules(data.records, data.is_case, data.split, RuleLearningConfig(GROUPED_KINDS, margin=0.05))
    assert len(accepted_rules) == 2
    assert all(np.all(np.divide(accepted_rule.after, accepted_rule.before) > 1.05) for accepted_rule in accepted_rules)
    assert data.learn_rules(margin=10) == []


def test_learn_rules_rejects_rule_that_fails_on_tuning_set():
    data = SyntheticRecords(10)
    is_exposed = data.add_group_events(build_diagnosis_codes(0), 0.2)
    data.simulate_outcomes(0.05, (is_exposed, 0.6))
    assert data.learn_rules()
    data.is_case[data.split.tuning] = ~is_exposed[data.split.tuning] & (data.rng.random(data.split.tuning.sum()) < 0.2)
    assert data.learn_rules() == []


def test_learn_rules_ignores_held_out_and_unknown_outcomes():
    data = synthetic_records.generate_nested_groups(11)
    rules = data.learn_rules()
    data.is_case[~data.split.used_for_selection] ^= True
    assert data.learn_rules() == rules


def test_learn_rules_rarely_finds_rules_for_shuffled_outcomes():
    data, false_positive_count = synthetic_records.generate_nested_groups(12), 0
    for _ in range(10):
        data.rng.shuffle(data.is_case)
        false_positive_count += bool(data.learn_rules())
    assert false_positive_count <= 1


def test_learn_rules_respects_limits_and_cancellation():
    data = synthetic_records.generate_nested_groups(10)
    [rule] = data.learn_rules(max_rules=1, max_conditions=1)
    assert len(rule.conditions) == 1

    def raise_on_first_rule(rules):
        if rules:
            raise CancelledError

    with pytest.raises(CancelledError):
        learn_rules(data.records, data.is_case, data.split, RuleLearningConfig(GROUPED_KINDS), raise_on_first_rule)
