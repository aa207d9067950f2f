"""Reading of event files. Small files use the table reader; large ones use a Polars scan in the detected format."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import polars as pl

from nearkin.core.errors import InputError, LimitError
from nearkin.events.readers.extraction import SourceFile
from nearkin.events.readers.limits import MAX_EVENTS
from nearkin.tables.io.delimited import read_rows, truncate_to_complete_rows
from nearkin.tables.io.formats import is_parquet, is_utf16, is_workbook
from nearkin.tables.io.header_detection import detect_file_format
from nearkin.tables.io.reader import Table, parse_table, read_table
from nearkin.tables.schema.limits import MAX_BYTES, validate_limit
from nearkin.tables.schema.normalization import ColumnNameResolver

HEAD_BYTES = 256 * 2**10  # prefix from which a text file's format is detected; longer files are scanned
_MAX_TEXT_LENGTH = 300  # characters kept of a code or name
_HEAD_ROWS = 2_000  # rows that `read_head` returns from Parquet


@contextmanager
def prefix_errors_with_file(file_name: str) -> Iterator[None]:
    """Prefix the message of an `InputError` with `file_name`, and convert Polars read errors to `InputError`."""
    try:
        yield
    except InputError as error:
        error_type = LimitError if isinstance(error, LimitError) else InputError
        raise error_type(f"{file_name}: {error}") from None
    except pl.exceptions.ComputeError:
        raise InputError(f"{file_name}: the file is damaged. Export it again.") from None


def has_no_rows(source: SourceFile) -> bool:
    """Return whether a text file has at most a header, as unused tables of a standard's export do."""
    head_bytes = _read_head_bytes(source)
    return len(head_bytes) <= HEAD_BYTES and _is_line_delimited(head_bytes) and len(head_bytes.strip().splitlines()) < 2


def read_head(source: SourceFile) -> Table:
    """Return the first rows of `source` as text."""
    head_bytes = _read_head_bytes(source)
    if is_parquet(head_bytes):
        try:
            return cast_to_text(Table.from_cells(pl.read_parquet(source.path, n_rows=_HEAD_ROWS)))
        except pl.exceptions.PolarsError:
            raise InputError("The Parquet file is damaged. Export it again.") from None
    return (
        read_table(truncate_to_complete_rows(head_bytes, HEAD_BYTES))
        if _is_long_text(head_bytes)
        else _read_full_table(source)
    )


def read_columns(source: SourceFile, names: Sequence[str] | None = None, row_filter: pl.Expr | None = None) -> Table:
    """Return the columns in `names`, spelled as requested, or all columns. Parquet keeps its types; text may be
    untrimmed.

    `row_filter` is applied during the scan, for vocabularies that exceed memory. Line numbers are then invalid.
    """
    head_bytes = _read_head_bytes(source)
    if is_parquet(head_bytes):
        return Table.from_cells(_collect_columns(pl.scan_parquet(source.path), names, row_filter))
    if _is_long_text(head_bytes) and (
        table := _scan_regular_csv(source, truncate_to_complete_rows(head_bytes, HEAD_BYTES), names, row_filter)
    ):
        return table
    table = _read_full_table(source)
    return replace(table, cells=_collect_columns(table.cells.lazy(), names, row_filter))


def _scan_regular_csv(
    source: SourceFile, head_bytes: bytes, names: Sequence[str] | None, row_filter: pl.Expr | None
) -> Table | None:
    """Scan a file with Polars, several times faster than the table reader. Return None if that could misread it.

    The scan is accepted only if it reproduces the reader's cells for `head_bytes`, and has no irregular quote.
    """
    rows = read_rows(head_bytes)
    file_format = detect_file_format(rows)
    head, separator = parse_table(rows, file_format), file_format.separator
    first_line = int(head.lines[0])
    for quote_mark in ('"', None) if separator == "\t" else '"':  # OMOP vocabularies have unpaired quotes
        scan = pl.scan_csv(
            source.path,
            separator=separator,
            quote_char=quote_mark,
            has_header=False,
            skip_lines=first_line - 1,
            schema=head.cells.schema,
        )
        with suppress(pl.exceptions.PolarsError):
            if _has_same_text(scan.head(len(head.cells)).collect(), head.cells) and not (
                quote_mark and _has_irregular_quote(source, scan, separator)
            ):
                return replace(
                    Table.from_cells(_collect_columns(scan, names, row_filter), first_line),
                    decimal_mark=head.decimal_mark,
                )
    return None


