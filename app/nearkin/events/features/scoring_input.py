"""Encoding of external samples (patients outside the cohort) from raw events, for scoring."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import polars as pl
from pydantic import AliasChoices, BaseModel, ConfigDict, FailFast, Field, StringConstraints

from nearkin.core.errors import InputError
from nearkin.events.design.attributes import AGE_COLUMN, add_age_column
from nearkin.events.design.design import EventSelection, StudyDesign
from nearkin.events.design.indexing import extract_pre_index_events
from nearkin.events.features.encoding import COUNT_PREFIX, CandidateFeatures, find_source_entries
from nearkin.events.readers.cells import read_times
from nearkin.events.readers.files import cast_to_text
from nearkin.events.readers.kinds import DEFAULT_KIND, get_canonical_kind
from nearkin.events.readers.layout import FileMapping, RecordLayout
from nearkin.events.readers.patients import build_patient_table
from nearkin.events.readers.records import build_records, read_events
from nearkin.events.timelines import EventBatch, Timelines, gather_values, normalize_code
from nearkin.tables.io.reader import Table
from nearkin.tables.schema.normalization import normalize_text
from nearkin.tables.schema.schema import Schema

EventText = Annotated[str, StringConstraints(strip_whitespace=True, max_length=400)]

_COLUMNS = ("time", "kind", "code", "value", "unit")
_PATIENT_MAPPING = FileMapping(file="patients", role="patients", patient="patient", birth="birth")
_EVENT_MAPPING = FileMapping(
    file="events",
    role="events",
    patient="patient",
    time="time",
    kind_column="kind",
    code="code",
    value="value",
    unit="unit",
)


class RawEvent(BaseModel):
    """One event of a patient to score, written as in the cohort's event files."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    time: EventText = Field(
        validation_alias=AliasChoices("time", "date"), description="A date, or an offset as uploaded."
    )
    kind: EventText | None = Field(None, description="Required only if the cohort has this code in several kinds.")
    code: EventText
    value: EventText | None = None
    unit: EventText | None = Field(None, description="Null means the cohort's primary unit for the code.")


class RawPatient(BaseModel):
    """A patient to score, with an index time, baseline attributes and events."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    index: EventText | None = Field(
        None,
        validation_alias=AliasChoices("index", "index_date"),
        description="The prediction time. If the cohort's index is a fixed offset, null means that offset.",
    )
    birth: EventText | None = Field(None, description="The date or year of birth, instead of the age at the index.")
    attributes: dict[str, Any] = Field({}, description="Baseline columns, such as sex. Null is a missing value.")
    events: Annotated[list[RawEvent], FailFast()] = Field(description="Events outside the window are ignored.")


@dataclass(frozen=True)
class ExternalEventSamples:
    """The encoded events of patients outside the cohort. Each list has one item per patient."""

    timelines: Timelines  # events in the window, with the cohort's spellings
    attributes: list[dict[str, Any]]
    columns: dict[str, list[float | None]]  # values of the schema's event-derived columns
    unknown_codes: list[list[str]]  # codes that do not occur in the cohort
    event_counts: list[int]  # events in the window that have a known code


@dataclass(frozen=True)
class EventParsingConfig:
    """The settings and vocabulary of a cohort's events, which external samples must be parsed with."""

    layout: RecordLayout
    design: StudyDesign
    selection: EventSelection
    batches: Sequence[EventBatch]
    dictionary: pl.DataFrame


def read_external_samples(
    patients: Sequence[RawPatient], config: EventParsingConfig, schema: Schema
) -> ExternalEventSamples:
    """Parse `patients` as the cohort's records were parsed, and return their values for the event columns of `schema`.

    Raise `InputError` for a missing index time, or an invalid or incomplete event.
    """
    layout, patient_count = config.layout, len(patients)
    patient_cells = {"patient": list(map(str, range(patient_count)))} | {
        field: [getattr(patient, field) for patient in patients] for field in ("index", "birth")
    }
    row_labels = [f"Patient {patient_index + 1}" for patient_index in range(patient_count)]
    with _relabel_row_errors(row_labels):
        patient_table = build_patient_table(_build_table(patient_cells), _PATIENT_MAPPING, layout.clock)
        index = read_times(patient_table.table, "index", layout.clock)
    if config.design.kind == "columns" and config.design.index_column is None:
        index = index.fill_null(config.design.delay_days)
    if index.has_nulls():
        raise InputError(f"{row_labels[index.is_null().arg_true()[0]]} has no index. Send the moment of prediction.")

    cohort_codes = Timelines.from_batches(config.batches, 0).codes
    event_indices = [
        (patient_index, event_index)
        for patient_index, patient in enumerate(patients)
        for event_index in range(len(patient.events))
    ]
    cells = {field: [getattr(event, field) for patient in patients for event in patient.events] for field in _COLUMNS}
    table = _build_table({"patient": [str(patient_index) for patient_index, _ in event_indices], **cells})
    table = table.replace_columns({"kind": _resolve_event_kinds(table.cells, cohort_codes)})
    with _relabel_row_errors(
        [f"{row_labels[patient_index]}, event {event_index + 1}" for patient_index, event_index in event_indices]
    ):
        events, _ = read_events(
            table, _EVENT_MAPPING, patient_table.ids, layout.model_copy(update={"standard": "tables"})
        )
    if len(events.rows) < len(event_indices):
        raise InputError("An event has an empty time or code. Complete it, or leave it out.")
    records = build_records(patient_table, [events], layout, {}, config.dictionary, [])
    batch = extract_pre_index_events(records, index, pl.int_range(patient_count, eager=True))
    # Drop the unit of a code that has none in the cohort: it cannot be compared, and would change the column name.
    unitless_stems = cohort_codes.group_by("stem").agg(pl.col("unit").count()).filter(unit=0)["stem"].implode()
    batch = replace(
        batch,
        spellings=batch.spellings.with_columns(pl.when(~normalize_code("code").is_in(unitless_stems)).then("unit")),
    )
    timelines = Timelines.from_batches([*config.batches, batch], patient_count)
    timelines = timelines.select_window(config.selection.from_days, config.selection.until_days)

    attributes = [dict(patient.attributes) for patient in patients]
    if layout.clock == "dates" and any(column.name == AGE_COLUMN for column in schema.columns):
        for patient_attributes, age in zip(attributes, add_age_column(records, index)[AGE_COLUMN], strict=True):
            patient_attributes.update({AGE_COLUMN: age} if age else {})
    return _build_external_samples(timelines, len(cohort_codes), attributes, config.selection, schema)


