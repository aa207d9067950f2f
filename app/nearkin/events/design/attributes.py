"""Patient-level columns: the selection of baseline covariates, and the age at the index time."""

import re
from collections.abc import Sequence

import polars as pl

from nearkin.core.errors import InputError
from nearkin.events.design.design import StudyDesign
from nearkin.events.readers import eicu
from nearkin.events.readers.records import HealthRecords
from nearkin.tables.schema.normalization import ColumnNameResolver, format_value, normalize_text, split_label_and_unit

AGE_COLUMN = "age at index"
_DEMOGRAPHIC_HEADER = re.compile(
    r"(patient )?(age( (in )?(years|yrs))?|age at index|sex|gender|race|ethnicity|ethnic group)"
)
_BASELINE_HEADER = re.compile(r"\b(baseline|at index|(at|on) admission)\b|^admission (weight|height|type|source)$")
_POST_INDEX_HEADER = re.compile(
    r"disch|death|died|outcome|readm|date|time|year|follow|days|since|after|change|\bto\b|\bfrom\b"
)


def _normalize_header(header: str) -> str:
    return normalize_text(split_label_and_unit(header)[0])


def is_demographic(header: str) -> bool:
    """Return whether `header` names an age, sex, gender, race or ethnicity column."""
    return _DEMOGRAPHIC_HEADER.fullmatch(_normalize_header(header)) is not None


def is_age(header: str) -> bool:
    """Return whether `header` names an age column."""
    return is_demographic(header) and "age" in _normalize_header(header).split()


def add_age_column(records: HealthRecords, index: pl.Series) -> pl.DataFrame:
    """Return the patient table's cells with `AGE_COLUMN`, the age in whole years at `index` (days since 1970).

    The cells are unchanged if the records have no birth column or use time offsets.
    """
    cells, birth = records.patient_table.table.cells, records.patient_table.vital_dates["birth"]
    if records.patient_table.mapping.birth is None or records.time_unit != "dates":
        return cells
    birth_dates, index_dates = (days.floor().cast(pl.Int32).cast(pl.Date).dt for days in (birth, index))
    is_before_birthday = index_dates.strftime("%m%d") < birth_dates.strftime("%m%d")
    age = (
        (index_dates.year() - birth_dates.year() - is_before_birthday.cast(pl.Int32))
        .clip(0)
        .cast(pl.String)
        .alias(AGE_COLUMN)
    )
    return pl.DataFrame([age, *(column for column in cells if normalize_text(column.name) != AGE_COLUMN)])


def get_reserved_columns(records: HealthRecords, design: StudyDesign) -> dict[str, str]:
    """Return the reason, by column name, for each column that cannot be a feature."""
    mapping, names = records.patient_table.mapping, ColumnNameResolver(records.patient_table.table.cells.columns)
    uses_columns = design.kind == "columns"
    reasons = [
        (mapping.birth, "the date of birth, used for the age at the index"),
        (mapping.death, "the time of death"),
        (design.end_column, "the end of follow-up"),
        (design.index_column if uses_columns else None, "the index time"),
        (design.outcome_column if uses_columns else None, "the outcome"),
        (mapping.person, "the person"),
        (mapping.patient, "the id"),
    ]
    return {names.resolve_name(column): reason for column, reason in reasons if column}


def list_baseline_columns(records: HealthRecords, design: StudyDesign, headers: Sequence[str]) -> list[str]:
    """Return the columns whose values are known at the index time.

    These are `design.known`, or by default the `headers` that indicate demographics or a baseline value. Raise
    `InputError` if `design.known` includes a reserved column.
    """
    reserved_columns = get_reserved_columns(records, design)
    if design.known is not None:
        baseline_columns = list(map(ColumnNameResolver(headers).resolve_name, design.known))
        if conflicts := [column for column in baseline_columns if column in reserved_columns]:
            raise InputError(
                f"Column {format_value(conflicts[0])} is {reserved_columns[conflicts[0]]}, so it cannot "
                f"also be a feature."
            )
        return baseline_columns

    def is_baseline_column(header: str) -> bool:
        if is_age(header):  # an uploaded age may refer to any date, so prefer the computed age
            return header == AGE_COLUMN or AGE_COLUMN not in headers
        if records.standard == "eicu" and normalize_text(header) in eicu.ADMISSION_COLUMNS:
            return True
        return is_demographic(header) or bool(
            _BASELINE_HEADER.search(_normalize_header(header))
            and not _POST_INDEX_HEADER.search(_normalize_header(header))
        )

    return [header for header in headers if header not in reserved_columns and is_baseline_column(header)]