def _has_irregular_quote(source: SourceFile, scan: pl.LazyFrame, separator: str) -> bool:
    """Return whether an unpaired quote has merged rows into one cell, or padding has left a cell's quotes in it."""
    with source.path.open("rb") as file:
        if not any(b'"' in block for block in iter(partial(file.read, HEAD_BYTES), b"")):
            return False
    row_pattern = rf"\n(?:[^\n{separator}]*[{separator}]){{{min(len(scan.collect_schema()) - 1, 20)}}}"
    match_query = scan.select(pl.any_horizontal(pl.all().str.contains(f'{row_pattern}|^ +"')).any())
    return bool(match_query.collect(engine="streaming").item())


def read_patient_rows(source: SourceFile) -> Table:
    """Return all rows of a patient table as trimmed text."""
    return cast_to_text(read_columns(source)) if is_parquet(_read_head_bytes(source)) else _read_full_table(source)


def cast_to_text(table: Table) -> Table:
    """Return `table` with scalar columns as trimmed text, and without nested and binary columns."""
    scalar_columns = [column for column in table.cells if not column.dtype.is_nested() and column.dtype != pl.Binary]
    return replace(table, cells=pl.DataFrame([trim_texts(column) for column in scalar_columns]))


def build_null_texts(row_count: int) -> pl.Series:
    """Return a String series of `row_count` nulls."""
    return pl.repeat(None, row_count, dtype=pl.String, eager=True)


def sanitize_texts(texts: pl.Expr) -> pl.Expr:
    """Return codes or names with whitespace and control characters collapsed, truncated to 300 characters."""
    return texts.str.replace_all(r"[\s\p{Cc}]+", " ").str.head(_MAX_TEXT_LENGTH)


def trim_texts(column: pl.Series) -> pl.Series:
    """Return `column` as trimmed text, with null for empty cells."""
    return column.cast(pl.String).str.strip_chars().replace("", None)


def _read_head_bytes(source: SourceFile) -> bytes:
    with source.path.open("rb") as file:
        return file.read(HEAD_BYTES + 1)


def _is_line_delimited(head_bytes: bytes) -> bool:
    """Return whether the file can be truncated at a line feed byte."""
    return not (is_parquet(head_bytes) or is_workbook(head_bytes) or is_utf16(head_bytes))


def _is_long_text(head_bytes: bytes) -> bool:
    return len(head_bytes) > HEAD_BYTES and _is_line_delimited(head_bytes) and b"\n" in head_bytes


def _read_full_table(source: SourceFile) -> Table:
    with source.path.open("rb") as file:
        return read_table(file.read(MAX_BYTES + 1))


def _has_same_text(scanned_cells: pl.DataFrame, parsed_cells: pl.DataFrame) -> bool:
    non_blank_rows = pl.DataFrame([trim_texts(column) for column in scanned_cells]).filter(
        pl.any_horizontal(pl.all().is_not_null())
    )
    return len(non_blank_rows) > 0 and non_blank_rows.equals(parsed_cells.head(len(non_blank_rows)))


def _collect_columns(scan: pl.LazyFrame, names: Sequence[str] | None, row_filter: pl.Expr | None) -> pl.DataFrame:
    if names is not None:
        headers = scan.collect_schema().names()
        resolver = ColumnNameResolver(headers)
        scan = scan.select(
            pl.nth(headers.index(resolver.resolve_name(name))).alias(name) for name in dict.fromkeys(names)
        )
    cells = (scan if row_filter is None else scan.filter(row_filter)).head(MAX_EVENTS + 1).collect(engine="streaming")
    validate_limit(MAX_EVENTS, len(cells), "rows or more", "Keep only the patients and years that the study needs.")
    return cells
