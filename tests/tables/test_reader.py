"""Tests that variants of a delimited file give the same dataset, or an error that names the cause."""

import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearkin.core.errors import InputError, LimitError
from nearkin.services.cohorts.tables import preview_file
from nearkin.tables.io import delimited, formats, reader
from nearkin.tables.io.reader import read_table
from nearkin.tables.parsing import feature_encoding
from nearkin.tables.parsing.dataset import prepare_dataset
from nearkin.tables.parsing.feature_encoding import encode_features
from nearkin.tables.schema.plan import ImportPlan

ROWS = [
    ["id", "age", "city", "glucose", "platelets", "outcome"],
    ["007", "61", "Zürich", "101.5", "189000", "died"],
    ["012", "45", "Köln, Ost", "", "543000", "survived"],
    ["013", "70", "Zürich", "88.125", "1200", ""],
    ["014", "52", "Köln, Ost", "1140.25", "950", "died"],
]


def format_csv(rows=ROWS, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def format_csv_with_replacements(replacements, separator=","):
    return format_csv([[replacements.get(cell, cell) for cell in row] for row in ROWS], separator)


def read_dataset(data):
    return prepare_dataset(read_table(data if isinstance(data, bytes) else data.encode()), "id", ["outcome"])


CLEAN_CSV = format_csv()
HEADER, BODY = CLEAN_CSV.split("\n", 1)
DECIMAL_COMMAS = {"101.5": "101,5", "88.125": "88,125", "1140.25": "1140,25"}
FILE_VARIANTS = {
    "semicolons": format_csv(separator=";"),
    "tabs": format_csv(separator="\t"),
    "bars": format_csv(separator="|"),
    "all quoted": format_csv(quoting=csv.QUOTE_ALL),
    "padded quotes": "\n".join(" , ".join(f'"{cell}"' for cell in row) for row in ROWS),
    "decimal commas": format_csv_with_replacements(DECIMAL_COMMAS, ";"),
    "quoted decimal commas": format_csv_with_replacements(DECIMAL_COMMAS),
    "thousands commas": format_csv_with_replacements({"189000": "189,000", "1200": "1,200", "1140.25": "1,140.25"}),
    "thousands points": format_csv_with_replacements(DECIMAL_COMMAS | {"1200": "1.200", "1140.25": "1.140,25"}, ";"),
    "thousands spaces": format_csv_with_replacements(DECIMAL_COMMAS | {"189000": "189\u202f000"}, ";"),
    "bom": CLEAN_CSV.encode("utf-8-sig"),
    "utf-16": format_csv(separator="\t").encode("utf-16"),
    "windows-1252": CLEAN_CSV.encode("cp1252"),
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "sep line": "sep=;\n" + format_csv(separator=";"),
    "title": "Ward 4, January\n\n" + CLEAN_CSV,
    "titles with commas": "Ward 4, January\nDraft, v2\n" + format_csv_with_replacements(DECIMAL_COMMAS, ";"),
    "padded title": "Ward 4,,,,,\nExported:,2024-01-31,,,,\n,,,,,\n" + CLEAN_CSV,
    "group names": "Patient,Patient,Patient,Labs,Labs,Result\n" + CLEAN_CSV,
    "units row": f"{HEADER}\n,years,,mg/dL,per µL,\n{BODY}",
    "blank rows": CLEAN_CSV.replace("\n013", "\n\n  \n,,,,,\n013") + ",,,,,\n\n",
    "totals": CLEAN_CSV + "Total,228,,1329.875,734150,\nMax,70,,1140.25,543000,\n",
    "notes": CLEAN_CSV + "\nExported by,Ann,,,,\nSource: the registry\n(4 rows affected)\n",
    "trailing columns": CLEAN_CSV.replace("\n", ",,\n"),
    "trailing separator below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "header case": HEADER.upper().replace(",", " , ") + "\n" + BODY,
    "value case": CLEAN_CSV.replace("70,Zürich", "70, ZU\u0308RICH ").replace("950,died", "950,Died."),
    "row names": format_csv([ROWS[0], *([str(number), *row] for number, row in enumerate(ROWS[1:], start=1))]),
    **{
        f"missing as {mark}": format_csv_with_replacements({"": mark})
        for mark in ["?", "NA", "N/A", ".", "NaN", "#N/A", "-", "unknown"]
    },
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_read_table_matches_clean_file_for_each_variant(variant):
    dataset, expected = read_dataset(FILE_VARIANTS[variant]), read_dataset(CLEAN_CSV)
    assert dataset.ids == ["007", "012", "013", "014"]
    assert dataset.labels.ravel().tolist() == [0, 1, -1, 0]
    assert dataset.values.to_series(2).to_list() == [101.5, None, 88.125, 1140.25]
    assert dataset.values.to_series(3).to_list() == [189000, 543000, 1200, 950]
    np.testing.assert_array_equal(
        encode_features(dataset.schema, dataset.values), encode_features(expected.schema, expected.values)
    )


def test_read_table_preserves_line_numbers_after_skipped_and_multiline_rows():
    table = read_table(b'Title\n\nid,note,x\na,"two\nlines",1\n\nb,5" tall,2\nSource: us\n')
    assert table.lines.tolist() == [4, 7]
    assert list(table.skipped_lines) == [1, 8]
    assert table.cells["note"].to_list() == ["two\nlines", '5" tall']


@pytest.mark.parametrize(
    "text",
    [
        "id,age,outcome\nP1,50,1\nP2,60,0\nP3,,\n",
        "id,age,outcome\nP1,50,1\nP2,60,0\n\nP 3,,\n",
        "id,age,outcome\nAnn,50,1\nBob,60,0\nMax,70,1\n",
        "id,age,outcome\nAB,50,1\nCD,60,0\nSD,70,1\n",
        "id,age,outcome\nAnn,50,1\nBob,60,0\nMary Jane,,\n",
        "id,age,outcome\nP1,50,1\nP2,60,0\nPatient 3,,\n",
        "effort,id,outcome\n,1,1\n,2,0\nmax,3,1\n",
        "id,age,outcome\n#1,50,1\n#2,60,0\n#3,,\n",
        "id,age,outcome\nP1,,\nP2,60,0\nP3,70,1\n",
        "resection,id,outcome\nTotal,1,1\nPartial,2,0\nTotal,3,1\n",
    ],
)
def test_read_table_keeps_data_rows_that_resemble_titles_or_footers(text):
    assert len(read_dataset(text).ids) == 3


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "column 1"])
def test_id_column_resolves_to_unnamed_first_column(name):
    assert prepare_dataset(read_table(b",age,outcome\n01,50,a\n02,60,b\n"), name, ["outcome"]).ids == ["01", "02"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"id,age,outcome\n", "no patients"),
        (b"id age outcome\nP1 50 a\n", "only one column"),
        (b"PK\x03\x04rest", "Excel.* save the table as CSV"),
        (gzip.compress(b"id,age\n", mtime=0)[:-9], "gzip file, but is damaged"),
        (bytes(range(256)) * 4, "not text"),
        (CLEAN_CSV + "015,50,Bern\n", "Line 6 .* has 3 fields, but line 1 names 6"),
        (CLEAN_CSV.replace("88.125", "88,125"), "Line 4 .* has 7 fields.* quotes"),
        ("id,age,outcome\nP1,50,5,a\nP1,60,5,b\n", "Line 2 .* has 4 fields"),
        (CLEAN_CSV.replace("013,70,", '013,70,"'), "Line 4"),
        ('id,ward,outcome\nP1,A,a\nP2,",b\nP3,",a\nP4,B,b\n', "Line 3 opens a quote"),
        (CLEAN_CSV.replace("glucose", "AGE"), "columns 2 and 4 are both called 'AGE'"),
        (CLEAN_CSV.replace("014", "007"), "Line 5, column 'id': the id '007' is a duplicate of line 2"),
        (CLEAN_CSV.replace("012", ""), "Line 3, column 'id': the id is empty"),
        (CLEAN_CSV.replace("outcome", "outcomes"), "no column 'outcome'. Did you mean 'outcomes'"),
        ("sex,id,outcome\nm,1,1\nf,2,0\nm,3,1\nTotal,6,2\n", "Line 5 .* summary or a patient"),
    ],
)
def test_read_table_rejects_malformed_files(data, message):
    with pytest.raises(InputError, match=message):
        read_dataset(data)


