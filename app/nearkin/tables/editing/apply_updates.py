"""Application of row updates to a cohort's text table, and then to its parsed dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.core.errors import InputError
from nearkin.tables.editing.row_updates import RowUpdates, convert_to_texts, format_cells, read_labels, read_values
from nearkin.tables.io.reader import Table
from nearkin.tables.parsing.dataset import Dataset, find_group_column, read_groups
from nearkin.tables.parsing.feature_encoding import validate_encoded_size
from nearkin.tables.parsing.profiles import recompute_column_profile
from nearkin.tables.parsing.scoring_input import iter_value_flags
from nearkin.tables.schema.limits import MAX_CELLS, MAX_LINES, validate_limit
from nearkin.tables.schema.normalization import MISSING_KEYS, format_value, format_value_list, normalize_level
from nearkin.tables.schema.plan import ImportPlan
from nearkin.tables.schema.schema import Column, Schema

Ints = NDArray[np.int64]


@dataclass
class TableRevision:
    """An updated table and its changes. Added rows are last, and every row index refers to `table`."""

    table: Table
    added_count: int
    modified_rows: set[int] = field(default_factory=set)  # changed in any column
    corrected_rows: set[int] = field(default_factory=set)  # changed in a column that cards show
    recorded_outcomes: dict[str, dict[int, str | None]] = field(default_factory=dict)  # each outcome's new levels
    # Each item is (row, outcome, old level, new level).
    replaced_outcomes: list[tuple[int, str, str, str | None]] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)


def apply_row_updates(
    table: Table, plan: ImportPlan, schema: Schema, updates: RowUpdates, first_number: int, member_rows: list[int]
) -> TableRevision:
    """Return `table` with `updates` applied. Raise `InputError` for an invalid id or value.

    `table.row_ids` must be set. New rows of a numbered cohort get ids from `first_number`. `member_rows` are the rows
    that pass the filters; a filtered-out row that shares an id with one of them is not updated.
    """
    assert table.row_ids is not None
    ids = table.row_ids.to_list()
    row_by_id = {ids[row]: row for row in (*range(len(ids)), *member_rows)}
    target_rows, new_ids = _resolve_target_rows(row_by_id, len(ids), schema, updates, first_number)
    stored_count, total_count = table.cells.height, table.cells.height + len(new_ids)
    validate_limit(MAX_LINES, total_count, "rows", "Split the cohort.", "With these, the cohort")
    validate_limit(MAX_CELLS, total_count * table.cells.width, "cells", "Split the cohort.", "With these, the cohort")
    null_cells = pl.Series([None] * len(new_ids), dtype=pl.String)
    row_ids = pl.concat([table.row_ids, pl.Series(new_ids, dtype=pl.String)])
    cells = pl.concat([table.cells, pl.DataFrame(dict.fromkeys(table.cells.columns, null_cells))])
    table = replace(table, cells=cells, lines=np.arange(total_count) + 1, row_ids=row_ids)
    revision = TableRevision(table, len(new_ids), modified_rows=set(range(stored_count, total_count)))

    columns = {} if schema.numbered else {schema.id_column: row_ids}
    card_columns = {column.name: column for column in schema.columns + schema.displayed}
    for name in updates.cells:
        if name in cells:
            edit = _ColumnEdit(revision, updates, name, target_rows, stored_count)
            outcome = next((outcome for outcome in schema.outcomes if outcome.name == name), None)
            if name in card_columns:
                columns[name] = edit.update_feature(card_columns[name])
            elif outcome:
                old_labels, _ = read_labels(outcome, plan, edit.old_texts, edit.format_row_label)
                new_labels, texts = read_labels(outcome, plan, edit.input_cells, edit.format_row_label)
                columns[name] = edit.update_outcome(outcome.levels, old_labels, new_labels, texts)
            else:
                columns[name] = edit.update_text()
    revision.table = table.replace_columns(columns)
    return revision


def _resolve_target_rows(
    row_by_id: dict[str, int], stored_count: int, schema: Schema, updates: RowUpdates, first_number: int
) -> tuple[list[int], list[str]]:
    """Return the table's row index for each update, and the ids of the new rows."""
    required_names = [column.name for column in schema.columns if not column.optional]
    required_names += [schema.group_column] if schema.group_column else []
    source_by_target: dict[int, int] = {}
    new_ids: list[str] = []
    for source_row, patient_id in enumerate(updates.ids):
        row_label = updates.format_row_label(source_row)
        if patient_id is None and not schema.numbered:
            raise InputError(f"{row_label} has no {format_value(schema.id_column)}. Give the id of each patient.")
        if patient_id is None or patient_id not in row_by_id:
            if patient_id is not None and schema.numbered:
                raise InputError(
                    f"{row_label}: there is no row {format_value(patient_id)}. Leave it empty to add a patient."
                )
            if missing_names := [name for name in required_names if source_row not in updates.cells.get(name, ())]:
                message = f"the cohort has no patient {format_value(patient_id)}. Check the id."
                message = (
                    message
                    if patient_id
                    else f"to correct a patient, give their number as {format_value(schema.id_column)}."
                )
                raise InputError(
                    f"{row_label}: {message} A new patient needs every column, empty or null if missing. "
                    f"Absent: {format_value_list(missing_names)}."
                )
            patient_id = patient_id or str(first_number + len(new_ids))
            row_by_id[patient_id] = stored_count + len(new_ids)
            new_ids.append(patient_id)
        if (first_source_row := source_by_target.setdefault(row_by_id[patient_id], source_row)) != source_row:
            raise InputError(
                f"{row_label} repeats the id {format_value(patient_id)} of "
                f"{updates.format_row_label(first_source_row).lower()}. Keep one."
            )
    return list(source_by_target), new_ids


