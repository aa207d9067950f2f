"""Encoding of timelines as columns: a binary indicator for each code, and the last value of each measurement."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from nearkin.core.types import Bools, Floats
from nearkin.events.design.design import EventSelection
from nearkin.events.readers.kinds import get_canonical_kind
from nearkin.events.timelines import Timelines, gather_values
from nearkin.tables.parsing.dataset import Dataset, append_numeric_columns
from nearkin.tables.schema.normalization import normalize_text

MAX_FEATURE_VALUES = 30_000_000  # limit on patients × features, since a build holds several dense copies
COUNT_PREFIX = "number of other codes: "
_MIN_OTHER_CODES_FRACTION = 0.05  # a count column needs this fraction of nonzero patients to be worth displaying
_EXAMPLE_COUNT = 5  # example labels for each exclusion reason
# Qualifiers removed from display labels: "Sodium [Moles/volume] in Serum or Plasma" becomes "Sodium".
_LABEL_QUALIFIER_PATTERN = (
    r" \[[^\]]+\](?: in Serum(?: or Plasma)?$| by Automated count$|( (?:in|of|by) ))| by Automated count$"
)

UNNAMED_REASON, RARE_REASON, CONSTANT_REASON, OVER_LIMIT_REASON = (
    "has no name",
    "too few patients have it",
    "every patient has it",
    "no room",
)


class EventKindSummary(BaseModel):
    """Event, patient and column counts for one kind of event."""

    kind: str
    events: int
    patients: int
    codes: int = Field(description="The number of codes with a binary indicator column.")
    measurements: int = Field(description="The number of measurements with a last-value column.")
    left_out: int


class ExcludedCodes(BaseModel):
    """The codes that have no column for one reason."""

    reason: str
    codes: int
    examples: list[str] = Field(description="The labels of the most frequent codes.")


class EventWindowSummary(BaseModel):
    """Counts of the events in the window, and of the codes that were selected or excluded."""

    patients: int
    empty_windows: int
    without_events: int = Field(0, description="Additional patients whose events were never uploaded and are missing.")
    events: int
    kinds: list[EventKindSummary]
    left_out: list[ExcludedCodes]


@dataclass(frozen=True)
class CandidateFeatures:
    """A sparse matrix of all candidate feature columns, in coordinate format.

    `columns` has `name`, `key` (the normalized name), `kind`, `label`, `unit`, `named`, `measured` and `patients` (a
    count). `cells` has `column` (a row index of `columns`), `patient` and `value`.
    """

    columns: pl.DataFrame
    cells: pl.DataFrame
    patient_count: int

    @classmethod
    def from_timelines(cls, timelines: Timelines, use_groups: bool) -> CandidateFeatures:
        """Build the candidates from all events of `timelines`.

        Codes of one kind with the same name or group share a column. Values tied for the latest time give their median.
        """
        descriptions = _describe_columns(timelines.codes, use_groups)
        columns = descriptions.drop("entry").unique("key", keep="first", maintain_order=True).with_row_index("column")
        entry_columns = descriptions.select("entry", "measured", "key").join(columns.select("key", "column"), on="key")

        def join_columns(rows: pl.LazyFrame, is_measurement: bool) -> pl.LazyFrame:
            return rows.join(entry_columns.filter(measured=is_measurement).select("entry", "column").lazy(), on="entry")

        rows = timelines.rows.lazy()
        presence_cells = (
            join_columns(rows.filter(pl.col("value").is_null()), False).select("column", "patient").unique()
        )
        values = join_columns(rows.drop_nulls("value"), True)
        latest_values = values.filter(pl.col("days_before") == pl.col("days_before").min().over("column", "patient"))
        last_value_cells = latest_values.group_by("column", "patient").agg(pl.col("value").median())
        cells = pl.concat([presence_cells.with_columns(value=pl.lit(1.0)), last_value_cells]).collect()
        counts = cells.group_by("column").agg(patients=pl.len())
        return cls(columns.join(counts, on="column").sort("column"), cells, timelines.patient_count)

    def to_dense(self, selected_columns: pl.DataFrame) -> dict[str, Floats]:
        """Return an array of shape (patient_count,) for each row of `selected_columns`, by name.

        An absent code is 0 and an absent measurement is NaN.
        """
        indices = selected_columns.select("column").with_row_index("output_index")
        cells = self.cells.join(indices, on="column")
        values = np.zeros((len(selected_columns), self.patient_count))
        values[selected_columns["measured"].to_numpy()] = np.nan
        values[cells["output_index"].to_numpy(), cells["patient"].to_numpy()] = cells["value"].to_numpy()
        return dict(zip(selected_columns["name"], values, strict=True))

    def count_other_codes(self, selected_keys: Collection[str]) -> dict[str, Floats]:
        """Return a column for each kind except measurements: each patient's count of codes not in `selected_keys`."""
        other_columns = self.columns.filter(~pl.col("key").is_in(list(selected_keys)), ~pl.col("measured"))
        cells = self.cells.join(other_columns.select("column", "kind"), on="column")
        return {
            f"{COUNT_PREFIX}{kind}": np.bincount(rows["patient"].to_numpy(), minlength=self.patient_count).astype(
                np.float64
            )
            for (kind,), rows in sorted(cells.partition_by("kind", as_dict=True).items())
            if get_canonical_kind(kind) != "measurement"
        }


