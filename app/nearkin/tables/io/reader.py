"""The table reader: a file in any supported format to a `Table` of text."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.core.errors import InputError, LineError
from nearkin.tables.io import formats
from nearkin.tables.io.delimited import DelimitedRows, read_rows
from nearkin.tables.io.header_detection import FileFormat, detect_file_format, find_body_end
from nearkin.tables.schema.limits import MAX_CELLS, REDUCE_SIZE_HINT, validate_limit
from nearkin.tables.schema.normalization import format_value, normalize_text
from nearkin.tables.schema.numbers import DECIMAL_MARKS, DecimalMark, build_decimal_mark_pattern

_CELL_BATCH_SIZE = 500_000  # cells passed to Polars in one call
_SPACES_AND_QUOTE = b' \t\v\f"'
_MIN_SHEET_SIZE_FRACTION = 0.2  # of the largest sheet's cells; smaller sheets are treated as legends or summaries


class SheetError(InputError):
    """No table could be selected or read from a workbook. `sheets` lists the alternatives."""

    def __init__(self, message: str, sheets: Sequence[str]) -> None:
        super().__init__(message)
        self.sheets = list(sheets)


@dataclass(frozen=True)
class Table:
    """Cells as trimmed text, or null if empty, with one row for each patient."""

    cells: pl.DataFrame
    lines: NDArray[np.int64]  # each row's one-based line number in the file
    decimal_mark: DecimalMark | None = "."  # None if the file has evidence of neither mark, or of both
    units: dict[str, str] = field(default_factory=dict)  # from a row of units below the header
    skipped_lines: dict[int, str] = field(default_factory=dict)  # start of each title, units row and footer, by line
    has_header: bool = True
    sheet: str | None = None
    sheets: list[str] = field(default_factory=list)  # names of all visible, non-empty sheets
    row_ids: pl.Series | None = None  # if set, error messages name rows by id and not by line

    @classmethod
    def from_cells(cls, cells: pl.DataFrame, first_line: int = 1) -> Table:
        """Return a table of `cells` with consecutive line numbers from `first_line`."""
        return cls(cells, np.arange(first_line, first_line + cells.height, dtype=np.int64))

    def select_rows(self, rows: NDArray[np.int64]) -> Table:
        """Return a table of the rows at the indices `rows`."""
        row_ids = None if self.row_ids is None else self.row_ids[rows]
        return replace(self, cells=self.cells[rows], lines=self.lines[rows], row_ids=row_ids)

    def select_columns(self, names: Sequence[str]) -> Table:
        """Return a table of the columns in `names`, which are matched literally."""
        return replace(self, cells=pl.DataFrame([self.cells.get_column(name) for name in names]))

    def format_row_label(self, row: int) -> str:
        """Return the line number or patient id of `row`, for an error message."""
        return f"Line {self.lines[row]}" if self.row_ids is None else f"Patient {format_value(self.row_ids[row])}"

    def replace_columns(self, columns: Mapping[str, pl.Series]) -> Table:
        """Return a table with `columns` added, or substituted for those with the same names."""
        return replace(self, cells=pl.DataFrame(self.cells.to_dict() | dict(columns))) if columns else self

    def get_column(self, name: str) -> pl.Series:
        """Return column `name` as an unnamed series, because Polars interprets `*` or `^a$` as a selector."""
        return self.cells.get_column(name).alias("")

    def build_cell_error(self, name: str, row: int, problem: str) -> InputError:
        """Return an error that names the row, column and text of a cell. `problem` completes the sentence."""
        return InputError(
            f"{self.format_row_label(row)}, column {format_value(name)}: "
            f"{format_value(self.get_column(name)[row])} {problem}"
        )


def read_table(data: bytes, sheet: str | None = None, has_header: bool | None = None) -> Table:
    """Read CSV, TSV, Excel or Parquet, optionally gzipped. `sheet` and `has_header` are inferred if None.

    An unnamed column is named `column N`, by its position. Raise `InputError` for a malformed or ambiguous file.
    """
    data = formats.decompress_gzip(data)
    if formats.is_workbook(data):
        return _read_workbook(data, sheet, has_header)
    if formats.is_parquet(data):
        return read_parquet_table(pl.scan_parquet(io.BytesIO(data)))
    rows = read_rows(data)
    return parse_table(rows, detect_file_format(rows, has_header))


def read_parquet_table(source: pl.LazyFrame, first_line: int = 1) -> Table:
    """Read a Parquet scan, or a slice of one that starts at row number `first_line`."""
    columns = formats.read_parquet_columns(source)
    header = [column.name for column in columns]
    _trim_cells(columns)
    return Table.from_cells(_assign_column_names(header, columns, line=1), first_line)


def _read_workbook(data: bytes, requested_sheet: str | None, has_header: bool | None) -> Table:
    """Read `requested_sheet`, or if it is None, the only large sheet that holds a table."""
    sheets = formats.read_sheets(data)
    sizes = {name: sheet.height * sheet.width for name, sheet in sheets.items()}
    if requested_sheet is None:
        candidates = [name for name in sheets if sizes[name] >= _MIN_SHEET_SIZE_FRACTION * max(sizes.values())]
    elif not (candidates := [name for name in sheets if normalize_text(name) == normalize_text(requested_sheet)]):
        choices = ", ".join(map(format_value, sheets))
        raise SheetError(
            f"The workbook has no sheet {format_value(requested_sheet)} with anything on it. Choose {choices}.",
            [*sheets],
        )
    tables, error_messages = {}, []
    for name in sorted(candidates, key=lambda name: -sizes[name]):
        try:
            rows = formats.read_sheet_rows(sheets[name])
            tables[name] = parse_table(rows, detect_file_format(rows, has_header))
        except InputError as error:
            error_messages.append(f"Sheet {format_value(name)}: {error}")
    if not tables:
        raise SheetError(" ".join(error_messages[:3]), [*sheets])
    if len(tables) > 1:
        raise SheetError(f"The sheets {', '.join(map(format_value, tables))} each hold a table. Choose one.", [*sheets])
    [(name, table)] = tables.items()
    return replace(table, sheet=name, sheets=[*sheets])


def parse_table(rows: DelimitedRows, file_format: FileFormat, is_last_chunk: bool = True) -> Table:
    """Parse `rows`, which start with the file's first rows. Footers are skipped only if `is_last_chunk`."""
    start, end = file_format.body_start, find_body_end(rows, file_format) if is_last_chunk else len(rows)
    skipped_lines = {
        int(rows.lines[row]): " ".join(filter(None, rows.parse_fields(row)))[:80]
        for row in (*range(start), *range(end, len(rows)))
        if rows.lines[row] != file_format.header_line
    }
    body = rows[start:end]
    width = _get_row_width(body, file_format)
    validate_limit(MAX_CELLS, len(body) * width, "cells", REDUCE_SIZE_HINT)
    columns = _split_fields(body, width)
    header, units = file_format.header, file_format.units
    if any(column.count() for column in columns[len(header) :]):
        if width > len(header) + 1 or columns[0].n_unique() < len(body):
            raise _build_ragged_row_error(body, file_format, 0)
        header, units = ["", *header], ["", *units]  # R writes no header field for row names
    return Table(
        cells=_assign_column_names(header, columns, file_format.header_line),
        lines=body.lines,
        decimal_mark=_infer_decimal_mark(columns, body),
        units={
            name: unit for name, unit in zip(header, units, strict=False) if any(map(str.isalpha, unit)) or unit == "%"
        },
        skipped_lines=skipped_lines,
        has_header=file_format.has_header,
    )


