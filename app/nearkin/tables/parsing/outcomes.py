"""Parsing of an outcome column into levels and labels."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.core.errors import InputError
from nearkin.core.types import UNKNOWN_LABEL, Ints
from nearkin.tables.parsing.type_inference import TextColumn
from nearkin.tables.schema.limits import MAX_OUTCOME_LEVELS, validate_limit
from nearkin.tables.schema.normalization import UNKNOWN_KEYS, format_value, normalize_level, normalize_text
from nearkin.tables.schema.numbers import is_number
from nearkin.tables.schema.schema import Outcome

_POSITIVE_LEVELS = ("yes", "true", "1", "y")
_MAX_NUMERIC_LEVELS = 20  # an outcome with more numeric levels is rejected as continuous


def read_outcome(column: TextColumn, is_confirmed: bool) -> tuple[Outcome, NDArray[np.int64]]:
    """Return the outcome, and each patient's level index, with -1 for unknown.

    Raise `InputError` if it has fewer than two levels or, unless `is_confirmed`, does not appear to be categorical.
    """
    counts, level_by_text = column.count_levels(missing_keys=UNKNOWN_KEYS)
    subject = f"The outcome {format_value(column.name)}"
    if len(counts) < 2:
        description = f"only the level {format_value(next(iter(counts)))}" if counts else "no known values"
        raise InputError(
            f"{subject} has {description}. An empty cell means unknown: record at least two levels, such "
            f"as 'yes' and 'no'."
        )
    if not is_confirmed:
        _validate_levels(column, counts, subject)
    validate_limit(MAX_OUTCOME_LEVELS, len(counts), "levels", "Group them, or choose another column.", subject)
    index_by_level = {level: level_index for level_index, level in enumerate(counts)}
    labels = column.map_texts({text: index_by_level[level] for text, level in level_by_text.items()}, pl.Int64)
    return Outcome(name=column.name, levels=list(counts)), labels.fill_null(-1).to_numpy()


def get_level_of_interest(outcome: Outcome, labels: Ints) -> int:
    """Return the index of the adverse level. If none is set, that of the positive one of two levels, or the rarest."""
    if outcome.adverse:
        return outcome.levels.index(outcome.adverse)
    positive_indices = [
        index for index, level in enumerate(outcome.levels) if normalize_text(level) in _POSITIVE_LEVELS
    ]
    # Of the levels 1 and 2, neither is positive.
    if len(outcome.levels) == 2 and positive_indices and "2" not in outcome.levels:
        return positive_indices[0]
    return int(np.bincount(labels[labels != UNKNOWN_LABEL], minlength=len(outcome.levels)).argmin())


def _validate_levels(column: TextColumn, counts: dict[str, int], subject: str) -> None:
    labeled_count = sum(counts.values())
    numbers = [level for level in counts if is_number(level)]
    is_ordinal = all(len(key := normalize_level(level)) == 1 and key.isdigit() for level in numbers)
    if len(numbers) > _MAX_NUMERIC_LEVELS or (len(numbers) > max(4, labeled_count / 2) and not is_ordinal):
        raise InputError(
            f"{subject} looks continuous: {labeled_count:,} known cells hold {len(counts):,} different values, such as "
            f"{format_value(numbers[0])} and {format_value(numbers[-1])}. Group them into levels, such as "
            f"'low' and 'high'."
        )
    if len(counts) == labeled_count > 10:
        raise InputError(f"{subject} is different for every patient. Choose a column with a few repeated levels.")
    words = [level for level in counts if not any(map(str.isdigit, level))]
    if words and len(numbers) >= 2 and sum(counts[word] for word in words) < labeled_count / 2:
        raise column.build_error(
            words,
            f"is a word among outcomes such as {format_value(numbers[0])} and {format_value(numbers[1])}. "
            "Empty the cell if the outcome is unknown, or write it as the others are written.",
        )
