"""Tests of import plans: column roles, row filters, previews and later row updates."""

from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pytest

from nearkin.core.errors import InputError
from nearkin.tables.editing.apply_updates import apply_row_updates, reparse_rows
from nearkin.tables.editing.row_updates import RowUpdates
from nearkin.tables.io.reader import read_table
from nearkin.tables.loading import apply_import_plan
from nearkin.tables.parsing.scoring_input import read_external_samples, read_patients
from nearkin.tables.preview import build_preview, suggest_plan
from nearkin.tables.schema.plan import ImportPlan, parse_plan

COHORT_CSV = """stay,patient_nbr,name,age,admitted,ward,glucose,cost,grade
S1,501,Ann Lee,34,2020-01-05,A,0,10,0
S2,502,Bo Chan,17,2021-02-06,B,95,20,1
S3,501,Ann Lee,36,2022-03-07,a,0,30,2
S4,503,Cy Diaz,80,2023-04-08,?,130,40,3
S5,,Di Eze,55,2024-05-09,C,110,50,9
S6,,Ed Fox,NA,2024-06-10,B,101,60,0
"""


def import_text(text=COHORT_CSV, **plan):
    return apply_import_plan(
        read_table(text.encode()), ImportPlan(**{"id_column": "stay", "outcomes": ["grade"]} | plan)
    )


@pytest.mark.parametrize(
    ("filters", "ids", "excluded"),
    [
        ([{"column": "Age", "action": "keep", "minimum": 18}], "1345", [2]),
        ([{"column": "age", "action": "drop", "maximum": 17}], "13456", [1]),
        ([{"column": "ward", "action": "drop", "values": ["A", ""]}], "256", [3]),
        ([{"column": "ward", "action": "keep"}], "123456", [0]),
        (
            [
                {"column": "admitted", "action": "keep", "minimum": "2021-01-01", "maximum": "2024-05-09"},
                {"column": "ward", "action": "drop", "values": ["b"]},
            ],
            "345",
            [2, 1],
        ),
    ],
)
def test_filters_report_excluded_row_counts(filters, ids, excluded):
    result = import_text(filters=filters)
    assert result.dataset.ids == [f"S{digit}" for digit in ids]
    assert result.excluded_counts == excluded
    assert import_text(filters=filters, id_column=None).dataset.ids == list(ids)


@pytest.mark.parametrize(
    ("row_filter", "ids"),
    [
        ({"action": "keep", "maximum": 110}, "256"),
        ({"action": "drop", "maximum": 100}, "13456"),
        ({"action": "drop", "values": [""]}, "2456"),
        ({"action": "drop", "values": ["0"]}, "2456"),
    ],
)
def test_filters_treat_missing_value_codes_as_missing(row_filter, ids):
    result = import_text(filters=[{"column": "glucose", **row_filter}], columns={"glucose": {"missing": ["0"]}})
    assert result.dataset.ids == [f"S{digit}" for digit in ids]


def test_import_plan_applies_roles_labels_missing_codes_and_merges():
    columns = {
        "name": {"role": "display"},
        "glucose": {"missing": ["0"], "label": "Fasting glucose", "unit": "mg/dL"},
        "cost": {"known_at_prediction": False},
    }
    dataset = import_text(columns=columns, merged={"grade": {"1": "some", "2": "some", "3": "some", "9": None}}).dataset
    schema = dataset.schema
    assert dataset.values.columns == ["age", "admitted", "ward", "glucose"]
    assert dataset.displayed["name"][0] == "Ann Lee"
    assert "Ann" not in schema.model_dump_json()
    assert (schema.columns[3].label, schema.columns[3].unit, schema.columns[3].minimum) == (
        "Fasting glucose",
        "mg/dL",
        95,
    )
    assert (schema.outcomes[0].levels, dataset.labels[:, 0].tolist()) == (["0", "some"], [0, 1, 1, 1, -1, 0])
    assert (dataset.groups[:, None] == dataset.groups).sum(axis=1).tolist() == [2, 1, 2, 1, 1, 1]

    values, _ = read_patients(schema, [{"age": 50, "admitted": None, "ward": "A", "glucose": 0.0, "cost": 1}])
    assert values["glucose"].to_list() == [None]


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"outcomes": []}, "at least one outcome"),
        ({"group_column": "stay"}, "both the group column and the id"),
        ({"id_column": "name"}, "duplicate of line 2.*group column"),
        ({"merged": {"ward": {"A": "B"}}}, "not an outcome"),
        ({"columns": {"glucos": {"role": "ignored"}}}, "Did you mean 'glucose'"),
        ({"filters": [{"column": "age", "action": "keep", "minimum": 200}]}, "exclude every patient"),
        ({"filters": [{"column": "ward", "action": "keep", "minimum": 1}]}, "Line 2, column 'ward'"),
    ],
)
def test_apply_import_plan_rejects_invalid_plans(plan, message):
    with pytest.raises(InputError, match=message):
        import_text(**plan)


