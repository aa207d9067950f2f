"""Synthetic health records, and helpers that convert files to feature columns."""

import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from nearkin.events.design.cohort_builder import build_study_cohort, import_study_cohort
from nearkin.events.design.design import EventSelection, StudyDesign
from nearkin.events.features.encoding import add_event_features
from nearkin.events.readers.extraction import extract_uploads
from nearkin.events.readers.files import read_head
from nearkin.events.readers.layout_detection import detect_layout
from nearkin.events.readers.records import read_records
from nearkin.events.timelines import TIMELINE_SCHEMA, EventBatch, Timelines, gather_values, to_spellings

COLUMN_DESIGN = StudyDesign(index_column="index_date", outcome_column="outcome", adverse="yes")
CODE_NAMES_CSV = "code,name\nRX0,Warfarin\nRX1,Aspirin\nDX0,Peptic ulcer\nDX1,Asthma <b>\n"


def generate_records(patient_count=60, seed=0, first_number=0):
    """Return patients, and events before and after their index dates. A pre-index DX0 predicts the outcome."""
    rng = np.random.default_rng(seed)
    ids = np.array([f"P{number:03}" for number in range(first_number, first_number + patient_count)])
    index_dates = np.datetime64("2020-01-01") + rng.integers(0, 700, patient_count).astype("timedelta64[D]")
    patient_indices = rng.integers(0, patient_count, 14 * patient_count)
    kinds = rng.choice(["drug", "diagnosis", "measurement"], len(patient_indices))
    prefixes = pd.Series(kinds).map({"drug": "RX", "diagnosis": "DX", "measurement": "LAB"})
    offsets = rng.integers(-700, 200, len(patient_indices))
    events = pd.DataFrame(
        {
            "patient_id": ids[patient_indices],
            "date": (index_dates[patient_indices] + offsets.astype("timedelta64[D]")).astype(str),
            "kind": kinds,
            "code": prefixes + rng.integers(0, 6, len(patient_indices)).astype(str),
            "value": np.where(kinds == "measurement", rng.normal(70, 9, len(patient_indices)).round(1), np.nan),
        }
    )
    has_ulcer = np.isin(ids, events.patient_id[(events.code == "DX0") & (offsets < 0)])
    outcome = np.where(rng.random(patient_count) < 0.1 + 0.7 * has_ulcer, "yes", "no")
    patients = pd.DataFrame(
        {
            "patient_id": ids,
            "birth_date": (
                index_dates - rng.integers(30 * 365, 85 * 365, patient_count).astype("timedelta64[D]")
            ).astype(str),
            "sex": rng.choice(["F", "M"], patient_count),
            "index_date": index_dates.astype(str),
            "discharged_to": np.where(outcome == "yes", "hospice", "home"),
            "outcome": np.where(np.arange(patient_count) % 5 == 4, None, outcome),
        }
    )
    return patients, events


def to_bytes(content):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    return content.encode() if isinstance(content, str) else content


def parse_records(files):
    with tempfile.TemporaryDirectory() as directory:
        sources = extract_uploads(
            [(name, io.BytesIO(to_bytes(content))) for name, content in files.items()], Path(directory)
        )
        return read_records(sources, detect_layout(sources, {source.name: read_head(source) for source in sources}))


def build_study(files, design=COLUMN_DESIGN, **selection):
    return build_study_cohort(parse_records(files), design, EventSelection(**selection))


def build_event_dataset(files, design=COLUMN_DESIGN, **selection):
    """Return the dataset with its event columns, and the window summary."""
    records, code_selection = parse_records(files), EventSelection(**{"fewest_patients": 1} | selection)
    study = build_study_cohort(records, design, code_selection)
    dataset = import_study_cohort(records, design, study).dataset
    window = study.timelines.select_window(code_selection.from_days, code_selection.until_days)
    return add_event_features(dataset, window, code_selection, np.ones(len(dataset.ids), dtype=bool))


def get_card_values(dataset):
    """Return the values that a patient card displays, by patient id and column label."""
    columns = dataset.schema.columns
    return {
        patient: {
            column.label: value
            for column, value in zip(columns, row, strict=True)
            if value is not None and (value or not column.code_kind)
        }
        for patient, row in zip(dataset.ids, dataset.values.rows(), strict=True)
    }


def get_outcomes(study):
    return dict(zip(study.table.get_column(study.id_column), study.table.get_column(study.outcome), strict=True))


def get_exclusion_counts(study):
    return {step.reason: step.excluded for step in study.steps[1:]}


def build_timelines(events, patient_count):
    """Return timelines from a frame of `patient`, `days_before`, `kind`, `code` and `value`."""
    codes = events.select("kind", "code").unique().sort(pl.all())
    rows = (
        events.join(codes.with_row_index("entry"), on=["kind", "code"])
        .select(TIMELINE_SCHEMA.names())
        .cast(TIMELINE_SCHEMA)
    )
    return Timelines.from_batches([EventBatch(rows, to_spellings(codes))], patient_count)


def to_event_frame(timelines):
    """Return the event frame of `timelines`, inverting `build_timelines`."""
    kind, code = (gather_values(timelines.codes[name]).alias(name) for name in ("kind", "code"))
    return timelines.rows.select("patient", "days_before", kind, code, "value")