class _ColumnEdit:
    """Updates of one column. Each `update_*` method returns the new texts and records the changes in `revision`."""

    def __init__(
        self, revision: TableRevision, updates: RowUpdates, name: str, target_rows: list[int], stored_count: int
    ) -> None:
        self.revision, self.updates, self.name, self.stored_count = revision, updates, name, stored_count
        self.source_rows, self.input_cells = list(updates.cells[name]), list(updates.cells[name].values())
        self.rows = [target_rows[source] for source in self.source_rows]
        self.texts = revision.table.get_column(name)
        self.old_texts: list[str | None] = self.texts.gather(self.rows).to_list()

    def format_row_label(self, index: int) -> str:
        return self.updates.format_row_label(self.source_rows[index])

    def update_feature(self, column: Column) -> pl.Series:
        new_values = read_values(self.updates.get_parsing_column(column), self.input_cells, self.format_row_label)
        old_values = read_values(
            column, self.old_texts, lambda index: self.revision.table.format_row_label(self.rows[index])
        )
        changed_indices = self._find_changed_indices(old_values.to_list(), new_values.to_list())
        self.revision.corrected_rows.update(
            self.rows[index] for index in changed_indices if self.rows[index] < self.stored_count
        )
        if column.kind != "category" or column.levels:
            flags = iter_value_flags(column, new_values.gather(changed_indices))
            self.revision.flags += [
                f"{self.format_row_label(changed_indices[index])}, {flag.message}" for index, flag in flags
            ]
        return self._write_cells(changed_indices, format_cells(self.texts, column, new_values.gather(changed_indices)))

    def update_outcome(
        self, levels: list[str], old_labels: list[int], new_labels: list[int], texts: list[str | None]
    ) -> pl.Series:
        old_levels, new_levels = (
            [levels[label] if label >= 0 else None for label in labels] for labels in (old_labels, new_labels)
        )
        recorded_indices = self._find_changed_indices(old_levels, new_levels)
        self.revision.recorded_outcomes[self.name] = {self.rows[index]: new_levels[index] for index in recorded_indices}
        self.revision.replaced_outcomes += [
            (self.rows[index], self.name, level, new_levels[index])
            for index in recorded_indices
            if (level := old_levels[index]) is not None
        ]
        # Merged levels may be separated later, so store a changed text even if its level is unchanged.
        changed_indices = self._find_changed_indices(
            *([text and normalize_level(text) for text in column_texts] for column_texts in (self.old_texts, texts))
        )
        changed_indices = [
            index
            for index in changed_indices
            if new_levels[index] or not old_levels[index] or self.updates.clear_on_missing
        ]
        return self._write_cells(changed_indices, [texts[index] for index in changed_indices])

    def update_text(self) -> pl.Series:
        texts = convert_to_texts(self.name, self.input_cells, self.format_row_label)
        normalized_texts = (
            [text if normalize_level(text or "") not in MISSING_KEYS else None for text in column_texts]
            for column_texts in (self.old_texts, texts)
        )
        changed_indices = self._find_changed_indices(*normalized_texts)
        return self._write_cells(changed_indices, [texts[index] for index in changed_indices])

    def _find_changed_indices(self, old_values: Sequence[object], new_values: Sequence[object]) -> list[int]:
        pairs = enumerate(zip(old_values, new_values, strict=True))
        return [
            index for index, (old, new) in pairs if old != new and (new is not None or self.updates.clear_on_missing)
        ]

    def _write_cells(self, changed_indices: list[int], texts: list[str | None]) -> pl.Series:
        rows = [self.rows[index] for index in changed_indices]
        self.revision.modified_rows.update(rows)
        return self.texts.clone().scatter(rows, pl.Series(texts, dtype=pl.String)) if rows else self.texts


