"""Cross-validated learning curves, which estimate whether the answers improve the predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from scipy.stats import rankdata

from nearkin.core.types import UNKNOWN_LABEL, Bools, Floats, Ints, ProgressCallback, ignore_progress
from nearkin.model.active_model import ActiveModel
from nearkin.model.base.annotations import Ordering
from nearkin.model.base.targets import Target, TrainingData
from nearkin.model.folds import assign_folds
from nearkin.model.graph.graph import Graph
from nearkin.model.graph.propagation import encode_one_hot
from nearkin.model.options import ModelOptions
from nearkin.model.registry import get_capabilities

FOLD_COUNT = 4  # outer folds; each costs a build and three fits
MIN_LABELED_COUNT, MIN_COUNT_PER_LEVEL = 30, 5  # labels in all, and in each of two levels, that a metric requires
SUFFICIENT_COUNT_PER_LEVEL = 1000  # scored patients of each level that give an AUC to about ±0.015
MAX_BOOTSTRAP_SAMPLE_SIZE = 4000  # above this, the m-out-of-n bootstrap bounds the cost
MAX_GRAPH_REBUILD_PATIENTS = 10_000  # above this, the graph is reused, since one label has a negligible effect on it
BOOTSTRAP_COUNT = 400  # resamples
CONFIDENCE_LEVEL = 0.9  # of the bootstrap intervals
MIN_RELATIVE_GAIN = 0.02  # the smallest relevant improvement, as a fraction of the Brier score with no answers
MIN_ANSWER_COUNT = 12  # with fewer answers, the status is `too_early`
MIN_DECISION_CONFIDENCE = 0.9  # the fraction of resamples that must support a status


class BenefitStatus(StrEnum):
    """Whether the answers improve the cross-validated Brier score."""

    too_few_outcomes = "too few outcomes to judge"
    too_early = "too early to tell"
    still_helping = "still helping"
    stopped_helping = "stopped helping"
    not_helping = "not helping"


@dataclass(frozen=True)
class IntervalEstimate:
    """A point estimate with its 90% bootstrap confidence interval."""

    value: float
    lower: float
    upper: float


@dataclass(frozen=True)
class LearningCurvePoint:
    """The cross-validated metrics after a number of answers."""

    answers: int
    auc: IntervalEstimate  # macro average of the one-versus-rest AUCs
    brier: IntervalEstimate  # half the multiclass score, which is the usual score for two levels
    brier_gain: IntervalEstimate  # paired difference from no answers; positive is better


@dataclass(frozen=True)
class ModelQuality:
    """One outcome's learning curve and benefit status."""

    scored: int  # the number of labels evaluated
    points: tuple[LearningCurvePoint, ...]  # empty if there are too few labels
    verdict: BenefitStatus


@dataclass(frozen=True)
class HeldOutPredictions:
    """Out-of-fold risks of labeled patients, each from a model that was built and fitted without that
    patient's label.
    """

    patients: Ints  # (m,): row indices; empty if there are too few labels
    answer_counts: tuple[int, ...]  # the number of answers at each step, from none to all
    risks: Floats  # (steps, m, levels), without prevalence correction
    is_subsampled: bool = False  # whether some folds were skipped, because the others had enough labels


