"""Tests of feature encoding and of parsing external samples. All but the last use synthetic cohorts."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from nearkin.core.errors import InputError
from nearkin.tables.io.reader import read_table
from nearkin.tables.parsing.dataset import prepare_dataset
from nearkin.tables.parsing.feature_encoding import encode_features, get_feature_column_indices
from nearkin.tables.parsing.scoring_input import read_patients
from tests.support import REAL_DATA_DIRECTORY

REAL_COHORTS = sorted((REAL_DATA_DIRECTORY / "cohorts").glob("*.csv"))
PATIENT = {"glucose": 120, "smoker": 1, "sex": "male", "visit": "2023-05-06", "albumin": 4.0, "fasting": True}


def generate_cohort_frame(row_count=400):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "patient_id": [f"P{number}" for number in range(row_count)],
            "glucose": np.where(rng.random(row_count) < 0.03, 0, rng.lognormal(4.75, 0.3, row_count).round()),
            "smoker": rng.integers(0, 2, row_count),
            "sex": rng.choice(["female", "male", None], row_count),
            "visit": np.datetime64("2022-01-01") + rng.integers(0, 700, row_count).astype("timedelta64[D]"),
            "albumin": np.where(rng.random(row_count) < 0.2, np.nan, rng.normal(4, 0.5, row_count).round(2)),
            "fasting": rng.choice(["yes", "no"], row_count),
            "name": [f"Person {number}" for number in range(row_count)],
            "outcome": rng.choice(["a", "b"], row_count),
        }
    )


def parse_frame(frame):
    return prepare_dataset(read_table(frame.to_csv(index=False).encode()), "patient_id", ["outcome"])


def encode_frame(frame):
    dataset = parse_frame(frame)
    return encode_features(dataset.schema, dataset.values)


@pytest.fixture(scope="module")
def schema():
    return parse_frame(generate_cohort_frame()).schema


def test_encode_features_matches_scikit_learn(schema):
    frame = generate_cohort_frame(9000)

    def standardize_values(values):
        return np.nan_to_num(StandardScaler().fit_transform(values.to_frame()))

    def encode_one_hot(values):
        return OneHotEncoder(sparse_output=False).fit_transform(values.to_frame())

    expected = [
        standardize_values(frame.glucose),
        frame.smoker,
        encode_one_hot(frame.sex),
        standardize_values(frame.visit.astype("int64")),
        standardize_values(frame.albumin),
        frame.albumin.isna(),
        encode_one_hot(frame.fasting),
    ]
    features = encode_frame(frame)
    np.testing.assert_allclose(features, np.column_stack(expected), atol=1e-10)
    assert features.flags.c_contiguous
    assert get_feature_column_indices(schema).tolist() == [0, 1, 2, 2, 2, 3, 4, 4, 5, 5]


def test_encode_features_is_invariant_to_row_order():
    frame = generate_cohort_frame().assign(code=[f"level {number % 80}" for number in range(400)])
    shuffled = frame.sample(frac=1, random_state=0)
    np.testing.assert_array_equal(encode_frame(shuffled), encode_frame(frame)[shuffled.index])


def test_encode_features_pools_rare_levels():
    frame = generate_cohort_frame()[["patient_id", "outcome"]].assign(
        code=[f"level {number % 70}" for number in range(400)]
    )
    features = encode_frame(frame)
    assert features.sum(axis=0).tolist() == [6] * 50 + [100]
    assert (features.sum(axis=1) == 1).all()


def test_encode_features_accepts_schema_without_columns():
    dataset = parse_frame(generate_cohort_frame()[["patient_id", "outcome"]])
    assert encode_features(dataset.schema, dataset.values).shape == (400, 0)
    values, flags = read_patients(dataset.schema, [{}])
    assert (values.height, flags) == (1, [[]])


@pytest.mark.parametrize("as_text", [False, True])
def test_read_patients_reproduces_features_of_cohort_members(as_text):
    frame = generate_cohort_frame().rename(columns={"sex": "^s.*$", "smoker": "*"}).astype({"visit": str})
    dataset = parse_frame(frame)
    text_records = read_table(frame.to_csv(index=False).encode()).cells.to_dicts()
    values, flags = read_patients(
        dataset.schema, text_records if as_text else json.loads(frame.to_json(orient="records"))
    )
    np.testing.assert_array_equal(
        encode_features(dataset.schema, values), encode_features(dataset.schema, dataset.values)
    )
    assert not any(flags)


@pytest.mark.parametrize(
    "change",
    [
        {"glucose": "120,0"},
        {"glucose": "> 119"},
        {"smoker": True},
        {"smoker": "1.0"},
        {"sex": " MALE "},
        {"fasting": "Yes"},
        {"visit": "6 May 2023"},
        {"patient_id": "new", "outcome": None, "name": ["ignored"]},
    ],
)
def test_read_patients_normalizes_equivalent_values(schema, change):
    values, flags = read_patients(schema, [PATIENT, PATIENT | change])
    assert values.row(0) == values.row(1)
    assert flags == [[], []]


def test_read_patients_matches_json_numbers_to_numeric_levels():
    schema = parse_frame(generate_cohort_frame()[["patient_id", "outcome"]].assign(ward_id=[1, 2] * 200)).schema
    values, flags = read_patients(schema, [{"Ward ID": 1.0}, {"ward_id": 2}])
    assert (values["ward_id"].to_list(), flags) == (["1", "2"], [[], []])


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (PATIENT | {"glucos": 1}, "Patient 2: There is no column 'glucos'. Did you mean 'glucose'"),
        (PATIENT | {"Glucose": 1}, "name the same column"),
        ({key: PATIENT[key] for key in list(PATIENT)[1:]}, "Patient 2: Absent columns: 'glucose'"),
        *(
            (PATIENT | {"glucose": value}, "Patient 2, column 'glucose': .* is not a finite number")
            for value in ["high", "inf", "6.7 mmol/L", float("inf"), float("nan"), 1e308, 10**400, True]
        ),
        (PATIENT | {"sex": ["male"]}, "not a single value"),
        (PATIENT | {"visit": "01/02/2023"}, "day first or month first"),
        (PATIENT | {"visit": 7}, "is not a date"),
    ],
)
def test_read_patients_rejects_invalid_records(schema, record, message):
    with pytest.raises(InputError, match=message):
        read_patients(schema, [PATIENT, record])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"glucose": 5.5}, [("glucose", "out of range")]),
        ({"glucose": 22}, [("glucose", "out of range")]),
        ({"glucose": -1}, [("glucose", "out of range")]),
        ({"glucose": 0}, []),
        ({"glucose": 300, "albumin": None}, []),
        ({"albumin": 40, "sex": "other"}, [("sex", "unseen level"), ("albumin", "out of range")]),
        ({"albumin": 0}, [("albumin", "out of range")]),
        ({"smoker": 2}, [("smoker", "out of range")]),
        ({"visit": "1923-05-06"}, [("visit", "out of range")]),
        (dict.fromkeys(["glucose", "smoker", "sex", "visit"]), [(None, "mostly missing")]),
    ],
)
def test_read_patients_flags_implausible_values_by_column(schema, change, expected):
    values, flags = read_patients(schema, [PATIENT, PATIENT | change])
    assert [[(flag.column, flag.problem) for flag in patient] for patient in flags] == [[], expected]
    assert np.isfinite(encode_features(schema, values)).all()


def test_read_patients_flags_wrong_unit_despite_cohort_outlier():
    frame = generate_cohort_frame()
    frame["glucose"] /= 18
    frame.loc[0, "glucose"] = 110
    _, flags = read_patients(parse_frame(frame).schema, [PATIENT | {"glucose": value} for value in (5.5, 60, 100)])
    assert list(map(len, flags)) == [0, 1, 1]


@pytest.mark.skipif(not REAL_COHORTS, reason="the real cohorts are absent")
def test_read_patients_rarely_flags_real_held_out_patients():
    for path in REAL_COHORTS:
        frame = pd.read_csv(path)
        held_out = frame.sample(frac=0.25, random_state=0)
        schema = parse_frame(frame.drop(held_out.index)).schema
        _, flags = read_patients(schema, json.loads(held_out.to_json(orient="records")))
        assert np.mean([bool(patient) for patient in flags]) < 0.03, path.name
