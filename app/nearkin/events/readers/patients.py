"""The patient table of a record upload, with births, deaths and observation periods."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from nearkin.core.errors import InputError
from nearkin.events.readers import meds, omop
from nearkin.events.readers.cells import TimeUnit, match_id_indices, read_times
from nearkin.events.readers.extraction import SourceFile
from nearkin.events.readers.files import prefix_errors_with_file, read_columns, read_patient_rows, trim_texts
from nearkin.events.readers.layout import FileMapping, RecordLayout
from nearkin.tables.io.reader import Table
from nearkin.tables.parsing.dataset import read_ids
from nearkin.tables.schema.normalization import ColumnNameResolver, normalize_text
from nearkin.tables.schema.numbers import is_not_measured

PERIOD_SCHEMA = pl.Schema({"patient": pl.UInt32, "start": pl.Float64, "end": pl.Float64})


@dataclass(frozen=True)
class PatientTable:
    """The patients' uploaded columns, and their parsed birth, death and observation times."""

    table: Table  # text cells, one row per patient
    mapping: FileMapping  # names the id, birth, death and person columns
    vital_dates: pl.DataFrame  # `birth` and `death` in days, one row per patient
    periods: pl.DataFrame  # observation periods (`PERIOD_SCHEMA`); empty unless the records supply them

    @property
    def id_column(self) -> str:
        """The name of the patient id column."""
        assert self.mapping.patient is not None
        return self.mapping.patient

    @property
    def ids(self) -> pl.Series:
        """The patient ids as text, in row order."""
        return self.table.get_column(self.id_column)


def read_patient_table(sources: Mapping[str, SourceFile], layout: RecordLayout) -> PatientTable:
    """Return the first patient file, left-joined with any others. Without one, take the ids from the events."""
    parts = [_read_patient_file(sources[mapping.file], mapping) for mapping in layout.list_files("patients")]
    standard_sources = get_standard_tables(sources, layout)
    if layout.standard == "omop" and "person" in standard_sources:
        mapping = FileMapping(
            file=standard_sources["person"].name, role="patients", patient=omop.ID_COLUMN, birth=omop.BIRTH_COLUMN
        )
        parts.append((omop.read_patient_table(standard_sources), mapping))
    elif layout.standard == "meds":
        shards = [sources[mapping.file] for mapping in layout.list_files("events") if mapping.patient == meds.ID_COLUMN]
        mapping = FileMapping(file="MEDS", role="patients", patient=meds.ID_COLUMN, birth=meds.BIRTH_COLUMN)
        parts += [(meds.read_patient_table(shards), mapping)] if shards else []
    elif not parts:
        parts.append(_derive_patients_from_events(sources, layout))

    patient_tables = [build_patient_table(table, mapping, layout.clock) for table, mapping in parts]
    merged_table = patient_tables[0]
    for other_table in patient_tables[1:]:
        merged_table = _merge_patient_tables(merged_table, other_table)
    follow_up = omop.read_follow_up(standard_sources, merged_table.ids) if layout.standard == "omop" else {}
    if "death" in follow_up:
        merged_table = merge_deaths(merged_table, follow_up["death"])
    return replace(merged_table, periods=follow_up.get("periods", merged_table.periods))


def get_standard_tables(sources: Mapping[str, SourceFile], layout: RecordLayout) -> dict[str, SourceFile]:
    """Return the files with the role `standard`, keyed by file stem."""
    return {sources[mapping.file].stem: sources[mapping.file] for mapping in layout.list_files("standard")}


def build_patient_table(table: Table, mapping: FileMapping, time_unit: TimeUnit) -> PatientTable:
    """Resolve the column names of `mapping`, validate the ids, and parse the birth and death times."""
    with prefix_errors_with_file(mapping.file):
        names = ColumnNameResolver(table.cells.columns)
        column_fields = mapping.model_dump(include={"patient", "birth", "death", "person"}, exclude_none=True)
        mapping = mapping.model_copy(
            update={field: names.resolve_name(column) for field, column in column_fields.items()}
        )
        assert mapping.patient is not None
        read_ids(table, mapping.patient)
        null_times = pl.repeat(None, len(table.cells), dtype=pl.Float64, eager=True)
        birth = _read_births(table, mapping.birth) if mapping.birth and time_unit == "dates" else null_times
        death = read_times(table, mapping.death, time_unit) if mapping.death else null_times
    return PatientTable(
        table, mapping, pl.DataFrame({"birth": birth, "death": death}), pl.DataFrame(schema=PERIOD_SCHEMA)
    )


def merge_deaths(patient_table: PatientTable, deaths: pl.DataFrame) -> PatientTable:
    """Return `patient_table` with each patient's earliest death time.

    `deaths` has the columns `patient` and `death`.
    """
    first_deaths = deaths.group_by("patient").agg(recorded=pl.col("death").min())
    vital_dates = patient_table.vital_dates.with_row_index("patient").join(
        first_deaths, on="patient", how="left", maintain_order="left"
    )
    return replace(patient_table, vital_dates=vital_dates.select("birth", death=pl.min_horizontal("death", "recorded")))


def _read_births(table: Table, name: str) -> pl.Series:
    """Return birth dates in days since 1970. In a column of years, each is imputed as 1 July."""
    texts = table.get_column(name)
    years = texts.str.extract(r"^((?:1[89]|2[012])\d\d)(?:\.0)?$")
    if all(map(is_not_measured, texts.filter(years.is_null()).drop_nulls().unique())):
        table = replace(table, cells=pl.DataFrame({name: years + "-07-01"}))
    return read_times(table, name, "dates")


def _read_patient_file(source: SourceFile, mapping: FileMapping) -> tuple[Table, FileMapping]:
    with prefix_errors_with_file(source.name):
        return read_patient_rows(source), mapping


def _derive_patients_from_events(sources: Mapping[str, SourceFile], layout: RecordLayout) -> tuple[Table, FileMapping]:
    id_columns = []
    for mapping in layout.list_files("events"):
        assert mapping.patient is not None
        with prefix_errors_with_file(mapping.file):
            id_columns.append(
                trim_texts(read_columns(sources[mapping.file], [mapping.patient]).get_column(mapping.patient).unique())
            )
    ids = pl.concat(id_columns).drop_nulls().unique().sort()
    if ids.is_empty():
        raise InputError("No event names a patient. Check which column holds the patient's id.")
    return Table.from_cells(ids.to_frame("patient_id")), FileMapping(
        file="The events", role="patients", patient="patient_id"
    )


def _merge_patient_tables(base: PatientTable, other: PatientTable) -> PatientTable:
    """Left-join `other` to `base` by patient id. A column present in both is taken from `base`."""
    rows = match_id_indices(base.ids, other.ids)
    if not rows.count():
        raise InputError(f"{base.mapping.file} and {other.mapping.file} have no patient in common. Check their ids.")
    used_names = {normalize_text(name) for name in (*base.table.cells.columns, other.id_column)}
    new_columns = [column.gather(rows) for column in other.table.cells if normalize_text(column.name) not in used_names]
    roles = {
        field: column
        for field in ("birth", "death", "person")
        if (column := getattr(other.mapping, field))
        and not getattr(base.mapping, field)
        and normalize_text(column) not in used_names
    }
    vital_dates = pl.DataFrame(
        [base.vital_dates[name].fill_null(other.vital_dates[name].gather(rows)) for name in base.vital_dates.columns]
    )
    table = replace(base.table, cells=base.table.cells.hstack(new_columns))
    return replace(base, table=table, mapping=base.mapping.model_copy(update=roles), vital_dates=vital_dates)