def predict_held_out_risks(
    data: TrainingData,
    options: ModelOptions,
    graph: Graph,
    orderings: Sequence[Ordering],
    on_progress: ProgressCallback = ignore_progress,
) -> list[HeldOutPredictions]:
    """Return each target's out-of-fold risks after none, the first quarter, the first half and all of `orderings`.

    Each fold costs a build and three fits, so folds are evaluated only until every level has SUFFICIENT_COUNT_PER_LEVEL
    predictions.
    """
    answer_counts = sorted({0, len(orderings) // 4, len(orderings) // 2, len(orderings)})
    targets = data.targets
    folds = _assign_joint_folds(data, np.random.default_rng(options.seed))
    scored_masks = [(target.labels != UNKNOWN_LABEL) & (folds >= 0) for target in targets]
    for target, rows in zip(targets, scored_masks, strict=True):
        rows &= _has_enough_labels(target.labels[rows]) and np.ptp(folds[rows]) > 0
    fold_count = max(
        _count_required_folds(target.labels[rows], folds[rows])
        for target, rows in zip(targets, scored_masks, strict=True)
    )
    subsampled_flags = [bool((folds[rows] >= fold_count).any()) for rows in scored_masks]
    scored_masks = [rows & (folds < fold_count) for rows in scored_masks]
    risks = [np.zeros((len(answer_counts), len(folds), target.level_count)) for target in targets]
    for fold in range(fold_count):
        test_mask = folds == fold
        model = _build_fold_model(data, options, graph, test_mask & scored_masks)
        for step, answer_count in enumerate(answer_counts):
            on_progress("Predicting hidden outcomes", (fold + step / len(answer_counts)) / fold_count)
            for key in range(len(model.orderings), answer_count):
                model.add_ordering(key, orderings[key])
            model.refit_parameters()
            for target_risks, prediction in zip(risks, model.inference.predict_risks(), strict=True):
                target_risks[step, test_mask] = prediction.risks[test_mask]
    return [
        HeldOutPredictions(np.flatnonzero(rows), tuple(answer_counts), target_risks[:, rows], is_subsampled)
        for rows, target_risks, is_subsampled in zip(scored_masks, risks, subsampled_flags, strict=True)
    ]


def summarize_quality(held_out: HeldOutPredictions, labels: Ints, seed: int = 0) -> ModelQuality:
    """Return the AUC and Brier score at each step, with stratified bootstrap intervals.

    `labels`, shape (n,), are the target's. To evaluate a subgroup, set the others to UNKNOWN_LABEL.
    """
    rng = np.random.default_rng(seed)
    rows = np.flatnonzero(labels[held_out.patients] != UNKNOWN_LABEL)
    rows = rows[np.argsort(labels[held_out.patients[rows]], kind="stable")]
    labels, risks = labels[held_out.patients[rows]], held_out.risks[:, rows]
    if not _has_enough_labels(labels):
        return ModelQuality(len(labels), (), BenefitStatus.too_few_outcomes)
    # Resampling is stratified by level. A large cohort uses the m-out-of-n bootstrap, with deviations scaled by √(m/n).
    starts, ends = (np.searchsorted(labels, labels, side) for side in ("left", "right"))
    sample_indices = np.union1d(starts, np.arange(0, len(labels), -(-len(labels) // MAX_BOOTSTRAP_SAMPLE_SIZE)))
    resamples = rng.integers(starts[sample_indices], ends[sample_indices], (BOOTSTRAP_COUNT, len(sample_indices)))

    def bootstrap_metric(compute_metric: Callable[[Ints], Floats]) -> Floats:
        """Return the point estimate followed by the replicates, shape (steps, 1 + BOOTSTRAP_COUNT)."""
        estimate, replicates = compute_metric(np.arange(len(labels))[None]), compute_metric(resamples)
        deviations = (replicates - replicates.mean(axis=1, keepdims=True)) * np.sqrt(len(sample_indices) / len(labels))
        return np.hstack([estimate, estimate + deviations])

    errors = ((risks - encode_one_hot(labels, risks.shape[2])) ** 2).sum(axis=2) / 2
    briers = bootstrap_metric(lambda samples: errors[:, samples].mean(axis=2))
    aucs = bootstrap_metric(
        lambda samples: np.array([_compute_aucs(step_risks, labels, samples) for step_risks in risks])
    )
    points = [
        LearningCurvePoint(
            answer_count,
            _compute_interval_estimate(auc.clip(0, 1)),
            _compute_interval_estimate(brier.clip(0, 1)),
            _compute_interval_estimate(briers[0] - brier),
        )
        for answer_count, auc, brier in zip(held_out.answer_counts, aucs, briers, strict=True)
    ]
    return ModelQuality(len(labels), tuple(points), _classify_benefit(held_out.answer_counts[-1], briers))


def _assign_joint_folds(data: TrainingData, rng: np.random.Generator) -> Ints:
    """Return each patient's fold, shape (n,), stratified by all targets jointly.

    It is -1 for a patient who is never held out.
    """
    labels = np.array([target.labels for target in data.targets])
    testable_mask = (labels != UNKNOWN_LABEL).any(axis=0) & (data.features.shape[1] > 0)
    if data.used_for_selection is not None:
        group_ids = np.arange(len(testable_mask)) if data.groups is None else data.groups
        testable_mask &= ~np.isin(group_ids, group_ids[data.used_for_selection])
    strata = np.where(testable_mask, np.unique(labels, axis=1, return_inverse=True)[1].ravel(), UNKNOWN_LABEL)
    patients, assigned_folds = assign_folds(strata, data.groups, FOLD_COUNT, rng)
    folds = np.full(len(testable_mask), -1)
    folds[patients] = assigned_folds
    return folds


def _count_required_folds(labels: Ints, folds: Ints) -> int:
    """Return how many leading folds contain SUFFICIENT_COUNT_PER_LEVEL of every level, or FOLD_COUNT if a level is
    rarer.
    """
    if not len(labels):
        return 0
    cumulative_counts = np.array(
        [np.bincount(folds[labels == level], minlength=FOLD_COUNT).cumsum() for level in np.unique(labels)]
    )
    return min(1 + int((cumulative_counts.min(axis=0) < SUFFICIENT_COUNT_PER_LEVEL).sum()), FOLD_COUNT)


def _build_fold_model(data: TrainingData, options: ModelOptions, graph: Graph, test_masks: Bools) -> ActiveModel:
    """Build a model without the labels in `test_masks`, shape (targets, n).

    It has no prevalence correction, since it is evaluated on the cohort as sampled.
    """
    pairs = zip(data.targets, test_masks, strict=True)
    targets = tuple(Target(np.where(rows, UNKNOWN_LABEL, target.labels), target.level_count) for target, rows in pairs)
    should_rebuild = (
        get_capabilities(options.method).has_supervised_graph and test_masks.shape[1] <= MAX_GRAPH_REBUILD_PATIENTS
    )
    return ActiveModel.build(replace(data, targets=targets), options, graph=None if should_rebuild else graph)


def _has_enough_labels(labels: Ints) -> bool:
    counts = np.bincount(labels[labels != UNKNOWN_LABEL])
    return bool(counts.sum() >= MIN_LABELED_COUNT and (counts >= MIN_COUNT_PER_LEVEL).sum() >= 2)


def _compute_aucs(risks: Floats, labels: Ints, samples: Ints) -> Floats:
    """Return the macro-averaged AUC of each row of `samples`, from the Mann-Whitney U statistic."""
    levels, aucs = np.unique(labels), []
    for level in levels[:1] if risks.shape[1] == 2 else levels:  # two levels have the same AUC
        cases = labels[samples[0]] == level
        ranks = rankdata(risks[samples, level], axis=1)
        aucs.append((ranks[:, cases].mean(axis=1) - (cases.sum() + 1) / 2) / max((~cases).sum(), 1))
    return np.asarray(np.mean(aucs, axis=0))


def _compute_interval_estimate(samples: Floats) -> IntervalEstimate:
    lower, upper = np.quantile(samples[1:], [(1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2])
    return IntervalEstimate(float(samples[0]), float(lower), float(upper))


def _classify_benefit(answer_count: int, briers: Floats) -> BenefitStatus:
    """Return the status from the gains of all answers and of their second half.

    `briers` has shape (steps, 1 + BOOTSTRAP_COUNT).
    """
    if answer_count < MIN_ANSWER_COUNT:
        return BenefitStatus.too_early
    min_gain = MIN_RELATIVE_GAIN * briers[0, 0]
    total_gains, recent_gains = briers[0] - briers[-1], briers[-2] - briers[-1]
    if (total_gains > 0).mean() >= MIN_DECISION_CONFIDENCE and total_gains[0] > min_gain:
        return BenefitStatus.still_helping if recent_gains[0] > min_gain else BenefitStatus.stopped_helping
    return (
        BenefitStatus.not_helping
        if (total_gains < min_gain).mean() >= MIN_DECISION_CONFIDENCE
        else BenefitStatus.too_early
    )
