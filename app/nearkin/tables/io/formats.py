"""Detection and reading of binary containers: gzip, Excel workbooks and Parquet."""

import codecs
import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import time, timedelta

import polars as pl
from python_calamine import CalamineError, CalamineSheet, SheetTypeEnum, SheetVisibleEnum, load_workbook

from nearkin.core.errors import InputError, LimitError
from nearkin.tables.io.delimited import DelimitedRows, split_rows
from nearkin.tables.schema.limits import (
    MAX_BYTES,
    MAX_CELLS,
    MAX_COLUMNS,
    MAX_LINES,
    MAX_SHEET_CELLS,
    REDUCE_SIZE_HINT,
    validate_limit,
)
from nearkin.tables.schema.normalization import format_value

_GZIP_MAGIC, _ZIP_MAGIC, _XLS_MAGIC, _PARQUET_MAGIC = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
_DIMENSION_PATTERN = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,7})"')
_CELL_PATTERN = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,7})"[^>/]*>')


def is_gzip(data: bytes) -> bool:
    """Return whether `data` starts with the gzip magic number."""
    return data.startswith(_GZIP_MAGIC)


def is_utf16(data: bytes) -> bool:
    """Return whether `data` starts with a UTF-16 byte-order mark."""
    return data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def is_workbook(data: bytes) -> bool:
    """Return whether `data` starts with the magic number of `.xlsx` (zip) or `.xls` (OLE2)."""
    return data.startswith((_ZIP_MAGIC, _XLS_MAGIC))


def is_parquet(data: bytes) -> bool:
    """Return whether `data`, a file or its prefix, is Parquet. The magic number is not enough: PAR1 is also a gene."""
    return data.startswith(_PARQUET_MAGIC) and (data.endswith(_PARQUET_MAGIC) or data[4:5] == b"\x15")


def decompress_gzip(data: bytes) -> bytes:
    """Return `data`, decompressed if it is gzip. Raise `LimitError` if either form exceeds `MAX_BYTES`."""
    validate_limit(MAX_BYTES, len(data), "bytes", REDUCE_SIZE_HINT)
    if not is_gzip(data):
        return data
    with _convert_format_errors("a gzip file", OSError, EOFError, zlib.error):
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise LimitError(f"The file unpacks to more than the limit of {MAX_BYTES:,} bytes. {REDUCE_SIZE_HINT}")
    return data


@contextmanager
def _convert_format_errors(format_name: str, *error_types: type[BaseException]) -> Iterator[None]:
    try:
        yield
    except error_types:
        raise InputError(
            f"The file looks like {format_name}, but is damaged, cut short or locked with a password. "
            "Save it again, or save the table as CSV."
        ) from None


def read_sheets(data: bytes) -> dict[str, CalamineSheet]:
    """Return the visible, non-empty worksheets by name. Raise `InputError` if there are none."""
    with _convert_format_errors("an Excel workbook", CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError):
        if data.startswith(_ZIP_MAGIC):
            _validate_archive_size(zipfile.ZipFile(io.BytesIO(data)))
        workbook = load_workbook(io.BytesIO(data))
        sheets = {
            sheet.name: workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
            for sheet in workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        }
    if not (non_empty_sheets := {name: sheet for name, sheet in sheets.items() if sheet.end}):
        raise InputError("The workbook is empty. It needs a sheet with a row for each patient.")
    return non_empty_sheets


def _validate_archive_size(archive: zipfile.ZipFile) -> None:
    if "xl/workbook.xml" not in archive.namelist():
        raise InputError("The file is a zip archive, but not an Excel workbook. Unpack it and upload the table.")
    validate_limit(
        MAX_BYTES, sum(member.file_size for member in archive.infolist()), "bytes once unpacked", REDUCE_SIZE_HINT
    )
    cell_count = 0
    for name in archive.namelist():
        if name.startswith("xl/worksheets/") and name.endswith(".xml"):
            cell_count += _count_sheet_cells(archive.read(name))
    hint = "Delete stray cells far from the table, or save the table as CSV."
    validate_limit(MAX_SHEET_CELLS, cell_count, "cells, counting the empty ones between", hint, "The workbook")


def _count_sheet_cells(sheet: bytes) -> int:
    """Return the cell count from A1 to the last value.

    Sheets load as dense grids, so one far cell can use gigabytes.
    """

    def compute_area(matches: Iterator[re.Match[bytes]]) -> int:
        letters, height = set(), 0
        for cell_match in matches:
            letters.add(cell_match[1])
            height = max(height, int(cell_match[2]))
        widths = (sum((letter - 64) * 26**exponent for exponent, letter in enumerate(name[::-1])) for name in letters)
        return height * max(widths, default=0)

    # The declared dimension includes cells that have formatting but no value.
    declared_area = compute_area(_DIMENSION_PATTERN.finditer(sheet, 0, 4096))
    return declared_area if 0 < declared_area <= MAX_SHEET_CELLS else compute_area(_CELL_PATTERN.finditer(sheet))


def read_sheet_rows(sheet: CalamineSheet) -> DelimitedRows:
    """Return the sheet as CSV rows, with row numbers as line numbers. A formula gives its cached value."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_format_cell, row) for row in sheet.to_python(False))
    return split_rows(text.getvalue(), ",")


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"  # Excel's display precision: 7 and not 7.0, 0.3 and not 0.30000000000000004
    if isinstance(cell, str):
        return " ".join(cell.splitlines())
    return str(cell).upper() if isinstance(cell, bool | time | timedelta) else str(cell)


def read_parquet_columns(source: pl.LazyFrame) -> list[pl.Series]:
    """Return the columns of a Parquet scan as text. Raise `InputError` if it is damaged, empty, nested or too large."""
    with _convert_format_errors("a Parquet file", pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        types, row_count = source.collect_schema(), source.select(pl.len()).collect().item()
        if not row_count or not types:
            raise InputError("The file has no patients.")
        validate_limit(MAX_LINES, row_count, "rows", "Split the cohort.")
        validate_limit(MAX_COLUMNS, len(types), "columns", REDUCE_SIZE_HINT)
        validate_limit(MAX_CELLS, row_count * len(types), "cells", REDUCE_SIZE_HINT)
        if nested_names := [name for name, dtype in types.items() if dtype.is_nested()]:
            raise InputError(
                f"Column {format_value(nested_names[0])} holds lists or records. Give each value a column, or drop it."
            )
        columns = [_format_parquet_column(column) for column in source.collect().get_columns()]
    size = sum(int(column.alias("").str.len_bytes().cast(pl.Int64).sum()) for column in columns)
    validate_limit(2 * MAX_BYTES, size, "bytes once unpacked", REDUCE_SIZE_HINT)
    return columns


def _format_parquet_column(column: pl.Series) -> pl.Series:
    name, column = column.name, column.alias("")
    if column.dtype.is_float():  # pandas stores an integer column with missing values as floats
        text = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    elif column.dtype == pl.Duration:
        text = column.dt.total_days(fractional=True).cast(pl.String)
    else:
        text = column.cast(pl.String)
    return text.alias(name)
