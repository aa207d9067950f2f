"""Tests of type inference and parsing, and of errors that name the line, column and value."""

from datetime import date

import numpy as np
import polars as pl
import pytest

from nearkin.core.errors import InputError
from nearkin.tables.io.reader import read_table
from nearkin.tables.parsing.dataset import append_numeric_columns, parse_dataset, prepare_dataset
from nearkin.tables.schema.plan import ImportPlan
from nearkin.tables.schema.schema import Schema

RNG = np.random.default_rng(0)


def build_table(cells, header="x", separator="\t"):
    rows = [f"P{row}{separator}{cell}" for row, cell in enumerate(cells)]
    return read_table("\n".join([f"key{separator}{header}", *rows]).encode())


def parse_cells(cells, header="x", separator="\t", role=None):
    plan = ImportPlan(id_column="key").update_columns([header], role=role)
    table = build_table(cells, header, separator)
    return parse_dataset(table, plan.resolve_column_names(table.cells.columns), np.arange(table.cells.height))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1e3", "+2", "−3", "４", "not done"], [1000, 2, -3, 4, None]),
        (["45", "89", "> 89", "<1", ">=70"], [45, 89, 90, 0, 70]),
        (["<0.01", "<0.01", "<0.01", "0.4"], [0.01, 0.01, 0.01, 0.4]),
        (["45%", "50 %", "7.5%"], [45, 50, 7.5]),
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["None", "Mild", "NA", "mild", "Mild"], ["None", "Mild", None, "Mild", "Mild"]),
        (["+", "-", "+"], ["+", "-", "+"]),
        (["<30", ">30", "NO", "NO"], ["<30", ">30", "NO", "NO"]),
        (["1 vessel", "2 vessel", "2 vessel"], ["1 vessel", "2 vessel", "2 vessel"]),
        (["250.83", "428", "428", "428", "V57", "V45", "E909"],) * 2,
        ([*map(str, range(100, 700)), *(f"V{code}" for code in range(12))] * 2,) * 2,
        (["yes", "", "yes", ""], ["yes", None, "yes", None]),
    ],
)
def test_parse_dataset_returns_expected_cell_values(cells, values):
    assert parse_cells(cells).values["x"].to_list() == values


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024/2/1"],
        ["31/01/2024", "01/02/2024"],
        ["1/31/24", "2/1/24 3:05 PM"],
        ["31.01.2024", "1.2.2024"],
        ["31 Jan 2024", "February 1st, 2024"],
        ["31JAN2024:10:00:00", "2024-02-01T23:59:00+01:00"],
        ["45322", "45323"],
        ["20240131", "20240201"],
    ],
)
def test_date_formats_parse_to_same_days(cells):
    assert parse_cells(cells, "Visit date").values.to_series().to_list() == [date(2024, 1, 31), date(2024, 2, 1)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "2.5", "high", "4"], "Line 4, column 'x': 'high' is not a number"),
        ([*np.arange(5000) / 7, "see note"], "Line 5002, column 'x': 'see note' is not a number"),
        (["0", "1", "0", "yes"], "'yes' is not a number"),
        (["1", "2", "None"], "'None' is not a number"),
        (["1", "2", "inf"], "'inf' is not a number"),
        (["1", "2", "1e200"], "too large"),
        (["negative"] * 20 + ["1.5", "2", "3", "4", "5"], "'negative' is not a number"),
        ([f"{weight} kg" for weight in range(60, 70)] + ["150 lb"], "'150 lb' is not a number in 'kg'"),
        (["1.5", "2.5", "3,5"], "Line 4, column 'x': '3,5' is written differently from '1.5'"),
        (["980", "1,234"], "Line 3, column 'x': '1,234' could mean 1234.0 or 1.234"),
        (["01/02/2024", "03/04/2024"], "Line 2.* could mean 2024-02-01 or 2024-01-02. Write the dates year first"),
        (["31/01/2024", "30/01/2024", "01/31/2024"], "Line 4.* written differently"),
        (["2024-01-31", "2024-01-30", "2024-02-30"], "'2024-02-30' is not a date"),
        (["2024-01-31", "2024-01-30", "12345"], "'12345' is not a date"),
    ],
)
def test_parse_dataset_rejects_invalid_or_ambiguous_cells(cells, message):
    with pytest.raises(InputError, match=message):
        parse_cells(cells)


def test_parse_dataset_rejects_ambiguous_point_in_semicolon_file():
    with pytest.raises(InputError, match=r"could mean 1\.234 or 1234"):
        parse_cells(["980", "1.234"], separator=";")


