"""`FactorSelector`: feature selection by mutual information as a scikit-learn selector."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, Self, get_args

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from nearkin.core.types import UNKNOWN_LABEL, Bools, Ints
from nearkin.factors.counting import Partition
from nearkin.factors.criteria import build_criterion
from nearkin.factors.criterion_names import DEFAULT_TOP, CriterionName
from nearkin.factors.discretization import discretize_dataset, iter_code_blocks
from nearkin.factors.information import InformationEstimator
from nearkin.factors.selection import select_features
from nearkin.pipeline import frame_input, frames
from nearkin.pipeline.frame_input import ParsedOutcome
from nearkin.tables.parsing.profiles import get_exclusion_reason, sort_non_missing
from nearkin.tables.schema.schema import ColumnKind


class FactorSelector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Greedy forward selection by a mutual-information criterion, as in `nearkin factors`.

    Args:
        n_features_to_select: The maximum number of columns to select.
        criterion: `jmi`, `cmim`, `jmim`, `disr`, `mrmr`, `miq`, `mifs` or `mim`.
        beta: The weight of redundancy in `mifs`.
        column_types: As for `RiskEstimator`.

    Attributes:
        selected_indices_: The indices of the selected columns, in the order of selection.
        selected_scores_: The score of each at its selection, in bits (a ratio of bits for `disr` and `miq`).
        excluded_columns_: The reason for each column that was not a candidate.
        data_warnings_: The text of every `DataQualityWarning` that `fit` emitted.
    """

    def __init__(
        self,
        n_features_to_select: int = DEFAULT_TOP,
        *,
        criterion: CriterionName = "jmi",
        beta: float = 1.0,
        column_types: Mapping[str, ColumnKind] | None = None,
    ) -> None:
        self.n_features_to_select = n_features_to_select
        self.criterion = criterion
        self.beta = beta
        self.column_types = column_types

    @frame_input.convert_input_errors()
    def fit(self, X: Any, y: Any) -> Self:
        """Select columns of `X` (n_samples, n_features), using the rows whose `y` is not null.

        In a sparse matrix, which is never made dense, every nonzero value means present.
        """
        self._validate_parameters()
        self.__dict__.pop("selected_indices_", None)
        is_numeric_array = type(X) is np.ndarray and X.dtype.kind in "biuf" and not self.column_types
        count = (
            self._count_sparse if sparse.issparse(X) else self._count_array if is_numeric_array else self._count_frame
        )
        partition, candidate_indices, target = count(X, y)
        self.data_warnings_ += target.warnings
        frames.emit_warnings(self.data_warnings_)
        criterion = build_criterion(self.criterion, self.beta)
        selection = select_features(InformationEstimator([partition]), criterion, self.n_features_to_select)
        self.selected_indices_ = candidate_indices[selection.columns]
        self.selected_scores_ = np.array(selection.scores)
        return self

    def transform(self, X: Any) -> Any:
        """Return the selected columns in their original order. A data frame keeps its library and data types."""
        if not frames.is_frame(X):
            return super().transform(X)
        indices = self.get_support(indices=True).tolist()
        validate_data(self, X, reset=False, skip_check_array=True)
        return X.iloc[:, indices] if frames.is_pandas(X) else pl.DataFrame(list(map(X.to_series, indices)))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "selected_indices_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _get_support_mask(self) -> Bools:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.selected_indices_)

    def _validate_parameters(self) -> None:
        if self.criterion not in get_args(CriterionName):
            raise ValueError(f"criterion must be one of {get_args(CriterionName)}, not {self.criterion!r}.")
        if not isinstance(count := self.n_features_to_select, Integral | int) or count < 1:
            raise ValueError(f"n_features_to_select must be a positive integer, not {count!r}.")
        if not isinstance(self.beta, Real | float) or not 0 <= self.beta < math.inf:
            raise ValueError(f"beta must be a finite number of at least 0, not {self.beta!r}.")

    def _count_frame(self, features: Any, y: Any) -> tuple[Partition, Ints, ParsedOutcome]:
        frame = frame_input.validate_features(self, features, reset=True)
        target = frame_input.parse_outcome(y, frame.height)
        ids, _ = frame_input.get_patient_ids(features, frame.height)
        parsed = frame_input.parse_features(frame, ids, self.column_types, has_names=hasattr(self, "feature_names_in_"))
        self.excluded_columns_, self.data_warnings_ = parsed.excluded_columns, parsed.warnings
        rows = np.flatnonzero(target.labels != UNKNOWN_LABEL)
        codes = discretize_dataset(parsed.dataset, rows)
        candidate_indices = np.flatnonzero([name not in parsed.excluded_columns for name in parsed.column_names])
        return Partition.from_codes(codes, target.labels[rows], len(target.classes)), candidate_indices, target

    def _count_array(self, features: Any, y: Any) -> tuple[Partition, Ints, ParsedOutcome]:
        """Count a numeric array directly, which is faster than parsing a table and has no limit on columns."""
        array = validate_data(self, features, dtype=None, ensure_all_finite="allow-nan")
        target = frame_input.parse_outcome(y, len(array))
        candidate_indices = self._exclude_columns(
            [
                get_exclusion_reason(f"x{index}", sort_non_missing(column.astype(np.float64)), len(array))
                for index, column in enumerate(array.T)
            ]
        )
        rows = np.flatnonzero(target.labels != UNKNOWN_LABEL)
        blocks = iter_code_blocks((array[rows, index].astype(np.float64) for index in candidate_indices), len(rows))
        codes = np.concatenate([np.empty((0, len(rows)), dtype=np.uint8), *blocks])
        return Partition.from_codes(codes, target.labels[rows], len(target.classes)), candidate_indices, target

    def _count_sparse(self, features: Any, y: Any) -> tuple[Partition, Ints, ParsedOutcome]:
        validate_data(self, features, skip_check_array=True)
        matrix = sparse.csc_array(check_array(features, accept_sparse="csc", estimator=self, input_name="X"))
        target = frame_input.parse_outcome(y, matrix.shape[0])
        is_present = matrix != 0
        candidate_indices = self._exclude_columns(
            ["constant" if count in (0, matrix.shape[0]) else None for count in is_present.sum(axis=0)]
        )
        if not np.isin(matrix.data, (0, 1)).all():
            self.data_warnings_.append("X is sparse, so every nonzero value is read as 1.")
        partition = Partition.from_sparse(is_present[:, candidate_indices].T, target.labels, len(target.classes))
        return partition, candidate_indices, target

    def _exclude_columns(self, reasons: list[str | None]) -> Ints:
        """Record the columns that have a reason for exclusion, and return the indices of the others."""
        self.excluded_columns_ = {f"x{index}": reason for index, reason in enumerate(reasons) if reason}
        message = f"{len(self.excluded_columns_)} constant or empty columns are not used. See excluded_columns_."
        self.data_warnings_ = [message] if self.excluded_columns_ else []
        return np.flatnonzero([reason is None for reason in reasons])