@pytest.mark.parametrize(
    ("module", "limit", "unit"),
    [
        (formats, "MAX_BYTES", "bytes"),
        (delimited, "MAX_LINES", "lines"),
        (delimited, "MAX_COLUMNS", "columns"),
        (reader, "MAX_CELLS", "cells"),
        (feature_encoding, "MAX_ENCODED_VALUES", "values"),
    ],
)
def test_read_table_enforces_size_limits(monkeypatch, module, limit, unit):
    monkeypatch.setattr(module, limit, 4)
    with pytest.raises(LimitError, match=f"{unit}.*the limit is 4"):
        read_dataset(CLEAN_CSV)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.text('ab1 ,;"\t|é€漢', max_size=8), min_size=3, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_read_table_round_trips_csv_module_output(texts, separator, quoting):
    rows = [[f"P{number}", text, str(number)] for number, text in enumerate(texts)]
    table = read_table(format_csv([["id", "text", "x"], *rows], separator, quoting=quoting).encode())
    assert table.cells.rows() == [(name, text.strip() or None, number) for name, text, number in rows]


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from([*',,,,;"\n\n\n 01.-a<%', "NA", "1e999", "01/02/2024", "Total"]), max_size=30))
def test_read_table_raises_only_input_error_for_arbitrary_text(tokens):
    try:
        table = read_table(data := ("id,x,outcome\nP1,1,a\nP2,2,b\n" + "".join(tokens)).encode())
        assert len(preview_file(data, ImportPlan(), guess=True).columns) == table.cells.width
        dataset = prepare_dataset(table, "id", ["outcome"])
    except InputError:
        return
    assert dataset.ids[:2] == ["P1", "P2"]
    assert np.isfinite(encode_features(dataset.schema, dataset.values)).all()


def test_read_table_reads_cell_with_zlib_prefix_as_text():
    assert read_table(b"id,age\nx^1,50\nx^2,60\n").cells["id"].to_list() == ["x^1", "x^2"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["", "é", "±°", "id,t\n1,37°±1°\n2,38°±2°\n", "a,b\n" * 5000 + "µ²€"], ids=range(5))
def test_decode_text_preserves_symbols_in_each_encoding(text, encoding):
    assert delimited.decode_text(text.encode(encoding)) == text