def find_source_entries(codes: pl.DataFrame, use_groups: bool, keys: Collection[str]) -> pl.Series:
    """Return the row indices of `codes` that contribute to a column whose key is in `keys`."""
    return _describe_columns(codes, use_groups).filter(pl.col("key").is_in(list(keys)))["entry"]


def _describe_columns(codes: pl.DataFrame, use_groups: bool) -> pl.DataFrame:
    """Return each code's candidate columns: an indicator for the code or each of its groups, and a last value."""
    is_grouped = (pl.col("groups").list.len() > 0) & pl.col("result").is_null() & use_groups
    labeled_codes = codes.with_row_index("entry").select(
        "entry",
        "kind",
        "unit",
        "stem",
        code_label="name",
        label=pl.when(is_grouped).then("groups").otherwise(pl.concat_list("name")),
        named=pl.col("named") | is_grouped,
    )
    presence_columns = labeled_codes.explode("label").with_columns(measured=False, unit=pl.lit(None, pl.String))
    # Values are never grouped, since the members of a group, such as a test panel, may measure different quantities.
    value_columns = labeled_codes.with_columns(label="code_label", measured=True, named=codes["named"])
    columns = pl.concat([presence_columns, value_columns]).drop("code_label")
    suffix = (
        pl.when("measured").then(", last value" + (" (" + pl.col("unit") + ")").fill_null("")).otherwise(pl.lit(""))
    )
    columns = columns.with_columns(name=pl.col("kind") + ": " + pl.col("label") + suffix)
    return columns.with_columns(
        pl.col("label").str.replace_all(_LABEL_QUALIFIER_PATTERN, "${1}"), key=_build_key_expression("name")
    )


def _build_key_expression(column: str) -> pl.Expr:
    return pl.col(column).map_batches(
        lambda names: pl.Series(list(map(normalize_text, names)), dtype=pl.String), pl.String
    )