@pytest.mark.parametrize(
    ("header", "cells", "reason"),
    [
        ("x", [""] * 9, "empty"),
        ("x", ["NA", "?"], "empty"),
        ("x", ["5", "5.0"], "constant"),
        ("x", ["No", "no"], "constant"),
        ("x", RNG.permutation(30), "row counter"),
        ("x", RNG.choice(3000, 1000, replace=False) + 50_000, "identifier"),
        ("x", RNG.integers(10**9, 9 * 10**9, 30), "identifier"),
        ("x", [f"Person {chr(65 + number)}" for number in range(20)], "name"),
        ("x", ["ring her son Tom"] + [""] * 20, "free text"),
        ("Comments", ["seen by Tom", "seen by Tom", "fine"], "free text"),
        ("Last Name", ["Lee", "Lee", "Ray"], "name"),
        ("MRN", [5531, 5531, 9120], "identifier"),
        ("encounterId", [5531, 7702, 9120], "identifier"),
    ],
)
def test_parse_dataset_excludes_non_feature_columns_with_reason(header, cells, reason):
    dataset = parse_cells(cells, header)
    assert dataset.values.shape == (len(cells), 0)
    assert reason in dataset.schema.excluded[0].reason


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("platelets", RNG.choice(400_000, 300, replace=False) + 100_000),
        ("intracranial volume", RNG.choice(500_000, 300, replace=False) + 1_200_000),
        ("age", range(20, 90)),
        ("x", np.sort(RNG.normal(size=200))),
        *((header, [12, 15, 31, 44]) for header in ["uric acid", "linezolid", "PT", "NO", "copy number"]),
        ("LV ID", [4.1, 5.2, 4.7]),
    ],
)
def test_identifier_detection_keeps_measurements(header, cells):
    assert [column.kind for column in parse_cells(cells, header).schema.columns] == ["number"]


def test_numeric_codes_parse_as_levels_in_numeric_order():
    assert parse_cells([10, 2, 2, 10, 1, 1], "admission_type_id").schema.columns[0].levels == ["1", "2", "10"]


def test_column_role_overrides_inferred_type():
    assert parse_cells(["1", "2", "3a"], role="category").schema.columns[0].levels == ["1", "2", "3a"]
    assert parse_cells(range(30), role="number").schema.columns[0].maximum == 29
    assert parse_cells(["1", "2", "3a"], role="ignored").schema.excluded[0].reason == "left out by the admin"


@pytest.mark.parametrize(
    ("header", "label", "unit"),
    [
        ("Glucose (mg/dL)", "Glucose", "mg/dL"),
        ("serum_sodium [mmol/L]", "serum sodium", "mmol/L"),
        ("Sex (1=male)", "Sex (1=male)", None),
    ],
)
def test_header_splits_into_label_and_unit(header, label, unit):
    column = parse_cells([1, 2], header).schema.columns[0]
    assert (column.name, column.label, column.unit) == (header, label, unit)


@pytest.mark.parametrize(
    ("cells", "levels", "labels"),
    [
        (["1", "1.0", "0", "", "1"], ["0", "1"], [1, 1, 0, -1, 1]),
        (["None", "Stroke", "NA", "Unknown", "?"], ["None", "Stroke"], [0, 1, -1, -1, -1]),
        (["+", "-", "."], ["+", "-"], [0, 1, -1]),
        (["<30", ">30", "NO", "NO"], ["<30", ">30", "NO"], [0, 1, 2, 2]),
    ],
)
def test_outcome_levels_keep_input_spelling(cells, levels, labels):
    dataset = prepare_dataset(build_table(cells), "key", ["x"])
    assert dataset.schema.outcomes[0].levels == levels
    assert dataset.labels[:, 0].tolist() == labels


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["", "NA"], "no known values"),
        (["died", "", "DIED"], "only the level"),
        (np.arange(12) / 7, "looks continuous"),
        (list(range(30)) * 5, "looks continuous"),
        (["0", "1", "1", "lost"], "Line 5, column 'x': 'lost' is a word"),
    ],
)
def test_parse_dataset_rejects_invalid_outcomes(cells, message):
    with pytest.raises(InputError, match=message):
        prepare_dataset(build_table(cells), "key", ["x"])


def test_append_numeric_columns_matches_uploaded_columns():
    scans = pl.DataFrame({"x": [1.5, None, float("nan"), 4.0], "flat": [2, 2, 2, 2]})
    empty_dataset = parse_cells([""] * 4, "unused")
    dataset, uploaded = append_numeric_columns(empty_dataset, scans), parse_cells([1.5, "", "", 4])
    assert dataset.values.equals(uploaded.values)
    assert dataset.schema.columns == [uploaded.schema.columns[0].model_copy(update={"decimal_mark": None})]
    assert [excluded.name for excluded in dataset.schema.excluded] == ["unused", "flat"]
    assert empty_dataset.schema.columns == []
    with pytest.raises(InputError, match="already has a column 'x'"):
        append_numeric_columns(dataset, scans)


def test_schema_round_trips_through_json():
    schema = parse_cells(["2024-01-31", "", "2023-05-06"]).schema
    assert Schema.model_validate_json(schema.model_dump_json()) == schema
