"""Assignment of index times, outcomes and exclusion criteria under a study design."""

from dataclasses import dataclass

import polars as pl

from nearkin.core.errors import InputError
from nearkin.events.design.code_search import get_entry_mask
from nearkin.events.design.design import NO, YES, StudyDesign
from nearkin.events.readers.cells import read_times
from nearkin.events.readers.files import prefix_errors_with_file
from nearkin.events.readers.records import HealthRecords
from nearkin.events.timelines import TIMELINE_SCHEMA, EventBatch, gather_values
from nearkin.tables.schema.normalization import ColumnNameResolver

_INDEX = pl.col("index")
_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class IndexedPatients:
    """Every patient's index time, and the design's exclusion criteria.

    `frame` has one row per patient, with `index` in days and, for event-defined outcomes, `outcome`.
    """

    frame: pl.DataFrame
    exclusions: dict[str, pl.Expr]  # by reason, in order of application; true for the rows to exclude


def compute_days_before(time: pl.Expr, index: pl.Expr, records: HealthRecords) -> pl.Expr:
    """Return `index - time` in days, which is negative for a time after the index.

    A date without a time of day may mean any hour, so on the index date it gives 0 and does not count as earlier.
    """
    if records.time_unit == "dates":
        index = pl.when(time == time.floor()).then(index.floor()).otherwise(index)
    # Round to seconds, so that floating-point error cannot move an event at the index time to before it.
    seconds = ((index - time) * _SECONDS_PER_DAY).round()
    return (
        pl.when(seconds % _SECONDS_PER_DAY == 0).then(seconds // _SECONDS_PER_DAY).otherwise(seconds / _SECONDS_PER_DAY)
    )


def extract_pre_index_events(records: HealthRecords, index: pl.Series, patient_indices: pl.Series) -> EventBatch:
    """Return the events strictly before each patient's `index`, with patients renumbered by `patient_indices`.

    A null in either series drops all events of that patient.
    """
    rows = records.rows.lazy().select(
        gather_values(patient_indices, "patient").alias("patient"),
        compute_days_before(pl.col("time"), gather_values(index, "patient"), records).alias("days_before"),
        "entry",
        "value",
    )
    prior_events = (
        rows.filter(pl.col("patient").is_not_null(), pl.col("days_before") > 0).cast(TIMELINE_SCHEMA).collect()
    )
    return EventBatch(prior_events, records.spellings).compact_spellings()


def assign_index_times(records: HealthRecords, design: StudyDesign) -> IndexedPatients:
    """Return every patient's index time under `design`, with the exclusion criteria still to be applied."""
    patient_table = records.patient_table
    time_ranges = records.rows.group_by("patient").agg(first=pl.col("time").min(), last=pl.col("time").max())
    frame = _join_on_patient(patient_table.vital_dates.with_row_index("patient"), time_ranges).with_columns(
        end=_build_time_expression(records, design.end_column)
    )
    indexers = {"columns": _index_by_columns, "exposure": _index_by_exposure, "onset": _index_by_onset}
    indexed_patients = indexers[design.kind](records, design, frame)

    exclusions = dict(indexed_patients.exclusions)
    if design.kind != "onset":
        exclusions["Died by the index time"] = compute_days_before(pl.col("death"), _INDEX, records) >= 0
        exclusions["Follow-up had ended by the index time"] = compute_days_before(pl.col("end"), _INDEX, records) >= 0
    exclusions["Born after the index time"] = pl.col("birth") > _INDEX + 183  # a birth year is imputed as 1 July
    if design.history_days:
        history_start = pl.coalesce("observed_from", "first")
        has_short_history = (_INDEX - history_start < design.history_days).fill_null(True)
        exclusions[f"Under {design.history_days:g} days of records before the index"] = has_short_history
    return IndexedPatients(_add_observation_period(indexed_patients.frame, records), exclusions)


def _index_by_columns(records: HealthRecords, design: StudyDesign, frame: pl.DataFrame) -> IndexedPatients:
    if design.index_column is None and records.time_unit == "dates":
        raise InputError("The events have dates, so choose the column that holds each patient's index date.")
    start = _build_time_expression(records, design.index_column) if design.index_column else pl.lit(0.0)
    return IndexedPatients(frame.with_columns(index=start + design.delay_days), {"No index time": _INDEX.is_null()})


def _index_by_exposure(records: HealthRecords, design: StudyDesign, frame: pl.DataFrame) -> IndexedPatients:
    exposures = _group_events_by_patient(records, design.exposure).agg(index=pl.col("time").min() + design.delay_days)
    frame = _join_on_patient(
        _join_on_patient(frame, exposures),
        _group_events_by_patient(records, design.outcome).agg(onset=pl.col("time").min()),
    )
    frame = _add_observation_period(frame, records)

    def compute_days_after(time: pl.Expr) -> pl.Expr:
        return -compute_days_before(time, _INDEX, records)

    last_record = pl.col("last") if design.follow_up == "own records" else pl.col("last").max()
    follow_up_days = compute_days_after(pl.min_horizontal("death", pl.coalesce("end", "observed_until", last_record)))
    onset = compute_days_after(pl.col("onset"))
    outcome = (
        pl.when(onset <= design.horizon_days)
        .then(pl.lit(YES))
        .when(follow_up_days >= design.horizon_days)
        .then(pl.lit(NO))
        .alias("outcome")
    )
    # If the index has no time of day, an outcome on the same date may have preceded it.
    is_same_day = (_INDEX.floor() == _INDEX) & (onset < 1) & (records.time_unit == "dates")
    exclusions = {
        "Never had the exposure": _INDEX.is_null(),
        "Had the outcome by the index time": (onset <= 0) | is_same_day,
    }
    days_at_risk = (
        pl.when(onset <= design.horizon_days).then(onset).otherwise(follow_up_days.clip(0, design.horizon_days))
    )
    return IndexedPatients(frame.with_columns(outcome, days_at_risk=days_at_risk), exclusions)


def estimate_cumulative_incidence(frame: pl.DataFrame) -> float:
    """Return the Kaplan-Meier estimate of the cumulative incidence at the horizon, from `days_at_risk` and `outcome`.

    The fraction of cases among known outcomes is biased upward, since censoring removes only non-cases.
    """
    daily_counts = frame.group_by("days_at_risk").agg(cases=(pl.col("outcome") == YES).sum(), exits=pl.len())
    conditional_survival = 1 - pl.col("cases") / pl.col("exits").cum_sum(reverse=True)
    return 1 - float(daily_counts.sort("days_at_risk").select(conditional_survival.product()).item())


def _index_by_onset(records: HealthRecords, design: StudyDesign, frame: pl.DataFrame) -> IndexedPatients:
    diagnoses = _group_events_by_patient(records, design.outcome).agg(
        onset=pl.col("time").min(), days=pl.col("time").floor().n_unique()
    )
    frame = _join_on_patient(frame, diagnoses)
    is_confirmed = pl.col("days") >= design.diagnoses
    if design.confirmation:
        frame = _join_on_patient(
            frame, _group_events_by_patient(records, design.confirmation).agg(treated=pl.lit(True))
        )
        is_confirmed &= pl.col("treated").is_not_null()
    is_control = pl.col("onset").is_null()
    frame = frame.with_columns(
        index=pl.coalesce("onset", "last"), outcome=pl.when(is_control).then(pl.lit(NO)).otherwise(pl.lit(YES))
    )
    # Exclude unconfirmed diagnoses: as controls, they would make the diagnosis appear protective.
    return IndexedPatients(
        frame, {"No records": _INDEX.is_null(), "Diagnosed, but not confirmed": ~is_control & ~is_confirmed}
    )


def _group_events_by_patient(records: HealthRecords, codes: list[str]) -> pl.dataframe.group_by.GroupBy:
    return records.rows.filter(gather_values(get_entry_mask(records, codes))).group_by("patient")


def _join_on_patient(frame: pl.DataFrame, patient_frame: pl.DataFrame) -> pl.DataFrame:
    return frame.join(patient_frame, on="patient", how="left", maintain_order="left")


def _add_observation_period(frame: pl.DataFrame, records: HealthRecords) -> pl.DataFrame:
    """Add `observed_from` and `observed_until`, the bounds of the observation period that contains the index.

    Both are null for a patient without observation periods.
    """
    periods = records.patient_table.periods.join(frame.select("patient", "index"), on="patient")
    contains_index = _INDEX.floor().is_between("start", "end")
    # An index between two observation periods gives zero history and zero follow-up.
    observation_periods = periods.group_by("patient").agg(
        observed_from=pl.col("start").filter(contains_index).min().fill_null(_INDEX.first()),
        observed_until=pl.col("end").filter(contains_index).max().fill_null(_INDEX.first()),
    )
    return _join_on_patient(frame.drop("observed_from", "observed_until", strict=False), observation_periods)


def _build_time_expression(records: HealthRecords, column: str | None) -> pl.Expr:
    if column is None:
        return pl.lit(None, pl.Float64)
    table = records.patient_table.table
    with prefix_errors_with_file(records.patient_table.mapping.file):
        return pl.lit(
            read_times(table, ColumnNameResolver(table.cells.columns).resolve_name(column), records.time_unit)
        )
