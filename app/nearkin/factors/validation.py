"""Cross-validation of factor selection, with both selection and fitting inside each training fold."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from nearkin.core.types import Bools, Floats, Ints
from nearkin.factors.criteria import Criterion
from nearkin.factors.resampling import LabeledSample
from nearkin.factors.selection import select_features

FOLD_COUNT = 5
AUC_TOLERANCE = 0.005  # a factor count is sufficient if its AUC is within this margin of the best
_MAX_MODEL_VALUES = 8_000_000  # rows × features of the ridge model's subsample
_MIN_MODEL_ROWS, _MAX_MODEL_ROWS = 1_500, 40_000  # bounds on that subsample's row count


@dataclass(frozen=True)
class FeatureAccessor:
    """Access to the numeric, unbinned features that the ridge model is fitted to."""

    get_rows: Callable[[Ints], Floats]  # row indices to an array (row_count, feature_count)
    columns: Ints  # each feature's source column index


@dataclass(frozen=True)
class FoldQuality:
    """One test fold's AUC for each criterion and factor count, and for all features."""

    aucs_by_criterion: dict[str, Floats]  # the AUC with 1, 2 ... factors
    all_features_auc: float


def cross_validate_selection(
    sample: LabeledSample,
    features: FeatureAccessor,
    criteria: Mapping[str, Criterion],
    max_count: int,
    scorable_mask: Bools,
    repeat_count: int,
    seed: int,
) -> Iterator[FoldQuality]:
    """Yield each fold's AUCs from `repeat_count` rounds of stratified group k-fold cross-validation.

    Only rows in `scorable_mask` are scored, and a fold with one outcome level is skipped. Selection uses every training
    row; in a large cohort, the model is fitted and scored on a subsample.
    """
    rng = np.random.default_rng(seed)
    max_rows = min(max(_MAX_MODEL_VALUES // len(features.columns), _MIN_MODEL_ROWS), _MAX_MODEL_ROWS)
    model_rows = _undersample_rows(sample.labels, max_rows, rng)
    values, labels = features.get_rows(model_rows), sample.labels[model_rows]
    for _ in range(repeat_count):
        folds = sample.assign_folds(FOLD_COUNT, rng)
        for fold in range(FOLD_COUNT):
            training_mask = folds[model_rows] != fold
            test_mask = ~training_mask & scorable_mask[model_rows]
            if min(len(np.unique(labels[rows])) for rows in (training_mask, test_mask)) < 2:
                continue
            scorer = _RidgeScorer(values, labels, training_mask, test_mask, features.columns)
            information = sample.build_estimator(folds != fold)
            aucs_by_criterion = {}
            for name, criterion in criteria.items():
                selected_columns = select_features(information, criterion, max_count).columns
                aucs_by_criterion[name] = np.array(
                    [scorer.compute_auc(selected_columns[: index + 1]) for index in range(len(selected_columns))]
                )
            yield FoldQuality(aucs_by_criterion, scorer.compute_auc(range(information.column_count)))


def find_min_factor_count(curve: Sequence[float], all_features_auc: float) -> int | None:
    """Return the smallest factor count within `AUC_TOLERANCE` of the best AUC, or None if all columns are needed."""
    min_auc = max(*curve, all_features_auc) - AUC_TOLERANCE
    return next((factor_count for factor_count, auc in enumerate(curve, start=1) if auc >= min_auc), None)


def compute_mean_auc(scores: Floats, one_hot_labels: Bools) -> float:
    """Return the macro-averaged one-vs-rest AUC over the levels present, from the Mann-Whitney U statistic.

    Both arguments have shape (row_count, level_count). Ties count one half.
    """
    case_counts = one_hot_labels.sum(axis=0)
    pair_counts = case_counts * (len(one_hot_labels) - case_counts)
    u_statistics = (rankdata(scores, axis=0) * one_hot_labels).sum(axis=0) - case_counts * (case_counts + 1) / 2
    return float(np.mean(u_statistics[pair_counts > 0] / pair_counts[pair_counts > 0]))


def _undersample_rows(labels: Ints, max_rows: int, rng: np.random.Generator) -> Ints:
    """Return up to `max_rows` row indices, undersampling frequent levels first, since AUC ignores prevalence."""
    permutation = rng.permutation(len(labels))
    index_in_level = np.empty(len(labels), dtype=np.int64)
    for level in np.unique(labels):
        rows = permutation[labels[permutation] == level]
        index_in_level[rows] = np.arange(len(rows))
    return np.sort(np.argsort(index_in_level, kind="stable")[:max_rows])


class _RidgeScorer:
    """A ridge classifier on one-hot labels, whose closed form makes hundreds of column subsets cheap to score."""

    def __init__(self, values: Floats, labels: Ints, training_mask: Bools, test_mask: Bools, columns: Ints) -> None:
        one_hot_labels = labels[:, None] == np.unique(labels)
        means = values[training_mask].mean(axis=0)
        self._training_features, self._test_features = values[training_mask] - means, values[test_mask] - means
        self._targets, self._test_labels = (
            one_hot_labels[training_mask] - one_hot_labels[training_mask].mean(axis=0),
            one_hot_labels[test_mask],
        )
        self._columns = columns
        self._gram = (
            self._training_features.T @ self._training_features
            if len(columns) <= len(self._training_features)
            else None
        )
        self._moments = self._training_features.T @ self._targets
        self._aucs: dict[frozenset[int], float] = {}

    def compute_auc(self, columns: Sequence[int]) -> float:
        if (key := frozenset(columns)) not in self._aucs:
            feature_indices = np.flatnonzero(np.isin(self._columns, columns))
            scores = self._test_features[:, feature_indices] @ self._solve_coefficients(
                feature_indices, penalty=len(columns)
            )
            self._aucs[key] = compute_mean_auc(scores.round(10), self._test_labels)  # so that identical rows tie
        return self._aucs[key]

    def _solve_coefficients(self, feature_indices: Ints, penalty: float) -> Floats:
        """Return the ridge coefficients. A `penalty` equal to the column count is a prior R² of about one half."""
        if self._gram is not None:
            gram = self._gram[np.ix_(feature_indices, feature_indices)]
        elif len(feature_indices) <= len(values := self._training_features[:, feature_indices]):
            gram = values.T @ values
        else:
            return np.asarray(
                values.T @ np.linalg.solve(values @ values.T + penalty * np.eye(len(values)), self._targets)
            )
        return np.asarray(
            np.linalg.solve(gram + penalty * np.eye(len(feature_indices)), self._moments[feature_indices]),
            dtype=np.float64,
        )
