"""Ranking of factors, with estimates of the ranking's stability and predictive quality."""

import math
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import get_args

import numpy as np
from scipy.stats import chi2, false_discovery_control

from nearkin.core.errors import InputError
from nearkin.core.types import Bools, Ints, ProgressCallback
from nearkin.factors.criteria import build_criterion, compute_normalized_redundancy
from nearkin.factors.criterion_names import CriterionName
from nearkin.factors.discretization import discretize_dataset
from nearkin.factors.information import InformationEstimator
from nearkin.factors.resampling import LabeledSample, compute_selection_frequencies, select_on_half_samples
from nearkin.factors.results import (
    AucCurve,
    FactorRanking,
    RankedFactor,
    RankingQuality,
    RankingRequest,
    SelectedFeature,
)
from nearkin.factors.selection import FeatureSelection, select_features
from nearkin.factors.validation import (
    FOLD_COUNT,
    FeatureAccessor,
    FoldQuality,
    cross_validate_selection,
    find_min_factor_count,
)
from nearkin.tables.parsing.dataset import Dataset
from nearkin.tables.parsing.feature_encoding import encode_features, get_feature_column_indices
from nearkin.tables.schema.normalization import ColumnNameResolver, format_value

MIN_RESAMPLE_SIZE = 20  # persons needed for stability selection and cross-validation
_SMALL_COHORT_SIZE = 2_000  # below this many rows, resamples are noisy and cheap, so more are drawn
_FALSE_DISCOVERY_RATE = 0.05  # level of the Benjamini-Hochberg procedure behind `beyond_chance`


def rank_factors(
    dataset: Dataset,
    request: RankingRequest,
    seed: int,
    on_progress: ProgressCallback,
    *,
    is_eligible: Bools,
    used_for_selection: Bools | None,
    enrolled_count: int,
) -> FactorRanking:
    """Rank the columns of `dataset` by each mutual-information criterion, with stability and cross-validated AUC.

    Both masks have shape (patient_count,). Only the outcomes of `is_eligible` are read. Those of `used_for_selection`
    have already chosen a column, so they are not scored. `enrolled_count`, the number of patients ever added, is
    copied to the result. Raises `InputError` if the eligible patients have fewer than two outcome levels.
    """
    outcome_names = [outcome.name for outcome in dataset.schema.outcomes]
    outcome = outcome_names.index(ColumnNameResolver(outcome_names).resolve_name(request.outcome or outcome_names[0]))
    rows = np.flatnonzero(is_eligible & (dataset.labels[:, outcome] >= 0))
    labels = dataset.labels[rows, outcome]
    if len(np.unique(labels)) < 2:
        raise InputError(
            f"The patients used have fewer than two levels of {format_value(outcome_names[outcome])}. Record more."
        )

    on_progress("Ranking the columns", 0.1)
    person_ids = rows if dataset.groups is None else dataset.groups[rows]
    sample = LabeledSample(
        discretize_dataset(dataset, rows), labels, len(dataset.schema.outcomes[outcome].levels), person_ids
    )
    information = sample.build_estimator()
    criteria = {name: build_criterion(name, request.beta) for name in get_args(CriterionName)}
    selections = {name: select_features(information, candidate, request.top) for name, candidate in criteria.items()}
    primary_selection = selections[request.criterion]

    stability, quality = None, None
    if len(np.unique(person_ids)) >= MIN_RESAMPLE_SIZE:
        split_count, repeat_count = (25, 3) if len(rows) < _SMALL_COHORT_SIZE else (10, 1)
        half_selections = select_on_half_samples(sample, criteria[request.criterion], request.top, split_count, seed)
        resampled_selections = list(
            _iter_with_progress(
                half_selections, 2 * split_count, on_progress, "Ranking again on random halves", 0.15, 0.55
            )
        )
        stability = compute_selection_frequencies(primary_selection.columns, resampled_selections)
        # Scoring on labels that selected an earlier feature, such as a rule, would be optimistically biased.
        is_scorable = np.ones(len(rows), dtype=np.bool_) if used_for_selection is None else ~used_for_selection[rows]
        folds = cross_validate_selection(
            sample, _build_feature_provider(dataset, rows), criteria, request.top, is_scorable, repeat_count, seed
        )
        fold_scores = list(
            _iter_with_progress(folds, FOLD_COUNT * repeat_count, on_progress, "Cross-validating", 0.55, 1)
        )
        quality = _summarize_folds(fold_scores, request.criterion) if len(fold_scores) >= 3 * repeat_count else None

    is_significant = _test_significance(information, len(np.unique(labels)))
    return FactorRanking(
        request=request.model_copy(update={"outcome": outcome_names[outcome]}),
        made_at=datetime.now(UTC),
        patients=len(rows),
        enrolled=enrolled_count,
        columns=information.column_count,
        outcome_entropy=information.outcome_entropy,
        factors=[
            RankedFactor(
                **dict(feature),
                relevance=information.relevance[column],
                beyond_chance=bool(is_significant[column]),
                levels=int(information.level_counts[column]),
                stability=None if stability is None else stability[rank].round(3).tolist(),
                overlaps=compute_normalized_redundancy(information, column)[primary_selection.columns]
                .round(4)
                .tolist(),
            )
            for rank, (column, feature) in enumerate(
                zip(primary_selection.columns, _list_selected_features(dataset, primary_selection), strict=True)
            )
        ],
        criteria={name: _list_selected_features(dataset, selection) for name, selection in selections.items()},
        quality=quality,
    )


def _iter_with_progress[Item](
    items: Iterable[Item], item_count: int, on_progress: ProgressCallback, stage: str, start: float, end: float
) -> Iterator[Item]:
    for index, item in enumerate(items):
        on_progress(stage, start + (end - start) * index / item_count)
        yield item


def _list_selected_features(dataset: Dataset, selection: FeatureSelection) -> list[SelectedFeature]:
    columns = [dataset.schema.columns[index] for index in selection.columns]
    return [
        SelectedFeature(feature=column.name, label=column.label, score=score)
        for column, score in zip(columns, selection.scores, strict=True)
    ]


def _build_feature_provider(dataset: Dataset, rows: Ints) -> FeatureAccessor:
    return FeatureAccessor(
        lambda batch: encode_features(dataset.schema, dataset.values[rows[batch]]),
        get_feature_column_indices(dataset.schema),
    )


def _test_significance(information: InformationEstimator, class_count: int) -> Bools:
    """Return which columns pass a G-test of independence from the outcome, after Benjamini-Hochberg."""
    statistic = 2 * math.log(2) * information.patient_count * information.relevance
    p_values = chi2.sf(statistic, np.maximum((information.level_counts - 1) * (class_count - 1), 1))
    return np.array(false_discovery_control(p_values) < _FALSE_DISCOVERY_RATE, ndmin=1)


def _summarize_folds(folds: list[FoldQuality], criterion_name: CriterionName) -> RankingQuality:
    curves = {}
    for name in get_args(CriterionName):
        aucs = np.array([fold.aucs_by_criterion[name] for fold in folds])
        # Repeats reuse the same patients, so they do not reduce the standard error.
        standard_error = aucs.std(axis=0, ddof=1) / math.sqrt(FOLD_COUNT)
        curves[name] = AucCurve(auc=aucs.mean(axis=0).tolist(), error=standard_error.tolist())
    all_features_auc = float(np.mean([fold.all_features_auc for fold in folds]))
    return RankingQuality(
        curves=curves,
        all_columns=all_features_auc,
        enough=find_min_factor_count(curves[criterion_name].auc, all_features_auc),
    )
