"""Each patient's events before the index time, dictionary-encoded by code."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

# A spelling is one distinct combination of these fields in the source files; several may denote one code. `result` is a
# non-numeric value, such as "positive". An event's `entry` is the row index of its spelling.
SPELLING_SCHEMA = pl.Schema(
    {
        "kind": pl.String(),
        "code": pl.String(),
        "name": pl.String(),
        "unit": pl.String(),
        "result": pl.String(),
        "groups": pl.List(pl.String),
    }
)
TIMELINE_SCHEMA = pl.Schema({"patient": pl.UInt32, "days_before": pl.Float64, "entry": pl.UInt32, "value": pl.Float64})


def normalize_column(text: str | pl.Expr) -> pl.Expr:
    """Return `text` in lower case and Unicode form NFKC, with whitespace collapsed and trimmed."""
    column = pl.col(text) if isinstance(text, str) else text
    return column.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars()


def normalize_code(text: str | pl.Expr) -> pl.Expr:
    """Return the comparison key of a code, kind or result: its normalized text without trailing periods."""
    return normalize_column(text).str.replace(r"(.)\.+$", "${1}")


def gather_values(values: pl.Series, index_column: str = "entry") -> pl.Expr:
    """Return an expression for `values[index]`, where each row's index is in `index_column`."""
    return pl.lit(values).gather(pl.col(index_column))


@dataclass(frozen=True)
class EventBatch:
    """Dictionary-encoded events: the `entry` column of `rows` is a row index of `spellings`."""

    rows: pl.DataFrame
    spellings: pl.DataFrame

    @classmethod
    def from_batches(cls, batches: Sequence[EventBatch]) -> Self:
        """Concatenate `batches`, offsetting each batch's `entry` indices into the combined spellings."""
        rows, offset = [], 0
        for batch in batches:
            rows.append(batch.rows.with_columns(pl.col("entry") + offset))
            offset += len(batch.spellings)
        return cls(pl.concat(rows), pl.concat(batch.spellings for batch in batches))

    def compact_spellings(self) -> Self:
        """Return the batch in its stored form, with spellings sorted by descending frequency.

        Unused spellings are removed, since they would disclose dropped events.
        """
        entry_counts = self.rows.group_by("entry").len()
        used_spellings = self.spellings.with_row_index("entry").join(entry_counts, on="entry")
        used_spellings = used_spellings.sort(-pl.col("len").cast(pl.Int64), *SPELLING_SCHEMA.names()[:-1])
        new_entries = pl.col("entry").replace_strict(
            used_spellings["entry"], pl.int_range(len(used_spellings), dtype=pl.UInt32, eager=True)
        )
        rows = self.rows.with_columns(new_entries) if len(used_spellings) else self.rows
        return type(self)(rows, used_spellings.select(SPELLING_SCHEMA.names()))


@dataclass(frozen=True)
class Timelines:
    """The pre-index events of `patient_count` patients, with one entry per distinct code.

    `rows` has `patient` (a row index), `days_before` (positive), `entry` (a row index of `codes`) and `value`. `codes`
    has the unique key (`kind`, `code`), and `name`, `unit`, `result`, `groups`, `named` (whether the source gave a
    name) and `stem` (the normalized code, without a result or unit suffix).
    """

    patient_count: int
    rows: pl.DataFrame
    codes: pl.DataFrame

    @classmethod
    def from_batches(cls, batches: Sequence[EventBatch], patient_count: int) -> Self:
        """Concatenate `batches` and merge the spellings of each code.

        The first spelling takes precedence, so a later batch never renames a code.
        """
        batch = EventBatch.from_batches(batches)
        codes, entries = _merge_spellings(batch.spellings)
        return cls(patient_count, batch.rows.with_columns(entry=gather_values(entries)), codes)

    def select_window(self, from_days: float | None, until_days: float) -> Self:
        """Return the events with `until_days <= days_before <= from_days`. A `from_days` of None is unbounded."""
        max_days = float("inf") if from_days is None else from_days
        return replace(self, rows=self.rows.filter(pl.col("days_before").is_between(until_days, max_days)))


def to_spellings(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` cast to `SPELLING_SCHEMA`, with nulls for missing columns."""
    null_columns = [
        pl.lit(None, dtype).alias(name) for name, dtype in SPELLING_SCHEMA.items() if name not in frame.columns
    ]
    return frame.with_columns(null_columns).select(SPELLING_SCHEMA.names()).cast(SPELLING_SCHEMA)


def _merge_spellings(spellings: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """Return the distinct codes, and each spelling's row index in them."""

    def get_first_value(column: str, *extra_keys: pl.Expr) -> pl.Expr:
        return pl.col(column).drop_nulls().first().over("kind", "stem", *extra_keys)

    merged_spellings = spellings.with_columns(stem=normalize_code("code")).with_columns(
        get_first_value("code"),
        get_first_value("name"),
        get_first_value("groups"),
        get_first_value("result", normalize_code("result")),
        get_first_value("unit", normalize_column("unit").str.replace_all(" ", "")).fill_null(get_first_value("unit")),
        main_unit=get_first_value("unit"),
    )
    result = (" = " + pl.col("result")).fill_null("")
    second_unit = pl.when(pl.col("unit") != pl.col("main_unit")).then(" [" + pl.col("unit") + "]").otherwise(pl.lit(""))
    merged_spellings = merged_spellings.with_columns(
        code=pl.col("code") + pl.when(pl.col("result").is_null()).then(second_unit).otherwise(result),
        name=pl.coalesce("name", "code") + (": " + pl.col("result")).fill_null(""),
        named=pl.col("name").is_not_null(),
        unit=pl.when(pl.col("result").is_null()).then("unit"),
        groups=pl.col("groups").fill_null([]),
    ).drop("main_unit")
    codes = merged_spellings.unique(["kind", "code"], keep="first", maintain_order=True)
    indexed_codes = codes.select("kind", "code").with_row_index("entry")
    return codes, merged_spellings.join(indexed_codes, on=["kind", "code"], how="left", maintain_order="left")["entry"]
