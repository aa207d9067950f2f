"""What answers are worth to the full method, on cohorts whose outcomes are all known. The clinicians are simulated.

python -m benchmarks.learning {ablation,mixed,calibration,noise,testing} COHORT.csv ... [--splits N] [--patients N]

Each file has the columns patient_id and outcome. A split keeps 800 patients unless told, a quarter of them as new ones.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.harness.options import create_parser
from nearkin.core.types import UNKNOWN_LABEL, Floats, Ints
from nearkin.evaluation.simulated_clinicians import ClinicianSimulator
from nearkin.model.active_model import ActiveModel, is_refit_due
from nearkin.model.base.targets import Target, TrainingData
from nearkin.model.methods.bayesian.acquisition import TEST_WEIGHT
from nearkin.model.options import ModelOptions
from nearkin.tables.io.reader import read_table
from nearkin.tables.parsing.dataset import prepare_dataset
from nearkin.tables.parsing.feature_encoding import encode_features

MAX_PATIENTS, SMALL_KNOWN_COUNT, ANSWER_COUNT = 800, 20, 30
Metrics = Iterator[tuple[str, float]]


@dataclass
class EvaluationSplit:
    features: Floats
    true_labels: Ints
    seed: int

    @classmethod
    def from_random_sample(cls, features: Floats, true_labels: Ints, seed: int, patient_count: int) -> EvaluationSplit:
        rows = np.random.default_rng(seed).permutation(len(true_labels))[:patient_count]
        leading_rows = np.concatenate([rows[true_labels[rows] == level][:3] for level in np.unique(true_labels)])
        rows = np.concatenate([leading_rows, rows[~np.isin(rows, leading_rows)]])
        return cls(features[rows], true_labels[rows], seed)

    @property
    def quarter_size(self) -> int:
        return len(self.true_labels) // 4

    @property
    def cohort_size(self) -> int:
        return len(self.true_labels) - self.quarter_size

    @cached_property
    def simulator(self) -> ClinicianSimulator:
        return ClinicianSimulator(self.features[: self.cohort_size], self.true_labels[: self.cohort_size], self.seed)

    def train_model(self, known_count: int, *kinds: str) -> ActiveModel:
        """Return a model after simulated clinicians of `kinds` answered in turn, refitted as the server would."""
        labels = np.where(
            np.arange(self.cohort_size) < known_count, self.true_labels[: self.cohort_size], UNKNOWN_LABEL
        )
        target = Target(labels, self.true_labels.max() + 1)
        model = ActiveModel.build(TrainingData(self.features[: self.cohort_size], (target,)), ModelOptions())
        is_available = np.ones(self.cohort_size, dtype=bool)
        rngs = [np.random.default_rng([self.seed, author]) for author in range(len(kinds))]
        for answer_index in range(ANSWER_COUNT * len(kinds)):
            author = answer_index % len(kinds)
            patient = model.select_question(is_available, author)
            assert patient is not None
            is_available[patient] = False
            model.add_ordering(
                answer_index,
                self.simulator.simulate_answer(
                    kinds[author], patient, model.select_neighbors(patient), rngs[author], author
                ),
            )
            if is_refit_due(answer_index + 1):
                model.refit_parameters()
        model.refit_parameters()
        return model

    def predict_external_samples(self, model: ActiveModel) -> tuple[Floats, Floats]:
        """Return the external patients' one-hot outcomes and risks, for the levels that occur among them."""
        risks = model.inference.predict_risks(model.build_external_samples(self.features[self.cohort_size :]))[0].risks
        levels = np.unique(self.true_labels[self.cohort_size :])
        return (self.true_labels[self.cohort_size :, None] == levels).astype(float), risks[:, levels]

    def compute_auc(self, model: ActiveModel) -> float:
        return float(roc_auc_score(*self.predict_external_samples(model)))

    def compute_error_rate(self, model: ActiveModel) -> float:
        is_misclassified = (
            model.inference.predict_risks()[0].risks.argmax(axis=1) != self.true_labels[: self.cohort_size]
        )
        return float(is_misclassified[model.training_data.targets[0].labels == UNKNOWN_LABEL].mean())

    def compute_brier_score(self, model: ActiveModel) -> float:
        risks = model.inference.predict_risks()[0].risks
        errors = ((risks - np.eye(risks.shape[1])[self.true_labels[: self.cohort_size]]) ** 2).sum(axis=1) / 2
        return float(errors[model.training_data.targets[0].labels == UNKNOWN_LABEL].mean())


