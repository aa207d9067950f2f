"""The paper's protocol, inverted k-fold cross-validation: one fold is labeled, and the others are predicted."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from joblib import Parallel, delayed
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from nearkin.core import cluster
from nearkin.core.errors import InputError
from nearkin.core.types import UNKNOWN_LABEL, Floats, Ints, ProgressCallback
from nearkin.evaluation.simulated_clinicians import CLINICIAN_TYPES, ClinicianSimulator
from nearkin.evaluation.strategies import StudyTrial, iter_strategies
from nearkin.model.graph.propagation import encode_one_hot
from nearkin.model.options import ModelOptions

METRICS = ("error", "auc", "brier", "hit_rate")
CURVE_POINT_COUNT = 10  # intervals into which a learning curve is divided


@dataclass(frozen=True)
class ExperimentConfig:
    """The design of a simulation study. `answer_count` is the query budget of each strategy in each fold."""

    clinicians: list[str]
    answer_count: int
    fold_count: int
    repeat_count: int
    max_patients: int
    options: ModelOptions


def run_experiment(
    features: Floats, labels: Ints, groups: Ints | None, config: ExperimentConfig, on_progress: ProgressCallback
) -> pl.DataFrame:
    """Return a row of METRICS for each repeat, fold, method, clinician and number of answers.

    Unlabeled patients are excluded, as is a level with fewer patients than folds. Each repeat samples one row from each
    of `groups`. Raise InputError for an unknown clinician type, or too few labeled patients.
    """
    if unknown_types := set(config.clinicians) - set(CLINICIAN_TYPES):
        raise InputError(
            f"There is no simulated clinician {min(unknown_types)!r}. Choose from {', '.join(CLINICIAN_TYPES)}."
        )
    trials = list(_iter_trials(features, labels, np.arange(len(labels)) if groups is None else groups, config))
    if cluster.is_connected():
        measurements = cluster.map_distributed(_evaluate_trial, trials, config)
    else:
        measurements = Parallel(n_jobs=-1, return_as="generator")(
            delayed(_evaluate_trial)(trial, config) for trial in trials
        )
    rows = []
    on_progress("Running the folds", 0)
    for trial_index, trial_rows in enumerate(measurements):
        repeat, fold = divmod(trial_index, config.fold_count)
        rows += [{"repeat": repeat + 1, "fold": fold + 1} | row for row in trial_rows]
        on_progress("Running the folds", (trial_index + 1) / len(trials))
    return pl.DataFrame(rows, schema_overrides={"hit_rate": pl.Float64})


def summarize_results(results: pl.DataFrame) -> pl.DataFrame:
    """Return each metric's mean and standard deviation (`*_sd`) over folds and repeats, by method, clinician and number
    of answers.
    """
    aggregations = [
        aggregation for name in METRICS for aggregation in (pl.mean(name), pl.std(name).alias(f"{name}_sd"))
    ]
    return results.group_by("method", "clinician", "answers", maintain_order=True).agg(aggregations)


def _iter_trials(features: Floats, labels: Ints, groups: Ints, config: ExperimentConfig) -> Iterator[StudyTrial]:
    for seed in range(config.options.seed, config.options.seed + config.repeat_count):
        rng = np.random.default_rng(seed)
        shuffled_rows = rng.permutation(np.flatnonzero(labels != UNKNOWN_LABEL))
        first_indices = np.sort(np.unique(groups[shuffled_rows], return_index=True)[1])
        patients = shuffled_rows[first_indices][: config.max_patients]
        patients = patients[np.bincount(labels[patients])[labels[patients]] >= config.fold_count]
        levels, true_labels = np.unique(labels[patients], return_inverse=True)
        if len(levels) < 2:
            raise InputError(
                f"A study with {config.fold_count} folds needs two levels with that many known patients each."
            )
        if len(patients) * (1 - 1 / config.fold_count) <= config.answer_count + 1:
            raise InputError(
                f"{len(patients)} patients of known outcome are too few for {config.answer_count} answers."
            )
        simulator = ClinicianSimulator(features[patients], true_labels, seed)
        for _, fold in StratifiedKFold(config.fold_count).split(patients, true_labels):
            training_labels = np.full(len(true_labels), UNKNOWN_LABEL)
            training_labels[fold] = true_labels[fold]
            options = config.options.model_copy(update={"seed": int(rng.integers(2**31))})
            yield StudyTrial(features[patients], true_labels, training_labels, simulator, options)


def _evaluate_trial(trial: StudyTrial, config: ExperimentConfig) -> list[dict[str, Any]]:
    """Return every strategy's metrics on the initially unlabeled patients.

    A queried label counts as correctly predicted.
    """
    checkpoints = set(np.linspace(0, config.answer_count, CURVE_POINT_COUNT + 1).round().astype(int).tolist())
    test_mask = trial.labels == UNKNOWN_LABEL
    one_hot_labels = encode_one_hot(trial.true_labels[test_mask], trial.level_count)
    rows = []
    for method, clinician, strategy in iter_strategies(trial, config.clinicians):
        hits = []
        for answer_count in range(config.answer_count + 1):
            if answer_count and (hit := strategy.run_query()) is not None:
                hits.append(hit)
            if answer_count in checkpoints:
                risks = strategy.predict_risks()[test_mask]
                rows.append(
                    {
                        "method": method,
                        "clinician": clinician,
                        "answers": answer_count,
                        "error": float((risks.argmax(axis=1) != trial.true_labels[test_mask]).mean()),
                        "auc": float(roc_auc_score(one_hot_labels, risks)),
                        "brier": float(((risks - one_hot_labels) ** 2).sum(axis=1).mean() / 2),
                        "hit_rate": float(np.mean(hits)) if hits else None,
                    }
                )
    return rows


def build_learning_curves(summary: pl.DataFrame) -> list[dict[str, Any]]:
    """Return, for each method and clinician, the columns of `summary` as lists, with bands of ±1 standard deviation
    (`*_low`, `*_high`).
    """
    bands = [
        (pl.col(name) + sign * pl.col(f"{name}_sd")).clip(0, 1).alias(f"{name}_{bound}")
        for name in METRICS
        for bound, sign in (("low", -1), ("high", 1))
    ]
    return summary.with_columns(bands).group_by("method", "clinician", maintain_order=True).agg(pl.all()).to_dicts()
