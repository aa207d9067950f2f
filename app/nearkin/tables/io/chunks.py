"""Chunked reading of a table that is too large for memory."""

import gzip
import io
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from nearkin.core.errors import InputError
from nearkin.tables.io.delimited import (
    DelimitedRows,
    clean_text,
    decode_text,
    read_rows,
    split_rows,
    truncate_to_complete_rows,
)
from nearkin.tables.io.formats import is_gzip, is_parquet, is_utf16, is_workbook
from nearkin.tables.io.header_detection import detect_file_format
from nearkin.tables.io.reader import Table, parse_table, read_parquet_table, read_table
from nearkin.tables.schema.limits import MAX_BYTES, validate_limit

CHUNK_BYTES = 4 * 2**20  # parsing uses up to 100 times as much memory
_HEAD_ROWS = 160  # titles, header and at least 100 data rows
_TAIL_ROWS = 40  # more than the longest footer
_MAX_CELL_LINES = 200  # a quote that is open for more lines is treated as an inch mark
_MIN_CHUNK_LINES = 300  # after truncation to complete rows, enough remain to detect the separator
_MAX_CHUNK_LINES = 500_000


def read_chunks(
    path: Path, sheet: str | None = None, has_header: bool | None = None, chunk_bytes: int = CHUNK_BYTES
) -> Iterator[Table]:
    """Yield the file's rows in order, with their line numbers. A workbook, or Parquet in gzip, is one chunk."""
    try:
        with path.open("rb") as raw_file:
            file = io.BufferedReader(gzip.GzipFile(fileobj=raw_file)) if is_gzip(raw_file.peek(2)) else raw_file
            if is_parquet(raw_file.peek(5)) and path.is_file():
                yield from _iter_parquet_chunks(path, chunk_bytes)
            elif is_workbook(file.peek(5)) or is_parquet(file.peek(5)):
                yield read_table(file.read(MAX_BYTES + 1), sheet, has_header)
            else:
                yield from _iter_text_chunks(_iter_row_blocks(_iter_text_blocks(file, chunk_bytes)), has_header)
    except (OSError, EOFError, zlib.error, UnicodeError, pl.exceptions.PolarsError) as error:
        reason = getattr(error, "strerror", None) or "it is damaged or cut short. Save it again"
        raise InputError(f"Cannot read {path}: {reason}.") from None


def _iter_parquet_chunks(path: Path, max_cell_count: int) -> Iterator[Table]:
    source = pl.scan_parquet(path.resolve(), glob=False)
    chunk_row_count = min(max(max_cell_count // max(len(source.collect_schema()), 1), 1), _MAX_CHUNK_LINES)
    for start in range(0, source.select(pl.len()).collect().item() or 1, chunk_row_count):
        yield read_parquet_table(source.slice(start, chunk_row_count), first_line=start + 1)


def _iter_text_chunks(row_blocks: Iterator[DelimitedRows], has_header: bool | None) -> Iterator[Table]:
    """Parse each block with the file's first rows, which are shared evidence of its row names and decimal mark.

    The last rows of each block are deferred to the next, so that footers are detected only at the end of the file.
    """
    rows, file_format, start = next(row_blocks), None, 0
    for next_rows in row_blocks:
        if len(rows) > _HEAD_ROWS + _TAIL_ROWS:
            file_format = file_format or detect_file_format(rows, has_header)
            yield _drop_first_rows(parse_table(rows[:-_TAIL_ROWS], file_format, is_last_chunk=False), start)
            rows, start = rows[:_HEAD_ROWS] + rows[-_TAIL_ROWS:], _HEAD_ROWS - file_format.body_start
        rows += next_rows
    yield _drop_first_rows(parse_table(rows, file_format or detect_file_format(rows, has_header)), start)


def _drop_first_rows(table: Table, row_count: int) -> Table:
    return replace(table, cells=table.cells[row_count:], lines=table.lines[row_count:])


def _iter_row_blocks(blocks: Iterator[bytes]) -> Iterator[DelimitedRows]:
    """Yield the complete rows of `blocks`, split by the separator of the first rows."""
    buffer, separator, first_line = b"", "", 1

    def split_block(data: bytes) -> DelimitedRows:
        # Each block is decoded separately: a Windows-1252 file may be ASCII until its last line.
        return split_rows(clean_text(decode_text(data)), separator, first_line) if separator else read_rows(data)

    for block in blocks:
        if buffer.count(b"\n") > _MIN_CHUNK_LINES:
            data = truncate_to_complete_rows(buffer, _MAX_CELL_LINES)
            yield (rows := split_block(data))
            buffer, separator, first_line = buffer[len(data) :], rows.separator, first_line + data.count(b"\n")
        buffer += block
        validate_limit(MAX_BYTES, len(buffer), "bytes in a few rows", "Check that each row ends its line.")
    yield split_block(buffer)


def _iter_text_blocks(file: io.BufferedReader[Any], size: int) -> Iterator[bytes]:
    """Yield blocks of at most `size` characters in which every line ends in the byte 0x0A."""
    # UTF-16 cannot be split at a byte, so it is transcoded. Latin-1 passes all other bytes through to `decode_text`.
    has_utf16_bom = is_utf16(file.peek(2))
    with io.TextIOWrapper(file, "utf-16" if has_utf16_bom else "latin-1") as text:
        while block := text.read(size):
            step = len(block) * _MAX_CHUNK_LINES // (block.count("\n") + 1)
            for start in range(0, len(block), step):
                yield block[start : start + step].encode("utf-8" if has_utf16_bom else "latin-1")
