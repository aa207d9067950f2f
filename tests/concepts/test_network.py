import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.stats import fisher_exact
from scipy.stats.contingency import relative_risk
from sklearn.metrics import average_precision_score

from nearkin.concepts.evidence import evaluate_rules
from nearkin.concepts.network import NO_PARENT, PSEUDOCOUNT, RulePatterns, TanClassifier
from nearkin.concepts.splitting import DataSplit


def generate_dependent_rules(seed, level_count, patient_count=1500, rule_count=6):
    rng = np.random.default_rng(seed)
    labels = rng.integers(level_count, size=patient_count)
    coverage = np.zeros((patient_count, rule_count), dtype=bool)
    for rule in range(rule_count):
        parent = coverage[:, rng.integers(max(rule, 1))].astype(int)
        coverage[:, rule] = rng.random(patient_count) < rng.uniform(0.05, 0.95, (level_count, 2))[labels, parent]
    return coverage[:, rng.permutation(rule_count)], labels


@pytest.mark.parametrize(("seed", "level_count"), [(0, 2), (1, 2), (2, 3)])
def test_tan_structure_and_probabilities_match_pgmpy(seed, level_count):
    coverage, labels = generate_dependent_rules(seed, level_count)
    names = [f"rule {number}" for number in range(coverage.shape[1])]
    table = pd.DataFrame(coverage.astype(int), columns=names).assign(outcome=labels)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        from pgmpy.estimators import BayesianEstimator, TreeSearch
        from pgmpy.inference import VariableElimination
        from pgmpy.models import DiscreteBayesianNetwork

        search = TreeSearch(table, root_node=names[0], n_jobs=1)
        reference = DiscreteBayesianNetwork(search.estimate("tan", class_node="outcome", show_progress=False).edges())
        estimator = BayesianEstimator(reference, table)
        reference.add_cpds(*estimator.get_parameters(prior_type="dirichlet", pseudo_counts=PSEUDOCOUNT))
    patterns = RulePatterns.from_coverage(coverage, labels, level_count)
    classifier = TanClassifier.fit(patterns)

    arcs = {
        (names[parent], name) for name, parent in zip(names, classifier.parents, strict=True) if parent != NO_PARENT
    }
    assert arcs == {arc for arc in reference.edges() if arc[0] != "outcome"}
    inference = VariableElimination(reference)
    expected = [
        inference.query(
            ["outcome"], dict(zip(names, row.astype(int).tolist(), strict=True)), show_progress=False
        ).values
        for row in patterns.coverage
    ]
    np.testing.assert_allclose(classifier.predict(patterns.coverage), expected, atol=1e-10)


def test_tan_predicts_base_rates_without_rules():
    coverage = np.zeros((99, 0), dtype=bool)
    network = TanClassifier.fit(RulePatterns.from_coverage(coverage, (np.arange(99) < 9).astype(int), 2))
    np.testing.assert_allclose(network.predict(coverage[:2]), [[0.905, 0.095]] * 2)


def test_auc_pr_from_counts_matches_scikit_learn_and_curve():
    coverage, labels = generate_dependent_rules(3, 3)
    patterns = RulePatterns.from_coverage(coverage, labels, 3)
    network = TanClassifier.fit(patterns)
    recall, precision = network.compute_pr_curve(patterns, 2)
    expected = average_precision_score(labels == 2, network.predict(coverage)[:, 2])
    assert network.compute_auc_pr(patterns, 2) == pytest.approx(expected)
    assert np.diff(recall, prepend=0) @ precision == pytest.approx(expected)


def test_select_rules_matches_refit_on_subset():
    coverage, labels = generate_dependent_rules(4, 2)
    rule_mask = np.array([False, True, True, False, True, True])
    from_counts = TanClassifier.fit(RulePatterns.from_coverage(coverage, labels, 2).select_rules(rule_mask))
    refitted = TanClassifier.fit(RulePatterns.from_coverage(coverage[:, rule_mask], labels, 2))
    np.testing.assert_allclose(from_counts.predict(coverage[:, rule_mask]), refitted.predict(coverage[:, rule_mask]))


def build_rule_patterns(covered, covered_cases, others, other_cases):
    counts = [[covered - covered_cases, covered_cases], [others - other_cases, other_cases]]
    return RulePatterns(np.array([[True], [False]]), np.array(counts))


def test_risk_ratio_and_p_value_match_scipy():
    [evidence] = evaluate_rules(build_rule_patterns(50, 25, 500, 50), build_rule_patterns(40, 12, 400, 30), 1)
    expected = relative_risk(12, 40, 30, 400)
    assert (evidence.risk_ratio, *evidence.interval) == pytest.approx(
        (expected.relative_risk, *expected.confidence_interval())
    )
    assert evidence.p_value == pytest.approx(fisher_exact([[12, 28], [30, 370]], alternative="greater").pvalue)
    assert evidence.supported


@pytest.mark.parametrize("held_out", [(100, 1, 400, 100), (0, 0, 400, 30), (40, 0, 400, 0), (1, 1, 400, 30)])
def test_evaluate_rules_rejects_reversed_or_sparse_held_out_counts(held_out):
    [evidence] = evaluate_rules(build_rule_patterns(50, 25, 500, 50), build_rule_patterns(*held_out), 1)
    assert not evidence.supported
    assert evidence.interval is None or np.isfinite(evidence.interval).all()


def test_evaluate_rules_controls_familywise_error_rate():
    rng = np.random.default_rng(0)

    def generate_random_patterns():
        return RulePatterns.from_coverage(rng.random((400, 20)) < 0.2, (rng.random(400) < 0.3).astype(int), 2)

    assert (
        sum(
            any(
                evidence.supported
                for evidence in evaluate_rules(generate_random_patterns(), generate_random_patterns(), 1)
            )
            for _ in range(100)
        )
        <= 5
    )


def test_draw_split_stratifies_cases_and_groups_by_person():
    rng = np.random.default_rng(0)
    group_ids, labeled_mask, cases = rng.integers(1000, size=2000), rng.random(2000) < 0.8, rng.random(2000) < 0.05
    split = DataSplit.draw_split(labeled_mask, cases, group_ids, 1)
    training, tuning, held_out = (set(group_ids[mask]) for mask in (split.training, split.tuning, split.held_out))
    assert (
        len(training) + len(tuning) + len(held_out)
        == len(training | tuning | held_out)
        == len(set(group_ids[labeled_mask]))
    )
    assert not ((split.used_for_selection | split.held_out) & ~labeled_mask).any()
    assert len(held_out) == split.held_out.sum()
    assert cases[split.tuning].sum() == pytest.approx((cases & labeled_mask).sum() / 4, abs=2)