def _assign_column_names(header: Sequence[str], columns: Sequence[pl.Series], line: int) -> pl.DataFrame:
    named_columns = []
    positions: dict[str, int] = {}
    for position, column in enumerate(columns[: len(header)], start=1):
        name = " ".join(header[position - 1].split())
        if not name and not column.count():
            continue
        name = name or f"column {position}"
        # Names of up to two characters are symbols, such as b and B, and are case-sensitive.
        if (
            first_position := positions.setdefault(name if len(name) <= 2 else normalize_text(name), position)
        ) != position:
            raise LineError(
                line, f": columns {first_position} and {position} are both called {format_value(name)}. Rename one."
            )
        named_columns.append(column.alias(name))
    return pl.DataFrame(named_columns)


def iter_column_batches(columns: Sequence[pl.Series]) -> Iterator[pl.Series]:
    """Yield batches of whole columns, concatenated. One Polars call for each column would be slow on wide tables."""
    batch_size = max(1, _CELL_BATCH_SIZE // len(columns[0])) if columns else 1
    for start in range(0, len(columns), batch_size):
        yield pl.concat(columns[start : start + batch_size], rechunk=False).alias("")


def _get_row_width(body: DelimitedRows, file_format: FileFormat) -> int:
    """Return the common field count. Raise `LineError` for a row with another, whose values may be misaligned."""
    header, widths = file_format.header, body.widths
    named_width = max((position for position, name in enumerate(header, start=1) if name), default=0)
    width = len(header) if len(header) in widths else int(np.bincount(widths).argmax())
    if len(ragged_rows := np.flatnonzero((widths != width) | (widths < named_width))):
        raise _build_ragged_row_error(body, file_format, int(ragged_rows[0]))
    return width


def _build_ragged_row_error(body: DelimitedRows, file_format: FileFormat, row: int) -> InputError:
    hint = (
        f"Put quotes around any value that contains {body.separator!r}, or remove the extra fields."
        if body.widths[row] > len(file_format.header)
        else "Give it a field for every column, or delete it if it is not a patient."
    )
    return LineError(
        body.lines[row],
        f"({format_value(body.texts[row])}) has {body.widths[row]} fields, "
        f"but line {file_format.header_line} names {len(file_format.header)} columns. {hint}",
    )


def _split_fields(body: DelimitedRows, width: int) -> list[pl.Series]:
    buffer = io.BytesIO()
    # Write a header line first, because Polars detects text that starts with `x^` as zlib data.
    body.texts.to_frame("row").write_csv(buffer, quote_style="never")
    text = buffer.getvalue()
    schema = {f"field {index}": pl.String for index in range(width)}
    columns = pl.read_csv(text, has_header=False, skip_lines=1, separator=body.separator, schema=schema).get_columns()
    # Trimming is slower than splitting, and most large files have nothing to trim.
    if not text.isascii() or any(byte in text for byte in _SPACES_AND_QUOTE if byte != ord(body.separator)):
        _trim_cells(columns)
    return columns


def _trim_cells(columns: list[pl.Series]) -> None:
    """Strip whitespace and set empty cells to null, in place, so that the table is never in memory twice."""
    height, column_index = len(columns[0]), 0
    for batch in iter_column_batches(columns):
        texts = batch.str.strip_chars().replace("", None).rechunk()
        for start in range(0, len(texts), height):
            columns[column_index] = texts.slice(start, height)
            column_index += 1


def _infer_decimal_mark(columns: list[pl.Series], body: DelimitedRows) -> DecimalMark | None:
    """Return the decimal mark of the file's unambiguous numbers, which is the default for ambiguous columns."""

    def has_match(pattern: str) -> bool:
        return any(batch.str.contains(pattern).any() for batch in iter_column_batches(columns))

    if body.separator == ",":
        has_decimal_commas = body.texts.str.contains('"', literal=True).any() and has_match(
            build_decimal_mark_pattern(",")
        )
        if not has_decimal_commas or has_match(build_decimal_mark_pattern(".")):
            return "."
        return None if has_match(r"^[-+]?\d+\.\d+$") else ","
    if body.separator != ";" and not body.texts.str.contains(r"\d,\d").any():
        return "."
    detected_marks = [mark for mark in DECIMAL_MARKS if has_match(build_decimal_mark_pattern(mark))]
    return detected_marks[0] if len(detected_marks) == 1 else None
