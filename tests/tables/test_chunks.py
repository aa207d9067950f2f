"""Tests that the format detected in a file's first rows applies to all of its chunks."""

import numpy as np
import polars as pl
import pytest

from nearkin.core.errors import LineError
from nearkin.tables.io.chunks import read_chunks
from nearkin.tables.io.reader import read_table

ROWS = [f"P{index};{index % 90};ward {index % 3}" for index in range(2_000)]


def read_small_chunks(tmp_path, data):
    (path := tmp_path / "table.csv").write_bytes(data)
    return list(read_chunks(path, chunk_bytes=2_000))


@pytest.mark.parametrize(
    ("lines", "encoding"),
    [
        (["sep=;", "Title", "id;age;ward", ";years;", *ROWS, "", "Total;89000;"], "utf-8"),
        (ROWS, "utf-16"),
        (["id;age;ward", *ROWS, "P2000;5;Süd"], "cp1252"),
        (["id;age;ward", *ROWS[:900], *[""] * 5_000, *ROWS[900:], *[";;"] * 2_000], "utf-8"),
        (["id;age;ward", *(f"{row}\nSource: {index};;" for index, row in enumerate(ROWS)), ROWS[0]], "utf-8"),
    ],
    ids=["titles and footer", "no header", "late non-ASCII", "blank blocks", "rows that resemble footers"],
)
def test_read_chunks_matches_read_table(tmp_path, lines, encoding):
    data = "\r\n".join(lines).encode(encoding)
    expected, chunks = read_table(data), read_small_chunks(tmp_path, data)
    assert len(chunks) > 3
    assert pl.concat(chunk.cells for chunk in chunks).equals(expected.cells)
    assert np.array_equal(np.concatenate([chunk.lines for chunk in chunks]), expected.lines)
    assert (chunks[-1].units, chunks[-1].skipped_lines) == (expected.units, expected.skipped_lines)


def test_read_chunks_applies_decimal_mark_of_first_rows_to_later_chunks(tmp_path):
    chunks = read_small_chunks(tmp_path, "\n".join(["id;age;ward", "P;1,5;ward 1", *ROWS]).encode())
    assert {chunk.decimal_mark for chunk in chunks} == {","}


def test_read_chunks_reports_file_line_of_late_unclosed_quote(tmp_path):
    lines = ["id;age;ward", *ROWS[:1_500], 'P;5;"ward', *ROWS[1_500:]]
    with pytest.raises(LineError, match="Line 1502 opens a quote"):
        read_small_chunks(tmp_path, "\n".join(lines).encode())


def test_read_chunks_numbers_parquet_rows_consecutively(tmp_path):
    pl.DataFrame({"id": range(10), "age": range(10)}).write_parquet(path := tmp_path / "table.parquet")
    assert [chunk.lines.tolist() for chunk in read_chunks(path, chunk_bytes=8)] == [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10]]
