"""The values that only erased patients had, and their removal from text, plans and schemas."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from nearkin.core.types import UNKNOWN_LABEL, Bools
from nearkin.services.state.source_table import SourceTable
from nearkin.tables.parsing.dataset import Dataset
from nearkin.tables.schema.normalization import normalize_level
from nearkin.tables.schema.plan import ImportPlan
from nearkin.tables.schema.schema import Schema

PLACEHOLDER = "[erased]"
# Shorter words and numbers, such as the row number 12, occur in unrelated text.
MIN_WORD_LENGTH = 3
MIN_NUMBER_LENGTH = 5


@dataclass
class ErasedValues:
    """The values that only the erased patients had, which must not stay in any stored text."""

    identifiers: set[str]  # ids, and cells of the columns that are not features or outcomes, such as names
    cells: dict[str, set[str]]  # by column; no remaining row has one in that column
    levels: dict[str, set[str]] = field(default_factory=dict)  # those removed from each outcome
    codes: set[str] = field(default_factory=set)  # event kinds, codes, names, units and groups
    # The new text of each event code, by kind and old text, whose spelling changed. None: another code has its text.
    renamed_codes: dict[tuple[str, str], str | None] = field(default_factory=dict)

    @classmethod
    def from_source_table(cls, source_table: SourceTable, schema: Schema, erased_rows: Bools) -> Self:
        """Collect the ids and cells that occur only in `erased_rows`, a mask of shape (row_count,)."""
        plan, cells = source_table.plan, {}
        # Numbers and dates are searched for only where the plan can name one.
        skipped_columns = {
            column.name for column in schema.columns if column.kind != "category" and not column.missing_values
        }
        skipped_columns -= {row_filter.column for row_filter in plan.filters} | plan.columns.keys()
        for column in source_table.table.cells:
            if column.name in skipped_columns:
                continue
            texts = {text for text in column.filter(erased_rows).drop_nulls() if text.strip()}
            texts -= set(column.filter(~erased_rows & column.is_in(list(texts)).fill_null(False).to_numpy()))
            if texts:  # otherwise no other spelling needs to be compared
                cells[column.name] = subtract_values(texts, column.filter(~erased_rows).drop_nulls().unique())
        model_columns = {column.name for column in schema.columns} | {outcome.name for outcome in schema.outcomes}
        ids = subtract_values(*(source_table.ids.filter(rows).drop_nulls() for rows in (erased_rows, ~erased_rows)))
        return cls(ids.union(*(texts for name, texts in cells.items() if name not in model_columns)), cells)

    def redact_identifiers(self, text: str) -> str:
        """Return `text` with each identifier replaced by `PLACEHOLDER`.

        Use it for text that stays in use, such as instructions, where a category's name does not refer to the patient.
        """
        return _redact_text(text, self.identifiers)

    def redact_values(self, text: str) -> str:
        """Return `text` with each erased identifier, cell, level and code replaced by `PLACEHOLDER`."""
        return _redact_text(text, self.identifiers.union(self.codes, *self.cells.values(), *self.levels.values()))

    def is_erased_cell(self, column: str, text: str) -> bool:
        """Return whether only erased patients had `text` in `column`."""
        return has_value(self.cells.get(column, ()), text)

    def is_erased_level(self, outcome: str, level: str | None) -> bool:
        """Return whether the erasure removed `level` from `outcome`."""
        return level is not None and has_value(self.levels.get(outcome, ()), level)

    def is_erased_code(self, text: str) -> bool:
        """Return whether `text` occurred only in the erased patients' events."""
        return has_value(self.codes, text)


def has_value(values: Iterable[str], text: str) -> bool:
    """Return whether `text` is among `values` after normalization."""
    return normalize_level(text) in map(normalize_level, values)


def subtract_values(values: Iterable[str], other_values: Iterable[str]) -> set[str]:
    """Return those of `values` that are not among `other_values` after normalization."""
    other_keys = set(map(normalize_level, other_values))
    return {value for value in values if normalize_level(value) not in other_keys}


def remove_unused_levels(dataset: Dataset) -> tuple[Dataset, dict[str, set[str]]]:
    """Return the dataset without outcome levels that no patient has, and those levels. An outcome keeps two or more."""
    labels, outcomes, removed_levels = dataset.labels.copy(), [], {}
    for index, outcome in enumerate(dataset.schema.outcomes):
        is_known = labels[:, index] != UNKNOWN_LABEL
        used_levels, new_labels = np.unique(labels[is_known, index], return_inverse=True)
        levels = outcome.levels
        if len(used_levels) >= 2:
            levels, labels[is_known, index] = [levels[level] for level in used_levels], new_labels
        removed_levels[outcome.name] = set(outcome.levels) - set(levels)
        outcomes.append(outcome.model_copy(update={"levels": levels}))
    return replace(
        dataset, labels=labels, schema=dataset.schema.model_copy(update={"outcomes": outcomes})
    ), removed_levels


def redact_schema(schema: Schema, erased_values: ErasedValues) -> Schema:
    """Return a copy of `schema` without the erased values in missing-value codes, notes and exclusion reasons."""
    schema = schema.model_copy(deep=True)
    for column in (*schema.columns, *schema.displayed):
        column.missing_values = _remove_cells(erased_values, column.name, column.missing_values)
        column.note = column.note and erased_values.redact_values(column.note)
    for excluded_column in schema.excluded:
        excluded_column.reason = erased_values.redact_values(excluded_column.reason)
    return schema


def redact_plan(plan: ImportPlan, erased_values: ErasedValues) -> ImportPlan:
    """Return a copy of `plan` without the erased values in filters, missing-value codes and merged levels."""
    filters = [
        row_filter.model_copy(update={"values": _remove_cells(erased_values, row_filter.column, row_filter.values)})
        for row_filter in plan.filters
    ]
    columns = {
        name: column.model_copy(update={"missing": _remove_cells(erased_values, name, column.missing)})
        for name, column in plan.columns.items()
    }
    merged_levels: Mapping[str, Mapping[str, str | None]] = {
        name: {level: levels[level] for level in _remove_cells(erased_values, name, levels)}
        for name, levels in plan.merged.items()
    }
    return plan.model_copy(update={"filters": filters, "columns": columns, "merged": merged_levels})


def _remove_cells(erased_values: ErasedValues, column: str, texts: Iterable[str]) -> list[str]:
    return [text for text in texts if not erased_values.is_erased_cell(column, text)]


def _redact_text(text: str, values: Iterable[str]) -> str:
    """Replace each occurrence of a value that is not part of a longer word or number."""
    lowercase_text = text.lower()
    for value in sorted(map(str.strip, values), key=len, reverse=True):
        min_length = MIN_WORD_LENGTH if any(map(str.isalpha, value)) else MIN_NUMBER_LENGTH
        if len(value) >= min_length and value.lower() in lowercase_text:
            text = re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", PLACEHOLDER, text, flags=re.IGNORECASE)
    return text