def select_features(candidates: CandidateFeatures, selection: EventSelection) -> pl.DataFrame:
    """Return the candidate columns with an exclusion `reason`, which is null for selected columns.

    Selection is unsupervised. It is round-robin over kinds, so that thousands of drugs cannot displace the diagnoses.
    Within a kind, indicators are ranked by variance and measurements by patient count.
    """
    patient_count, frequency = candidates.patient_count, pl.col("patients")
    max_feature_count = MAX_FEATURE_VALUES // max(patient_count, 1)
    max_measurements = min(selection.most_measurements, max_feature_count // 6)
    reason = (
        pl.when(~pl.col("named") & (not selection.use_unnamed))
        .then(pl.lit(UNNAMED_REASON))
        .when(frequency < selection.fewest_patients)
        .then(pl.lit(RARE_REASON))
        .when(~pl.col("measured") & (frequency == patient_count))
        .then(pl.lit(CONSTANT_REASON))
    )
    score = pl.when("measured").then(frequency).otherwise(pl.min_horizontal(frequency, patient_count - frequency))
    # If a code mostly has numeric values, its events without one are failed tests, so it gets no indicator.
    numeric_count = frequency.filter("measured").max().over("kind", "stem")
    eligible_columns = candidates.columns.filter(pl.col("measured") | (frequency > numeric_count).fill_null(True))
    ranked_columns = eligible_columns.with_columns(reason=reason).sort(score, "key", descending=[True, False])
    ranked_columns = ranked_columns.with_columns(
        rank_in_kind=pl.int_range(pl.len()).over("kind", "measured", "reason")
    ).sort("rank_in_kind", "kind", "key")
    rank = pl.int_range(pl.len()).over("measured", "reason")
    # A measurement takes two features: its value, and whether it is missing.
    measurement_count = (pl.col("measured") & pl.col("reason").is_null()).sum().clip(0, max_measurements)
    max_count = (
        pl.when("measured")
        .then(max_measurements)
        .otherwise((max_feature_count - 2 * measurement_count).clip(0, selection.most_codes))
    )
    return ranked_columns.with_columns(
        pl.col("reason").fill_null(pl.when(rank >= max_count).then(pl.lit(OVER_LIMIT_REASON)))
    ).drop("rank_in_kind")


def add_event_features(
    dataset: Dataset, timelines: Timelines, selection: EventSelection, has_events: Bools
) -> tuple[Dataset, EventWindowSummary]:
    """Return `dataset` with the selected event columns appended, and a summary of the selection.

    `has_events` has shape (patient_count,). Where it is false, the patient's events were never uploaded, and the new
    columns are missing.
    """
    indices = np.maximum(np.cumsum(has_events) - 1, 0)
    rows = timelines.rows.with_columns(patient=gather_values(pl.Series(indices, dtype=pl.UInt32), "patient"))
    timelines = replace(timelines, patient_count=int(has_events.sum()), rows=rows)
    candidates = CandidateFeatures.from_timelines(timelines, selection.use_groups)
    decisions = select_features(candidates, selection)
    selected_columns = decisions.filter(pl.col("reason").is_null())
    # Constant columns stay in the schema, so that their codes are not counted as other codes for a new patient.
    constant_columns = decisions.filter(reason=CONSTANT_REASON)
    retained_columns = pl.concat(
        [selected_columns.filter("measured"), selected_columns.filter(~pl.col("measured")), constant_columns]
    )
    other_counts = candidates.count_other_codes(retained_columns["key"].to_list())
    columns = candidates.to_dense(retained_columns)
    columns |= {
        name: counts for name, counts in other_counts.items() if (counts > 0).mean() >= _MIN_OTHER_CODES_FRACTION
    }
    if not has_events.all():
        columns = {name: np.where(has_events, values[indices], np.nan) for name, values in columns.items()}
    dataset = append_numeric_columns(dataset, pl.DataFrame(columns))

    descriptions = {row["name"]: row for row in retained_columns.iter_rows(named=True)}
    for column in dataset.schema.columns:
        if column.name in columns:
            column.optional = True
        if row := descriptions.get(column.name):
            column.label, column.unit = row["label"], row["unit"]
            if not row["measured"]:
                column.code_kind, column.missing_indicator, column.optional = row["kind"], False, False
        elif column.name in columns:
            column.label, column.unit = f"other {column.name.removeprefix(COUNT_PREFIX)} codes", None
            column.binary, column.plausible_minimum, column.plausible_maximum = False, None, None
            column.scale = max(column.scale, 1) * 2  # weight the count below a named code's indicator
    return dataset, summarize_window(timelines, decisions).model_copy(
        update={"without_events": int((~has_events).sum())}
    )


def summarize_window(timelines: Timelines, decisions: pl.DataFrame) -> EventWindowSummary:
    """Return the event and column counts by kind. `decisions` is the result of `select_features`."""
    is_selected, is_measurement = pl.col("reason").is_null(), pl.col("measured")
    columns = decisions.group_by("kind").agg(
        codes=(is_selected & ~is_measurement).sum(),
        measurements=(is_selected & is_measurement).sum(),
        left_out=(~is_selected).sum(),
    )
    kinds = timelines.codes["kind"]
    events = timelines.rows.group_by(kind=gather_values(kinds.cast(pl.Enum(kinds.unique()))))
    event_counts = events.agg(events=pl.len(), patients=pl.col("patient").n_unique()).cast({"kind": pl.String})
    kind_summaries = (
        event_counts.join(columns, on="kind", how="left").fill_null(0).sort("events", "kind", descending=[True, False])
    )
    excluded_columns = decisions.drop_nulls("reason").sort("patients", "key", descending=[True, False])
    reasons = (
        excluded_columns.group_by("reason")
        .agg(codes=pl.len(), examples=pl.col("label").head(_EXAMPLE_COUNT))
        .sort("reason")
    )
    return EventWindowSummary(
        patients=timelines.patient_count,
        empty_windows=timelines.patient_count - timelines.rows["patient"].n_unique(),
        events=len(timelines.rows),
        kinds=list(map(EventKindSummary.model_validate, kind_summaries.iter_rows(named=True))),
        left_out=list(map(ExcludedCodes.model_validate, reasons.iter_rows(named=True))),
    )