METRICS: dict[str, Callable[[EvaluationSplit], float]] = {
    "AUC, no answers": lambda split: split.compute_auc(split.train_model(split.quarter_size)),
    "Brier, no answers": lambda split: split.compute_brier_score(split.train_model(split.quarter_size)),
    "error, outcome": lambda split: split.compute_error_rate(split.train_model(split.quarter_size, "outcome")),
    "AUC, expert": lambda split: split.compute_auc(split.train_model(SMALL_KNOWN_COUNT, "expert")),
    "AUC, careless": lambda split: split.compute_auc(split.train_model(SMALL_KNOWN_COUNT, "careless")),
}
BASELINE_METRICS = ["AUC, no answers", "Brier, no answers"]
# For each component: the patches (under nearkin.model.methods.bayesian) that disable it, and the metrics it affects.
ABLATIONS: dict[str, tuple[dict[str, Any], list[str]]] = {
    "nothing": ({}, list(METRICS)),
    "forest": ({"ensemble.FOREST_FRACTION": 0}, BASELINE_METRICS),
    "relevance": ({"relevance.INCLUSION_PROBABILITIES": np.array([1 - 1e-12])}, BASELINE_METRICS),
    "calibration": ({"calibration.SCALE_PRIOR_STD": 1e-3, "ensemble.BLEND_SCALE": 1}, BASELINE_METRICS),
    "propagation": ({"residuals.LOGITS_PER_RESIDUAL": 0}, BASELINE_METRICS),
    "metric": ({"metric.RISK_WEIGHT": 0, "metric.RELEVANCE_EXPONENT": 0}, ["error, outcome"]),
    "shared outcomes": ({"belief_propagation.ITERATION_COUNT": 0}, ["error, outcome"]),
    "findings": ({"fitting._mix_parameters": lambda baseline, *_: baseline}, ["AUC, expert"]),
    "question weights": (
        {"acquisition.AcquisitionScores.compute_weights": lambda _, pending: np.ones(len(pending))},
        ["error, outcome", "AUC, expert"],
    ),
    "trust": (
        {
            "reliability.ANNOTATOR_TYPE_PRIOR": np.array([1e-300, 1, 1e-300]),
            "reliability._RANKER_GRID": np.array([[0.65, 0]]),
            "reliability._RANKER_PRIOR": np.ones(1),
            "fitting._compute_relevance_posterior": lambda annotators, *_: np.ones(len(annotators.annotator_ids)),
        },
        ["AUC, careless"],
    ),
}


def run_ablation(split: EvaluationSplit) -> Metrics:
    for component, (replacements, metrics) in ABLATIONS.items():
        with ExitStack() as stack:
            for name, value in replacements.items():
                stack.enter_context(patch(f"nearkin.model.methods.bayesian.{name}", value))
            for metric in metrics:
                yield f"{metric}, without {component}", METRICS[metric](split)


def run_mixed(split: EvaluationSplit) -> Metrics:
    yield "AUC, expert alone", METRICS["AUC, expert"](split)
    model = split.train_model(SMALL_KNOWN_COUNT, "expert", "careless")
    yield "AUC, expert and careless", split.compute_auc(model)
    for author, kind in enumerate(("expert", "careless")):
        yield f"trust, {kind}", model.method.trust(model.parameters, author)


def run_calibration(split: EvaluationSplit) -> Metrics:
    for stage, kinds in (("before", ()), ("after", ("expert",))):
        outcomes, risks = split.predict_external_samples(split.train_model(split.quarter_size, *kinds))
        slopes = [
            LogisticRegression(alpha=1e-6).fit(logit(level_risks)[:, None], level_outcomes).coef_[0, 0]
            for level_outcomes, level_risks in zip(outcomes.T, risks.T, strict=True)
        ]
        yield f"median slope {stage}", np.mean(slopes)
        yield f"first level's mean risk less its rate {stage}", (risks - outcomes)[:, 0].mean()


def run_noise(split: EvaluationSplit) -> Metrics:
    noise_features = np.random.default_rng(split.seed).normal(size=(len(split.true_labels), 200))
    noisy_split = replace(split, features=np.hstack([split.features, noise_features]))
    yield "AUC", split.compute_auc(split.train_model(2 * split.quarter_size))
    yield "AUC with 200 columns of noise", noisy_split.compute_auc(noisy_split.train_model(2 * split.quarter_size))


def run_testing(split: EvaluationSplit) -> Metrics:
    """Compare questions with and without labeled test patients, with a tenth of the outcomes known."""
    known_count = split.cohort_size // 10
    errors_before = split.compute_error_rate(split.train_model(known_count)) * (split.cohort_size - known_count)
    for name, weight in (("with tests", TEST_WEIGHT), ("without", 0)):
        with patch("nearkin.model.methods.bayesian.acquisition.TEST_WEIGHT", weight):
            model = split.train_model(known_count, "outcome")
        yield f"trust, {name}", model.method.trust(model.parameters, 0)
        yield (
            f"errors put right, {name}",
            errors_before - split.compute_error_rate(model) * (split.cohort_size - known_count),
        )


def main() -> None:
    checks = {
        check.__name__.removeprefix("run_"): check
        for check in (run_ablation, run_mixed, run_calibration, run_noise, run_testing)
    }
    parser = create_parser(__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("cohorts", nargs="+", type=Path)
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--patients", type=int, default=MAX_PATIENTS)
    options = parser.parse_args()
    columns = {}
    for path in options.cohorts:
        dataset = prepare_dataset(read_table(path.read_bytes()), "patient_id", ["outcome"])
        features, true_labels = encode_features(dataset.schema, dataset.values), dataset.labels[:, 0]
        runs = pd.DataFrame(
            dict(
                checks[options.check](EvaluationSplit.from_random_sample(features, true_labels, seed, options.patients))
            )
            for seed in range(options.splits)
        )
        columns[path.stem] = runs.mean().where(~runs.columns.str.startswith("median"), runs.median())
    metrics = pd.DataFrame(columns)
    print(metrics.assign(mean=metrics.mean(axis=1)).round(4).to_string())


if __name__ == "__main__":
    main()
