"""Synthetic event records with known ground-truth rules."""

import numpy as np
from sklearn.metrics import average_precision_score

from nearkin.concepts.learning import RuleLearningConfig, learn_rules
from nearkin.concepts.network import RulePatterns, TanClassifier
from nearkin.concepts.records import EventArrays
from nearkin.concepts.rules import EventCode, list_code_groups
from nearkin.concepts.splitting import DataSplit

GROUPED_KINDS = frozenset({"drug", "diagnosis"})


def build_drug_codes(*numbers):
    return tuple(EventCode("drug", f"R{number:03}") for number in numbers)


def build_diagnosis_codes(*numbers):
    return tuple(EventCode("diagnosis", f"D{number:03}") for number in numbers)


class SyntheticRecords:
    """Patients with random background codes, to which a test adds events. The last third are unlabeled."""

    def __init__(self, seed, patient_count=6000, background_code_count=100):
        self.rng, self.patient_count = np.random.default_rng(seed), patient_count
        self.codes, self._columns = [], []
        self.is_known = np.arange(patient_count) < patient_count * 2 // 3
        numbers = range(100, 100 + background_code_count)
        for code in build_drug_codes(*numbers) + build_diagnosis_codes(*numbers):
            self.add_events(code, min(0.003 + self.rng.pareto(2) / 60, 0.4))

    def add_events(self, code, rate, value=None):
        """Add `code` with probability `rate`, and return each patient's days before the index, or NaN."""
        has_event = self.rng.random(self.patient_count) < rate
        days = np.where(has_event, self.rng.integers(7, 365, self.patient_count), np.nan)
        values = np.full(self.patient_count, np.nan) if value is None else value
        stored_days = np.full(has_event.sum(), np.nan) if code.attribute else days[has_event]
        self._columns.append(
            (np.flatnonzero(has_event), np.full(has_event.sum(), len(self.codes)), stored_days, values[has_event])
        )
        self.codes.append(code)
        return days

    def add_group_events(self, codes, rate):
        return np.any([~np.isnan(self.add_events(code, rate)) for code in codes], axis=0)

    def simulate_outcomes(self, base_rate, *causes):
        """Draw outcomes from a noisy-OR model, where each of `causes` is a (mask, probability) pair."""
        self.risk = 1 - (1 - base_rate) * np.prod(
            [np.ones(self.patient_count), *(1 - probability * mask for mask, probability in causes)], axis=0
        )
        self.is_case = self.rng.random(self.patient_count) < self.risk
        self.records = EventArrays(
            self.patient_count, self.codes, *map(np.concatenate, zip(*self._columns, strict=True))
        )
        self.split = DataSplit.draw_split(self.is_known, self.is_case, np.arange(self.patient_count), 0)
        return self

    def learn_rules(self, kinds=GROUPED_KINDS, **config):
        return [
            accepted_rule.rule
            for accepted_rule in learn_rules(
                self.records, self.is_case, self.split, RuleLearningConfig(kinds, **config)
            )
        ]

    def compute_auc_pr(self, rules):
        """Return the AUC-PR of `rules` and of the true risks, on the unlabeled patients."""
        coverage, is_unknown = self.records.build_coverage_matrix(rules), ~self.is_known
        network = TanClassifier.fit(
            RulePatterns.from_coverage(coverage[self.is_known], self.is_case[self.is_known].astype(int), 2)
        )
        risks = network.predict(coverage[is_unknown])[:, 1]
        return tuple(
            average_precision_score(self.is_case[is_unknown], scores) for scores in (risks, self.risk[is_unknown])
        )


def compute_best_jaccard(rules, true_group):
    return max(
        (len(set(group) & set(true_group)) / len({*group, *true_group}) for group in list_code_groups(rules)), default=0
    )


def generate_overlapping_groups(seed):
    """Return records with two overlapping drug groups, which interact with age and with creatinine."""
    data = SyntheticRecords(seed, 9000)
    has_first, has_shared, has_second = (
        data.add_group_events(build_drug_codes(*range(start, start + 3)), 0.04) for start in (0, 3, 6)
    )
    age, creatinine = data.rng.uniform(20, 90, 9000).round(), data.rng.lognormal(0, 0.5, 9000)
    data.add_events(EventCode("age", "", attribute=True), 1, age)
    data.add_events(EventCode("measurement", "creatinine"), 1, creatinine)
    data.true_groups = [build_drug_codes(*range(6)), build_drug_codes(*range(3, 9))]
    return data.simulate_outcomes(
        0.03, ((has_first | has_shared) & (age >= 75), 0.6), ((has_shared | has_second) & (creatinine >= 1.5), 0.6)
    )


def generate_nested_groups(seed):
    """Return records where a drug group interacts with sex, and its superset with a diagnosis group."""
    data = SyntheticRecords(seed, 9000)
    data.true_groups = [build_drug_codes(*range(5)), build_drug_codes(*range(10)), build_diagnosis_codes(*range(4))]
    has_inner, has_outer_only = (
        data.add_group_events(data.true_groups[0], 0.025),
        data.add_group_events(build_drug_codes(*range(5, 10)), 0.025),
    )
    is_female = ~np.isnan(data.add_events(EventCode("sex", "F", attribute=True), 0.5))
    return data.simulate_outcomes(
        0.03,
        (has_inner & is_female, 0.5),
        ((has_inner | has_outer_only) & data.add_group_events(data.true_groups[2], 0.06), 0.6),
    )


def generate_temporal_rule(seed, ordered, within_days):
    """Return records where a drug group raises the risk only in a time relation with one diagnosis."""
    data = SyntheticRecords(seed)
    data.true_groups = [build_drug_codes(0, 1, 2)]
    diagnosis_days = data.add_events(*build_diagnosis_codes(0), 0.6)
    lead_days = np.array([data.add_events(drug, 0.25) - diagnosis_days for drug in data.true_groups[0]])
    is_related = (np.abs(lead_days) <= (within_days or np.inf)) & ((lead_days > 0) | (not ordered))
    return data.simulate_outcomes(0.03, (is_related.any(axis=0), 0.7))


def generate_recency_rule(seed):
    data = SyntheticRecords(seed)
    data.true_groups = [build_drug_codes(0, 1, 2)]
    return data.simulate_outcomes(
        0.03, (np.any([data.add_events(drug, 0.1) <= 90 for drug in data.true_groups[0]], axis=0), 0.5)
    )


def generate_rare_outcome(seed):
    """Return records with a prevalence of about 1%."""
    data = SyntheticRecords(seed, 24000, background_code_count=50)
    data.true_groups = [build_drug_codes(*range(6))]
    return data.simulate_outcomes(0.004, (data.add_group_events(data.true_groups[0], 0.008), 0.13))


def generate_substitute_drugs(seed):
    """Return records with ten drugs for the same diagnoses, four of them too rare to group by outcome alone."""
    data = SyntheticRecords(seed, 6000)
    data.true_groups = [build_drug_codes(*range(10))]
    is_ill = data.rng.random(6000) < 0.15
    for code in build_diagnosis_codes(*range(25)):
        data.add_events(code, np.where(is_ill, 0.5, 0.02))
    rates = [0.1] * 6 + [0.03] * 4
    exposures = [
        data.add_group_events([drug], rate * is_ill) for drug, rate in zip(data.true_groups[0], rates, strict=True)
    ]
    return data.simulate_outcomes(0.05, (np.any(exposures, axis=0), 0.3))