def validate_new_rows(dataset: Dataset, is_new: NDArray[np.bool_]) -> None:
    """Raise `InputError` if most new rows of a cohort without ids duplicate existing rows.

    A file that is uploaded twice would otherwise double the cohort, and make each patient's duplicate its nearest
    neighbor.
    """
    if not dataset.schema.numbered or not dataset.values.width or is_new.sum() < 3:
        return
    row_hashes = (
        pl.DataFrame({str(index): column for index, column in enumerate(dataset.values)}).hash_rows().to_numpy()
    )
    existing_hashes = np.unique(row_hashes[~is_new])
    duplicate_count = int(np.isin(row_hashes[is_new], existing_hashes).sum())
    if duplicate_count > is_new.sum() / 2 and len(existing_hashes) > 0.9 * np.count_nonzero(~is_new):
        raise InputError(
            f"{duplicate_count:,} of the {is_new.sum():,} new rows have the same values as patients in the cohort. "
            "Send only new patients, or give each stored patient's number in a column "
            f"{format_value(dataset.schema.id_column)}."
        )


def reparse_rows(dataset: Dataset, table: Table, plan: ImportPlan, sources: Ints, keep_levels: bool = True) -> Dataset:
    """Return a dataset for `table`, copying row `sources[i]` of `dataset`, or parsing row i where that is -1.

    Column types and outcome levels are unchanged. If `keep_levels` is false, categories lose their unused levels.
    """
    assert table.row_ids is not None
    schema, changed_table = dataset.schema, table.select_rows(np.flatnonzero(sources < 0))
    order = np.where(sources >= 0, sources, len(dataset.ids) + np.cumsum(sources < 0) - 1)

    def rebuild_frame(columns: list[Column], values: pl.DataFrame) -> tuple[list[Column], pl.DataFrame]:
        if not columns:
            return [], pl.DataFrame()
        parsed_values = {
            item.name: read_values(item, changed_table.get_column(item.name).to_list(), changed_table.format_row_label)
            for item in columns
        }
        values = pl.concat([values, pl.DataFrame(parsed_values)])[order]
        return [_update_column_profile(*item, keep_levels) for item in zip(columns, values, strict=True)], values

    columns, values = rebuild_frame(schema.columns, dataset.values)
    displayed_columns, displayed = rebuild_frame(schema.displayed, dataset.displayed)
    parsed_values = [
        read_labels(item, plan, changed_table.get_column(item.name).to_list(), changed_table.format_row_label)[0]
        for item in schema.outcomes
    ]
    labels = np.vstack([dataset.labels, np.array(parsed_values, dtype=np.int64).T])[order]
    # A person id column is excluded as an identifier until a value repeats, so repeat the detection.
    group = schema.group_column or find_group_column(
        table.get_column, plan, [item.name for item in schema.excluded if item.name in table.cells]
    )
    excluded = [column for column in schema.excluded if column.name != group]
    schema_updates = {"columns": columns, "displayed": displayed_columns, "excluded": excluded, "group_column": group}
    schema = schema.model_copy(update=schema_updates)
    validate_encoded_size(schema, len(order))
    groups = read_groups(table, group) if group else None
    return Dataset(schema, table.row_ids.to_list(), values, labels, displayed, groups)


def _update_column_profile(column: Column, values: pl.Series, keep_levels: bool) -> Column:
    if column.kind == "category" and not column.levels:  # display-only text
        return column.model_copy(update={"missing_share": values.null_count() / len(values)})
    return recompute_column_profile(column, values, keep_levels)