def test_parse_plan_reports_unknown_field():
    with pytest.raises(InputError, match=r"'columns\.age\.rol'"):
        parse_plan('{"columns": {"age": {"rol": "number"}}}')


def test_preview_infers_roles_and_reports_column_errors():
    table, column_errors = read_table(COHORT_CSV.replace(",130,", ",high,").encode()), {}
    preview = build_preview(
        apply_import_plan(table, suggest_plan(table, ImportPlan()), column_errors=column_errors), column_errors
    )
    columns = {column.name: column for column in preview.columns}
    assert [column.role for column in preview.columns[:6]] == ["id", "group", "ignored", "number", "date", "category"]
    assert (preview.plan.outcomes, preview.people, preview.outcomes[0].levels["0"]) == (["grade"], 5, 2)
    assert (sum(columns["age"].histogram), columns["age"].span) == (5, ("17", "80"))
    assert columns["ward"].missing_share == pytest.approx(1 / 6)
    assert "Line 5, column 'glucose': 'high'" in columns["glucose"].problem


def test_screening_warns_of_sentinel_values_but_not_true_zeros():
    rng = np.random.default_rng(0)
    missing_mask = rng.random(300) < 0.1
    columns = {
        "glucose": np.where(missing_mask, 0, rng.normal(120, 25, 300).round()),
        "weight": np.where(missing_mask, 999, rng.normal(80, 12, 300).round()),
        "visits": rng.geometric(0.15, 300) - 1,
        "change": rng.normal(0, 9, 300).round(),
        "grade": rng.integers(0, 2, 300),
    }
    warnings = import_text(pl.DataFrame(columns).write_csv(), id_column=None).warnings
    assert [(warning.column, warning.value) for warning in warnings] == [("glucose", "0"), ("weight", "999")]


DECIMAL_COMMA_CSV = "stay;dose;share;seen;grade\nS1;1,5;10%;31.01.2024;a\nS2;2,25;20%;01.02.2024;b\nS3;1,125;5,5%;;a\n"


def test_read_external_samples_uses_format_of_input_file():
    schema = import_text(DECIMAL_COMMA_CSV).dataset.schema
    ids, values, _ = read_external_samples(schema, read_table(b"dose,share,seen\n1.250,7,01/02/2024\n2,8,01/30/2024\n"))
    assert (ids, values["dose"][0], values["seen"][0]) == (["1", "2"], 1.25, date(2024, 1, 2))
    with pytest.raises(InputError, match=r"Line 2, column 'dose': '1,250' could mean"):
        read_external_samples(schema, read_table(b"stay;dose;share;seen\nN1;1,250;7;\n"))


def test_reparse_rows_matches_full_import_after_updates():
    result = import_text(DECIMAL_COMMA_CSV)
    records = [{"stay": "S4", "dose": 1.375, "share": 12.5, "seen": "2024-03-02"}, {"stay": "S1", "dose": 1e-7}]
    table = replace(result.table, row_ids=result.table.get_column("stay"))
    schema = result.dataset.schema
    revision = apply_row_updates(table, result.plan, schema, RowUpdates.from_records(schema, records), 4, [0, 1, 2])
    incremental = reparse_rows(result.dataset, revision.table, result.plan, np.array([-1, 1, 2, -1]))
    reimported = apply_import_plan(revision.table, result.plan).dataset
    assert incremental.values["dose"].to_list() == [1e-7, 2.25, 1.125, 1.375]
    assert incremental.values.equals(reimported.values)
    assert incremental.schema == reimported.schema
    assert (revision.corrected_rows, revision.added_count) == ({0}, 1)
