"""Parsing of record files into all patients and events, before index times are assigned."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from nearkin.core.errors import InputError
from nearkin.events.readers import eicu, meds, omop
from nearkin.events.readers.cells import TimeUnit, factorize_column, match_id_indices, read_times, read_values
from nearkin.events.readers.extraction import SourceFile
from nearkin.events.readers.files import (
    build_null_texts,
    prefix_errors_with_file,
    read_columns,
    sanitize_texts,
    trim_texts,
)
from nearkin.events.readers.kinds import DEATH_KIND, DEFAULT_KIND, has_numeric_values
from nearkin.events.readers.layout import FileMapping, RecordLayout, RecordStandard
from nearkin.events.readers.limits import MAX_EVENTS, MAX_SPELLINGS
from nearkin.events.readers.patients import PatientTable, get_standard_tables, merge_deaths, read_patient_table
from nearkin.events.readers.vocabulary import (
    ANCESTOR_SCHEMA,
    DICTIONARY_SCHEMA,
    apply_dictionary,
    derive_ancestors,
    read_dictionary,
)
from nearkin.events.timelines import (
    SPELLING_SCHEMA,
    EventBatch,
    gather_values,
    normalize_code,
    normalize_column,
    to_spellings,
)
from nearkin.tables.io.reader import Table
from nearkin.tables.schema.limits import validate_limit
from nearkin.tables.schema.normalization import MISSING_KEYS, format_value

_EVENT_SCHEMA = pl.Schema({"patient": pl.UInt32, "time": pl.Float64, "entry": pl.UInt32, "value": pl.Float64})


@dataclass(frozen=True)
class HealthRecords:
    """The parsed patients, events and vocabulary of an upload, with notes on skipped data."""

    standard: RecordStandard
    time_unit: TimeUnit
    patient_table: PatientTable
    # `patient` and `entry` (row indices of `patient_table` and `spellings`), `time` in days, `value`
    rows: pl.DataFrame
    spellings: pl.DataFrame
    ancestors: pl.DataFrame
    dictionary: pl.DataFrame
    notes: list[str]


def read_records(
    sources: Sequence[SourceFile], layout: RecordLayout, base_dictionary: pl.DataFrame | None = None
) -> HealthRecords:
    """Parse `sources` according to `layout`, raising `InputError` for invalid files.

    `base_dictionary` is the code dictionary of the existing cohort that these records will be added to.
    """
    sources_by_name = {source.name: source for source in sources}
    if missing_files := [mapping.file for mapping in layout.files if mapping.file not in sources_by_name]:
        raise InputError(
            f"No file is called {format_value(missing_files[0])}. The files are "
            f"{', '.join(map(format_value, sources_by_name))}."
        )
    if not layout.list_files("events"):
        raise InputError("No file is known to hold events. Say which does, with its patient, time and code columns.")
    patient_table = read_patient_table(sources_by_name, layout)
    batches, notes = [], []
    for mapping in layout.list_files("events"):
        with prefix_errors_with_file(mapping.file):
            table = read_columns(sources_by_name[mapping.file], mapping.list_columns())
            events, skipped_counts = read_events(table, mapping, patient_table.ids, layout)
        del table
        batches.append(events)
        event_count = sum(len(batch.rows) for batch in batches)
        validate_limit(MAX_EVENTS, event_count, "events or more", "Keep only the years that you need.", "The upload")
        notes += [
            f"{mapping.file}: rows passed over {reason}: {count:,}."
            for reason, count in skipped_counts.items()
            if count
        ]
    if ignored_files := [mapping.file for mapping in layout.list_files("ignore")]:
        notes.append(f"Not used: {', '.join(ignored_files)}.")
    dictionaries = [read_dictionary(sources_by_name[mapping.file], mapping) for mapping in layout.list_files("codes")]
    dictionary = pl.concat(
        [pl.DataFrame(schema=DICTIONARY_SCHEMA) if base_dictionary is None else base_dictionary, *dictionaries]
    )
    return build_records(
        patient_table, batches, layout, get_standard_tables(sources_by_name, layout), dictionary, notes
    )


def read_events(
    table: Table, mapping: FileMapping, ids: pl.Series, layout: RecordLayout
) -> tuple[EventBatch, dict[str, int]]:
    """Return the valid events of `table`, and the skipped row count by reason, such as an id that is not in `ids`."""
    assert mapping.patient
    assert mapping.time
    null_texts = build_null_texts(len(table.cells))

    def get_column(name: str | None) -> pl.Series:
        return table.get_column(name) if name else null_texts

    patients = match_id_indices(table.get_column(mapping.patient), ids)
    if not patients.count() and table.get_column(mapping.patient).count():
        raise InputError(
            f"no id in column {format_value(mapping.patient)}, such as "
            f"{format_value(table.get_column(mapping.patient).drop_nulls()[0])}, "
            f"is among the patients, such as {format_value(ids[0])}. Choose the column that names the same patients."
        )
    values = _read_event_values(table, mapping, layout.standard) if mapping.value or mapping.result else {}
    unit = get_column(mapping.unit).cast(pl.String).fill_null(values.get("unit", null_texts))
    texts = {
        "kind": get_column(mapping.kind_column),
        "code": get_column(mapping.code),
        "name": get_column(mapping.name),
    }
    spellings, entries = _factorize_spellings(texts | {"unit": unit, "result": values.get("result", null_texts)})
    spellings = spellings.with_columns(
        kind=normalize_code(pl.coalesce("kind", pl.lit(mapping.kind or DEFAULT_KIND))), code=pl.coalesce("code", "name")
    )
    rows = pl.DataFrame(
        {
            "patient": patients,
            "time": read_times(table, mapping.time, layout.clock),
            "entry": entries,
            "value": values.get("value", null_texts),
        }
    ).cast(_EVENT_SCHEMA)

    is_static = layout.standard == "meds"  # in MEDS, a row without a time is a static patient attribute
    skip_conditions = {
        "as cancelled": pl.lit(_parse_booleans(get_column(mapping.cancelled))) if mapping.cancelled else pl.lit(False),
        "for naming nobody among the patients": pl.col("patient").is_null(),
        "for having no time": pl.col("time").is_null() & (not is_static),
        "for having no code": gather_values(spellings["code"]).is_null(),
    }
    skip_flags = rows.with_columns(**skip_conditions).select(*skip_conditions)
    valid_rows = rows.filter(~skip_flags.select(pl.any_horizontal(pl.all())).to_series()).drop_nulls("time")
    return EventBatch(valid_rows, spellings), skip_flags.sum().row(0, named=True)


def _read_event_values(table: Table, mapping: FileMapping, standard: RecordStandard) -> dict[str, pl.Series]:
    frames = [read_values(table, mapping.value)] if mapping.value else []
    if mapping.result and standard == "omop":  # a concept id, which `omop.describe_codes` resolves to a name
        result = trim_texts(table.get_column(mapping.result))
        frames.append(pl.select(value=pl.lit(None, pl.Float64), unit=pl.lit(None, pl.String), result=result))
    elif mapping.result:
        frames.append(read_values(table, mapping.result))
    values = {name: frames[0][name].fill_null(frames[-1][name]) for name in frames[0].columns}
    return values | {"result": values["result"].set(values["value"].is_not_null(), None)}


def _parse_booleans(column: pl.Series) -> pl.Series:
    return trim_texts(column).str.to_lowercase().is_in(["yes", "y", "true", "1"]).fill_null(False)


def _factorize_spellings(texts: dict[str, pl.Series]) -> tuple[pl.DataFrame, pl.Series]:
    """Return the distinct, sanitized combinations of the `texts` columns, and each row's index in them."""
    factorized = {name: factorize_column(column) for name, column in texts.items() if column.count() or name == "code"}
    indices = pl.DataFrame({name: column_indices for name, (_, column_indices) in factorized.items()})
    combinations = indices.unique(maintain_order=True)
    validate_limit(MAX_SPELLINGS, len(combinations), "different codes", "Check which column holds the code.")
    indexed_combinations = combinations.with_row_index("entry")
    entries = indices.join(
        indexed_combinations, on=list(factorized), how="left", nulls_equal=True, maintain_order="left"
    )["entry"]
    spellings = pl.DataFrame(
        {name: trim_texts(cells).gather(combinations[name]) for name, (cells, _) in factorized.items()}
    )
    # NA is missing as a unit or a name, but as a code it is sodium.
    spellings = spellings.select(sanitize_texts(pl.all())).with_columns(
        pl.when(~normalize_column(name).is_in(MISSING_KEYS - {"na"} if name == "code" else MISSING_KEYS)).then(name)
        for name in factorized
    )
    return to_spellings(spellings), entries


