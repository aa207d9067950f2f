"""The order in which patient cards display feature columns."""

import numpy as np

from nearkin.core.types import Floats, Ints
from nearkin.factors.counting import Partition
from nearkin.factors.criteria import Criterion, compute_normalized_redundancy
from nearkin.factors.discretization import discretize_dataset
from nearkin.factors.information import InformationEstimator
from nearkin.factors.selection import select_features
from nearkin.tables.parsing.dataset import Dataset

TOP_COLUMN_COUNT = 12  # leading columns that are selected for low redundancy
_SHORTLIST_SIZE = 150  # most relevant columns that are candidates for those
_MAX_SAMPLED_VALUES = 2_000_000  # patients × columns; larger cohorts are subsampled to bound latency
_MIN_SAMPLE_SIZE = 500  # lower bound on the subsample's patient count
_MIN_RELEVANCE = 1e-4  # so that without informative outcomes, complete and non-redundant columns rank first

# The standard criteria admit near-duplicates of a strong factor, and need many labels to estimate pairwise terms.
_DIVERSITY_CRITERION = Criterion(
    compute_normalized_redundancy,
    np.maximum,
    lambda relevance, overlaps, selected_count: relevance * (1 - overlaps) ** 2,
)


def rank_card_columns(dataset: Dataset) -> list[int]:
    """Return all column indices by descending relevance to the outcomes.

    The first `TOP_COLUMN_COUNT` are selected greedily with a redundancy penalty.
    """
    columns = dataset.schema.columns
    if len(columns) < 2:
        return list(range(len(columns)))
    sample_size = max(_MAX_SAMPLED_VALUES // len(columns), _MIN_SAMPLE_SIZE)
    # Redundancy needs no labels, so it is estimated from labeled and unlabeled patients.
    sampled_rows = _sample_rows(np.arange(len(dataset.ids)), sample_size)
    codes = discretize_dataset(dataset, sampled_rows)

    relevance = np.full(len(columns), _MIN_RELEVANCE)
    for outcome, labels in zip(dataset.schema.outcomes, dataset.labels.T, strict=True):
        labeled_rows = _sample_rows(np.flatnonzero(labels >= 0), sample_size)
        if len(labeled_rows):
            labeled_codes = (
                codes if np.array_equal(labeled_rows, sampled_rows) else discretize_dataset(dataset, labeled_rows)
            )
            relevance += _compute_uncertainty_coefficient(
                InformationEstimator([Partition.from_codes(labeled_codes, labels[labeled_rows], len(outcome.levels))])
            )
    relevance *= np.sqrt([1 - column.missing_share for column in columns])  # penalize columns that are often blank

    order = np.argsort(-relevance, kind="stable")
    shortlist = order[:_SHORTLIST_SIZE]
    information = InformationEstimator(
        [Partition.from_codes(codes[shortlist], np.zeros(len(sampled_rows), dtype=np.int64), 1)]
    )
    top_columns = shortlist[
        select_features(information, _DIVERSITY_CRITERION, TOP_COLUMN_COUNT, relevance[shortlist]).columns
    ]
    return [*top_columns.tolist(), *order[~np.isin(order, top_columns)].tolist()]


def _compute_uncertainty_coefficient(information: InformationEstimator) -> Floats:
    """Return each column's uncertainty coefficient I(x; y) / H(y), with the Miller-Madow bias correction."""
    return np.maximum(information.relevance - information.null_relevance, 0) / (information.outcome_entropy or 1)


def _sample_rows(rows: Ints, max_count: int) -> Ints:
    return rows if len(rows) <= max_count else np.sort(np.random.default_rng(0).choice(rows, max_count, replace=False))
