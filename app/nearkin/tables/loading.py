"""Application of an import plan to a table, shared by the pages, REST and the CLI."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearkin.core.errors import InputError
from nearkin.tables.io.reader import Table
from nearkin.tables.parsing.dataset import Dataset, parse_dataset
from nearkin.tables.parsing.filters import NO_ROWS_MESSAGE, filter_rows
from nearkin.tables.schema.normalization import format_value
from nearkin.tables.schema.plan import ImportPlan
from nearkin.tables.screening.data_warnings import DataWarning, screen_dataset


@dataclass(frozen=True)
class ImportResult:
    """The dataset that a plan produces, with the intermediate results that a preview reports."""

    table: Table  # includes the rows that filters exclude
    plan: ImportPlan  # with column names resolved
    rows: NDArray[np.int64]  # each patient's row index in `table`
    excluded_counts: list[int]  # how many rows each filter excluded
    unscreened_dataset: Dataset  # includes the columns with suspected leakage
    dataset: Dataset
    warnings: list[DataWarning]

    def list_notices(self) -> list[str]:
        """Return messages on what was inferred, skipped and excluded, for callers that show no preview."""
        table, schema = self.table, self.dataset.schema
        notices = [f"Read the sheet {format_value(table.sheet)}."] if len(table.sheets) > 1 else []
        if not table.has_header:
            notices.append("The file has no header, so its columns are called 'column 1' and so on.")
        if table.skipped_lines:
            notices.append(f"Skipped as titles, units or footers: lines {', '.join(map(str, table.skipped_lines))}.")
        if self.plan.id_column is None:
            notices.append("With no id column, patients are numbered from 1 in the order of their rows.")
        if schema.group_column:
            notices.append(f"Rows that share {format_value(schema.group_column)} are taken as one person's.")
        for row_filter, count in zip(self.plan.filters, self.excluded_counts, strict=True):
            notices.append(f"The filter on {format_value(row_filter.column)} excludes {count:,} rows.")
        unused_columns = (column for column in schema.excluded if not column.held_out)
        notices += [f"Column {format_value(column.name)} is not used: {column.reason}." for column in unused_columns]
        return notices + [warning.message for warning in self.warnings]


def apply_import_plan(
    table: Table,
    plan: ImportPlan,
    row_numbers: NDArray[np.int64] | None = None,
    column_errors: dict[str, str] | None = None,
) -> ImportResult:
    """Filter the rows of `table`, parse its columns and screen them for leakage.

    `row_numbers` (default: from 1) are the ids if the plan has no `id_column`. If `column_errors` is given, as for a
    preview, a column that fails to parse is omitted and its message is stored there. Otherwise `InputError` is raised.
    """
    plan = plan.resolve_column_names(table.cells.columns)
    if not plan.outcomes and column_errors is None:
        raise InputError("Name at least one outcome column.")
    rows, excluded_counts = filter_rows(table, plan)
    if not len(rows) and column_errors is None:
        raise InputError(NO_ROWS_MESSAGE)
    # If the filters exclude every row, a preview describes the unfiltered columns.
    selected_rows = rows if len(rows) else np.arange(table.cells.height)
    selected_table = table if len(selected_rows) == table.cells.height else table.select_rows(selected_rows)
    dataset = parse_dataset(
        selected_table, plan, selected_rows + 1 if row_numbers is None else row_numbers[selected_rows], column_errors
    )
    return ImportResult(table, plan, rows, excluded_counts, dataset, *screen_dataset(dataset, plan))
