"""Tests that gzip, Excel and Parquet files give the same table as CSV."""

import gzip
import io
import zipfile
from datetime import date

import polars as pl
import pytest
import xlsxwriter

from nearkin.core.errors import InputError, LimitError
from nearkin.tables.io import formats
from nearkin.tables.io.reader import read_table
from nearkin.tables.parsing.dataset import prepare_dataset

ROWS = [
    ["id", "age", "seen", "ward", "dose", "outcome"],
    ["007", 61, date(2024, 1, 2), "A, east", 1.234, 1],
    ["010", 45, date(2024, 3, 4), "B", None, 0],
    ["011", 70, date(2023, 12, 30), "B", 0.3, None],
    ["012", 52, date(2024, 5, 6), "A, east", 2.5, 1],
]
CSV = pl.DataFrame(ROWS[1:], ROWS[0], orient="row").write_csv().encode()


def build_workbook(**sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return buffer.getvalue()


def to_parquet_bytes(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


TYPED_FRAME = pl.DataFrame(ROWS[1:], ROWS[0], orient="row")
SUMMARY_ROW = [None, 228, None, None, 4.034]


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(CSV),
        build_workbook(Sheet1=ROWS),
        build_workbook(About=[["Codes"]], Data=[["Ward audit"], [], *ROWS, [], SUMMARY_ROW]),
        gzip.compress(build_workbook(Sheet1=ROWS)),
        to_parquet_bytes(TYPED_FRAME),
        to_parquet_bytes(
            TYPED_FRAME.cast({"outcome": pl.Float64, "seen": pl.Datetime, "ward": pl.Categorical, "dose": pl.Float32})
        ),
    ],
    ids=["gzip", "xlsx", "xlsx with title and sums", "gzipped xlsx", "parquet", "parquet as pandas types it"],
)
def test_read_table_matches_csv_for_every_container(data):
    actual, expected = (prepare_dataset(read_table(content), "id", ["outcome"]) for content in (data, CSV))
    assert actual.ids == expected.ids == ["007", "010", "011", "012"]
    assert actual.values.equals(expected.values)
    assert actual.schema.outcomes == expected.schema.outcomes
    assert actual.labels.tolist() == expected.labels.tolist()


def test_read_table_requires_sheet_when_several_hold_tables():
    data = build_workbook(Before=ROWS, After=ROWS[:4])
    with pytest.raises(InputError, match="'Before', 'After' each hold a table"):
        read_table(data)
    assert read_table(data, "after").cells.height == 3
    with pytest.raises(InputError, match=r"no sheet 'Later'.*'Before', 'After'"):
        read_table(data, "Later")


def test_cell_error_reports_sheet_row_number():
    rows = [["Title"], [], ROWS[0], ["1", 50, None, "two\nlines", 1, 0], ["2", 60], ["3", "old", None, "B", 2, 1]]
    with pytest.raises(InputError, match="Line 6, column 'age': 'old'"):
        prepare_dataset(read_table(build_workbook(Data=rows)), "id", ["outcome"])


def build_zip_archive(name, content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (build_workbook(Data=ROWS)[:-200], "Excel workbook, but is damaged"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "Excel workbook, but is damaged"),
        (build_workbook(Data=[]), "workbook is empty"),
        (build_zip_archive("cohort.csv", CSV), "zip archive.*Unpack"),
        (to_parquet_bytes(TYPED_FRAME)[:-30], "Parquet file, but is damaged"),
        (to_parquet_bytes(TYPED_FRAME.clear()), "no patients"),
        (to_parquet_bytes(pl.DataFrame({"id": [1], "codes": [[1, 2]]})), "'codes' holds lists"),
    ],
    ids=range(7),
)
def test_read_table_rejects_invalid_containers(data, message):
    with pytest.raises(InputError, match=message):
        read_table(data)


def test_read_table_limits_decompressed_size(monkeypatch):
    with pytest.raises(LimitError, match="stray cells"):
        read_table(build_workbook(Data=[*ROWS, *[[]] * 9000, [None] * 16000 + ["x"]]))
    large_frame = pl.DataFrame({"id": range(3000), "note": ["a long remark, repeated"] * 3000})
    monkeypatch.setattr(formats, "MAX_BYTES", 30_000)
    for data in (
        gzip.compress(large_frame.write_csv().encode()),
        build_workbook(Data=large_frame.rows()[:1000]),
        to_parquet_bytes(large_frame),
    ):
        assert len(data) < 30_000
        with pytest.raises(LimitError, match="unpack"):
            read_table(data)


@pytest.mark.parametrize(
    ("text", "has_header"),
    [
        ("63.0,1.0,0\n67.0,?,2\n41.0,0.0,1\n", False),
        ("P1,63,male,yes\nP2,67,female,no\nP3,41,male,no\n", False),
        ("P1,63.5,rare\nP2,67.1,a\nP3,41.0,a\n", False),
        ("m,old,yes\nf,old,no\nm,young,yes\n", False),
        ("id,2019,2020,outcome\nP1,5,6,a\nP2,7,8,b\n", True),
        ("0,1,2,3\n5,6,7,1\n8,9,3,0\n", True),
        ("id,sex,outcome\nP1,m,a\nP2,f,b\n", True),
        (",outcome\n1,a\n2,b\n", True),
    ],
)
def test_header_detection_distinguishes_data_from_names(text, has_header):
    table = read_table(text.encode())
    assert table.has_header is has_header
    assert table.cells.height == text.count("\n") - has_header
    assert read_table(text.encode(), has_header=not has_header).cells.height == text.count("\n") - (not has_header)