def build_records(
    patient_table: PatientTable,
    batches: Sequence[EventBatch],
    layout: RecordLayout,
    standard_sources: dict[str, SourceFile],
    dictionary: pl.DataFrame,
    notes: list[str],
) -> HealthRecords:
    """Concatenate `batches`, resolve code names, groups and ancestors, and reconcile deaths with the patient table."""
    batch = EventBatch.from_batches(batches)
    rows, spellings = batch.rows, batch.spellings
    ancestors = pl.DataFrame(schema=ANCESTOR_SCHEMA)
    if layout.standard == "omop":
        spellings, ancestors = omop.describe_codes(spellings, standard_sources)
    elif layout.standard == "meds":
        spellings, ancestors = meds.describe_codes(spellings, standard_sources)
    elif layout.standard == "eicu":
        spellings = eicu.describe_codes(spellings)
    spellings = apply_dictionary(spellings, dictionary).select(SPELLING_SCHEMA.names())

    has_values = pl.col("kind").is_in([kind for kind in spellings["kind"].unique() if has_numeric_values(kind)])
    spellings = spellings.with_columns(pl.when(has_values).then(name) for name in ("unit", "result"))
    rows = rows.filter(gather_values(spellings["code"].is_not_null()))
    rows = rows.with_columns(pl.when(gather_values(spellings.select(has_values).to_series())).then("value"))

    # A death is both an event, which can be the outcome, and the end of follow-up.
    deceased_patients = patient_table.vital_dates.with_row_index("patient").drop_nulls("death")
    if len(deceased_patients):
        deaths = deceased_patients.select("patient", time="death", entry=pl.lit(len(spellings)), value=None).cast(
            _EVENT_SCHEMA
        )
        death_spelling = to_spellings(pl.DataFrame({"kind": [DEATH_KIND], "code": [DEATH_KIND], "name": ["Death"]}))
        rows, spellings = pl.concat([rows, deaths]), pl.concat([spellings, death_spelling])
    patient_table = merge_deaths(
        patient_table, rows.filter(gather_values(spellings["kind"] == DEATH_KIND)).rename({"time": "death"})
    )
    ancestors = pl.concat([ancestors, derive_ancestors(spellings)])
    notes = notes + _list_non_numeric_notes(rows, spellings)
    return HealthRecords(layout.standard, layout.clock, patient_table, rows, spellings, ancestors, dictionary, notes)


def _list_non_numeric_notes(rows: pl.DataFrame, spellings: pl.DataFrame) -> list[str]:
    if not spellings["result"].count():
        return []
    entry_counts = rows.group_by("entry").agg(numbers=pl.col("value").count(), rows=pl.len())
    code_groups = (
        spellings.with_row_index("entry").join(entry_counts, on="entry").group_by("kind", normalize_code("code"))
    )
    counts = code_groups.agg(
        pl.col("numbers").sum(), non_numeric=pl.col("rows").filter(pl.col("result").is_not_null()).sum()
    )
    non_numeric_count = counts.filter(pl.col("non_numeric") <= pl.col("numbers"))["non_numeric"].sum()
    return (
        [f"Values that are words where the measurement is mostly numbers, and so missing: {non_numeric_count:,}."]
        if non_numeric_count
        else []
    )
