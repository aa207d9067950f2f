"""A cohort's uploaded rows as text, with the import plan. Filtered rows and unused columns are kept."""

import io
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from sqlalchemy.orm import Session

from nearkin.core.types import Ints
from nearkin.db import cohort_log
from nearkin.db.models.cohorts import LogEntry
from nearkin.services.state.entries import SourceTableMetadata, TablePayload
from nearkin.services.state.patients import CohortPatients, generate_aliases
from nearkin.services.state.replay import load_patients
from nearkin.tables.editing.row_updates import format_cells
from nearkin.tables.io.reader import Table
from nearkin.tables.parsing.dataset import Dataset
from nearkin.tables.schema.plan import ColumnPlan, ImportPlan


@dataclass(frozen=True)
class SourceTable:
    """Rows with their keys and aliases, which are stable whether or not a filter excludes the row."""

    table: Table
    plan: ImportPlan
    keys: Ints
    aliases: list[str]
    correction_sequences: Ints  # as in `CohortPatients`
    next_key: int

    @classmethod
    def from_upload(cls, table: Table, plan: ImportPlan) -> Self:
        """Return the source table of a new cohort, with consecutive keys and random aliases."""
        row_count = table.cells.height
        plan = plan.model_copy(update={"sheet": table.sheet, "header": table.has_header})
        return cls(
            table,
            plan,
            np.arange(row_count),
            generate_aliases(row_count),
            np.zeros(row_count, dtype=np.int64),
            row_count,
        )

    @classmethod
    def from_entry(cls, session: Session, entry: LogEntry) -> SourceTable:
        """Return the source table of a table entry, reconstructed from its patients if it stores none."""
        payload = TablePayload.from_entry(entry)
        metadata, next_key = payload.source_table, payload.next_key or 0
        if metadata is None:
            return _reconstruct_source_table(load_patients(session, entry), next_key).assign_row_ids()
        frame = pl.read_parquet(cohort_log.read_entry_snapshot(session, entry, "rows"))
        cells = pl.DataFrame({name: frame[f"cell {index}"] for index, name in enumerate(metadata.column_names)})
        keys, plan = frame["key"].to_numpy(), metadata.parse_plan()
        table = Table(cells, keys + 1, metadata.decimal_mark, metadata.units)
        aliases, correction_sequences = frame["alias"].to_list(), frame["corrected"].to_numpy()
        return cls(table, plan, keys, aliases, correction_sequences, next_key).assign_row_ids()

    def to_entry_data(self) -> tuple[SourceTableMetadata, dict[str, bytes]]:
        """Return the metadata and snapshots that `from_entry` reads."""
        table = self.table
        cells = {f"cell {index}": column for index, column in enumerate(table.cells)}
        buffer = io.BytesIO()
        pl.DataFrame(
            {"key": self.keys, "alias": self.aliases, "corrected": self.correction_sequences} | cells
        ).write_parquet(buffer)
        metadata = SourceTableMetadata(
            plan_document=self.plan.model_dump(mode="json", exclude_defaults=True),
            column_names=table.cells.columns,
            decimal_mark=table.decimal_mark,
            units=table.units,
        )
        return metadata, {"rows": buffer.getvalue()}

    def assign_row_ids(self) -> Self:
        """Return a copy with `table.row_ids` from the id column, or else the key plus one."""
        name = self.plan.id_column
        ids = pl.Series(self.keys + 1).cast(pl.String) if name is None else self.table.get_column(name)
        return replace(self, table=replace(self.table, row_ids=ids))

    @property
    def ids(self) -> pl.Series:
        """The patient id of each row."""
        assert self.table.row_ids is not None
        return self.table.row_ids

    def take_rows(self, rows: Ints) -> Self:
        """Return a copy with only the rows at the indices `rows`."""
        aliases = [self.aliases[row] for row in rows.tolist()]
        table, keys, correction_sequences = (
            self.table.select_rows(rows),
            self.keys[rows],
            self.correction_sequences[rows],
        )
        return replace(self, table=table, keys=keys, aliases=aliases, correction_sequences=correction_sequences)

    def extend_rows(self, table: Table) -> Self:
        """Return a copy with `table`, whose rows beyond the existing ones get new keys and aliases."""
        added_count = table.cells.height - len(self.keys)
        return replace(
            self,
            table=table,
            keys=np.append(self.keys, np.arange(added_count) + self.next_key),
            aliases=self.aliases + generate_aliases(added_count, self.aliases) if added_count else self.aliases,
            correction_sequences=np.pad(self.correction_sequences, (0, added_count)),
            next_key=self.next_key + added_count,
        )

    def get_patient_rows(self, patients: CohortPatients) -> list[int]:
        """Return the ascending indices of the rows that are in `patients`."""
        rows: list[int] = np.flatnonzero(np.isin(self.keys, patients.keys)).tolist()
        return rows

    def build_patients(self, rows: Ints, dataset: Dataset) -> CohortPatients:
        """Return the patients at the indices `rows`, whose parsed values are `dataset`."""
        aliases = [self.aliases[row] for row in rows.tolist()]
        return CohortPatients(
            dataset, self.keys[rows].tolist(), aliases, correction_sequences=self.correction_sequences[rows]
        )


def _reconstruct_source_table(patients: CohortPatients, next_key: int) -> SourceTable:
    """Return the rows of a cohort that was created from events or scans, and not from one file."""
    dataset, schema = patients.dataset, patients.dataset.schema
    cells = {schema.id_column: pl.Series(dataset.ids)}
    if schema.group_column and dataset.groups is not None:
        cells[schema.group_column] = pl.Series(dataset.groups).cast(pl.String)
    column_plans = {}
    for columns, values in ((schema.columns, dataset.values), (schema.displayed, dataset.displayed)):
        for column, series in zip(columns, values, strict=True):
            cells[column.name] = pl.Series(format_cells(pl.Series(dtype=pl.String), column, series), dtype=pl.String)
            role = column.kind if columns is schema.columns else "display"
            column_plans[column.name] = ColumnPlan.model_construct(
                role=role, label=column.label[:200], unit=column.unit
            )
    for outcome, labels in zip(schema.outcomes, dataset.labels.T, strict=True):
        cells[outcome.name] = pl.Series([*outcome.levels, None]).gather(labels)
    outcomes = [outcome.name for outcome in schema.outcomes]
    plan = ImportPlan(
        id_column=schema.id_column, group_column=schema.group_column, outcomes=outcomes, columns=column_plans
    )
    keys = np.array(patients.keys, dtype=np.int64)
    correction_sequences = (
        np.zeros_like(keys) if patients.correction_sequences is None else patients.correction_sequences
    )
    next_key = max(next_key, int(keys.max()) + 1)
    return SourceTable(
        Table(pl.DataFrame(cells), keys + 1), plan, keys, patients.aliases, correction_sequences, next_key
    )