def _build_external_samples(
    timelines: Timelines,
    cohort_code_count: int,
    attributes: list[dict[str, Any]],
    selection: EventSelection,
    schema: Schema,
) -> ExternalEventSamples:
    """Encode the events with known codes, and list the unknown codes.

    A code is known if it is among the first `cohort_code_count`, which are the cohort's, or contributes to a column of
    `schema`, for example through its group.
    """
    names = {normalize_text(name): name for name in schema.list_column_names()}
    source_entries = find_source_entries(timelines.codes, selection.use_groups, names.keys())
    is_known = (pl.col("entry") < cohort_code_count) | pl.col("entry").is_in(source_entries.implode())
    known_timelines = replace(timelines, rows=timelines.rows.filter(is_known))
    candidates = CandidateFeatures.from_timelines(known_timelines, selection.use_groups)
    feature_values = candidates.to_dense(candidates.columns.filter(pl.col("key").is_in(list(names))))
    values = {
        normalize_text(name): cells
        for name, cells in (feature_values | candidates.count_other_codes(names.keys())).items()
    }

    columns: dict[str, list[float | None]] = {}
    for column in schema.columns:
        if (cells := values.get(normalize_text(column.name))) is not None:
            columns[column.name] = pl.Series(cells, nan_to_null=True).to_list()
        elif column.code_kind or column.name.startswith(COUNT_PREFIX):
            columns[column.name] = [0.0] * timelines.patient_count

    unknown_codes: list[list[str]] = [[] for _ in attributes]
    unknown_events = timelines.rows.filter(~is_known).select("patient", code=gather_values(timelines.codes["code"]))
    for patient, code in unknown_events.unique().sort("code").iter_rows():
        unknown_codes[patient].append(code)
    event_counts = np.bincount(known_timelines.rows["patient"].to_numpy(), minlength=timelines.patient_count).tolist()
    return ExternalEventSamples(timelines, attributes, columns, unknown_codes, event_counts)


def _build_table(columns: Mapping[str, Sequence[str | None]]) -> Table:
    cells = pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String))
    return cast_to_text(Table.from_cells(cells, first_line=0))


def _resolve_event_kinds(events: pl.DataFrame, codes: pl.DataFrame) -> pl.Series:
    """Return each event's kind, using the cohort's kind for the code if the input kind is null or a synonym of it."""
    kinds_by_stem: dict[str, set[str]] = {}
    for stem, kind in codes.select("stem", "kind").iter_rows():
        kinds_by_stem.setdefault(stem, set()).add(kind)

    def resolve_kind(stem: str, input_kind: str | None) -> str:
        kinds = kinds_by_stem.get(stem, set())
        matches = [
            kind
            for kind in kinds
            if input_kind is None
            or (get_canonical_kind(kind) or kind) == (get_canonical_kind(input_kind) or input_kind)
        ]
        if input_kind is None and len(matches) > 1:
            raise InputError(f"The code {stem!r} is both {' and '.join(sorted(matches))} here. Send its kind.")
        return matches[0] if len(matches) == 1 else input_kind or DEFAULT_KIND

    pairs = events.select(normalize_code("code"), normalize_code("kind")).rows()
    kind_by_pair = {pair: resolve_kind(*pair) for pair in set(pairs)}
    return pl.Series([kind_by_pair[pair] for pair in pairs], dtype=pl.String)


@contextmanager
def _relabel_row_errors(row_labels: Sequence[str]) -> Iterator[None]:
    """Replace "Line N" in an `InputError` message with `row_labels[N]`."""
    try:
        yield
    except InputError as error:
        message = re.sub(
            r"^(?:patients: )?Line (\d+), column", lambda line_match: f"{row_labels[int(line_match[1])]},", str(error)
        )
        raise InputError(message) from None
