import io
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.semi_supervised import LabelPropagation

from nearkin.cli import main
from nearkin.core.errors import InputError
from nearkin.evaluation import experiment
from nearkin.evaluation.harmonic import HarmonicField, compute_gaussian_affinities
from nearkin.evaluation.simulated_clinicians import ClinicianSimulator
from nearkin.model.options import ModelOptions
from tests.support import generate_cohort_table


@pytest.fixture
def field_inputs():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(30, 2))
    return points, compute_gaussian_affinities(points, 2.0), np.r_[0, 1, 2, 0, 1, 2, np.full(24, -1)]


def test_harmonic_field_matches_sklearn_label_propagation(field_inputs):
    points, affinities, labels = field_inputs
    reference = LabelPropagation(kernel=lambda *_: affinities.copy(), tol=1e-12, max_iter=10_000).fit(points, labels)
    np.testing.assert_allclose(HarmonicField(affinities, labels, 3).risks, reference.label_distributions_, atol=1e-4)


def test_harmonic_query_matches_brute_force(field_inputs):
    _, affinities, labels = field_inputs
    field = HarmonicField(affinities, labels, 3)

    def solve_with_label(patient, level):
        return HarmonicField(affinities, np.where(np.arange(30) == patient, level, labels), 3).risks

    def compute_expected_errors(patient):
        return field.risks[patient] @ [(1 - solve_with_label(patient, level).max(axis=1)).sum() for level in range(3)]

    for _ in range(2):
        query = field.select_query()
        assert query == min(field.unlabeled_rows, key=compute_expected_errors)
        field.add_label(query, 1)
        np.testing.assert_allclose(field.risks, solve_with_label(query, 1), atol=1e-4)
        labels[query] = 1


def test_simulated_clinicians_rank_by_expected_accuracy():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 6))
    true_labels = (features[:, 0] + rng.normal(size=300) > 0).astype(int)
    simulator = ClinicianSimulator(features, true_labels, seed=0)

    def compute_pair_accuracy(clinician_type):
        answers = [
            simulator.simulate_answer(clinician_type, patient, rng.choice(300, 8, replace=False), rng)
            for patient in range(300)
        ]
        pairs = [
            (answer.patient, a, b)
            for answer in answers
            for a, b in answer.iter_pairs()
            if true_labels[a] != true_labels[b]
        ]
        return np.mean([true_labels[above] == true_labels[patient] for patient, above, _ in pairs])

    accuracies = [
        compute_pair_accuracy(clinician_type)
        for clinician_type in ("outcome", "seer", "expert", "careless", "backwards")
    ]
    assert accuracies == sorted(accuracies, reverse=True)
    assert (accuracies[0], accuracies[3]) == (1, pytest.approx(0.5, abs=0.04))


def test_run_experiment_rejects_too_few_patients():
    config = experiment.ExperimentConfig(["outcome"], 30, 4, 1, 800, ModelOptions())
    with pytest.raises(InputError, match="too few for 30 answers"):
        experiment.run_experiment(np.eye(20), np.arange(20) % 2, None, config, print)


def test_study_command_writes_all_curves_and_self_contained_report(tmp_path, monkeypatch, capsys):
    generate_cohort_table(90, known_count=80).to_csv(tmp_path / "cohort.csv", index=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    command = "nearkin study cohort.csv --id patient_id --outcome outcome --clinician outcome --answers 6 --folds 2"
    monkeypatch.setattr(sys, "argv", command.split())
    with pytest.raises(SystemExit, match="0"):
        main()
    stdout, stderr = capsys.readouterr()

    final = pd.read_csv(io.StringIO(stdout), index_col="method")
    curves = pd.read_csv("study.csv").groupby(["answers", "method"]).error.mean()
    assert len(final) == 9
    np.testing.assert_allclose(final.error, curves[6][final.index], atol=1e-4)
    assert (
        curves[0][["ARP-Connectivity", "ARP-Uniform", "Random+Relative", "Random+Risk", "Active+Risk"]].nunique() == 1
    )
    assert final.error["Full"] < final.error["ARP-Connectivity"]
    assert "50%" in stderr
    report = (tmp_path / "study.html").read_text()
    assert all(method in report for method in final.index)
    assert not any(reference in report for reference in ("src=", "href=", "url("))
