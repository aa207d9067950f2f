"""Differential tests of two independent rule evaluators: `EventArrays` and the generated SQL."""

import os
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sqlalchemy import create_engine

from nearkin.concepts import sql
from nearkin.concepts.inputs import build_learner_records
from nearkin.concepts.rules import Condition, EventCode, Link, Rule
from nearkin.tables.io.reader import read_table
from nearkin.tables.parsing.dataset import prepare_dataset
from tests.events.samples import build_timelines
from tests.support import skip_outside_ci

PATIENT_COUNT, GAP_DAYS = 120, 7
DRUGS = [
    EventCode("drug", text) for text in sorted(["a", "St John's wort", "'); DROP TABLE history; --", "50% \\ ?", "é"])
]
# The same text under another kind is another code.
DIAGNOSES = [EventCode("doctor's note", text) for text in ("a", "b")]
POTASSIUM = EventCode("measurement", "k")


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            'the "id"': [f"P{number}" for number in range(PATIENT_COUNT)],
            'age "now"': np.where(rng.random(PATIENT_COUNT) < 0.2, np.nan, rng.integers(20, 30, PATIENT_COUNT)),
            "ward": rng.choice(["St Mary's", "east", ""], PATIENT_COUNT),
            "smoker": rng.integers(2, size=PATIENT_COUNT),
            "outcome": rng.choice(["yes", "no"], PATIENT_COUNT),
        }
    )
    dataset = prepare_dataset(read_table(table.to_csv(index=False).encode()), 'the "id"', ["outcome"])
    codes = [[*DRUGS, *DIAGNOSES, POTASSIUM][index] for index in rng.integers(8, size=1200)]
    events = pl.DataFrame(
        {
            "patient": rng.integers(PATIENT_COUNT, size=1200),
            "days_before": rng.choice([1, 6.9, 7, 7.1, 14, 30, 37, 37.1, 44, 90, 97, 400], 1200),
            "kind": [code.kind for code in codes],
            "code": [code.text for code in codes],
            "value": [rng.choice([3.0, 3.5, 4.1, None]) if code == POTASSIUM else None for code in codes],
        },
        schema_overrides={"value": pl.Float64},
    )
    return dataset, build_timelines(events, PATIENT_COUNT)


def generate_random_rules(rule_count=150):
    rng = np.random.default_rng(1)

    def choose_value(*choices):
        return choices[rng.integers(len(choices))]

    for _ in range(rule_count):
        group = tuple(DRUGS[index] for index in sorted(rng.choice(5, rng.integers(1, 4), replace=False)))
        event_conditions = [
            Condition(group, recent=choose_value(None, None, 30, 90)),
            Condition(tuple(DIAGNOSES[: rng.integers(1, 3)])),
            Condition((POTASSIUM,), choose_value(None, 3.5, 4.1), choose_value(True, False), choose_value(None, 90)),
        ]
        attribute = choose_value(
            Condition((EventCode('age "now"', "", True),), choose_value(None, 25.0), choose_value(True, False)),
            Condition((EventCode("ward", "St Mary's", True),)),
            Condition((EventCode("smoker", choose_value("0", "1"), True),)),
        )
        conditions = [event_conditions[index] for index in rng.permutation(3)[: rng.integers(1, 4)]]
        links = []
        if len(conditions) > 1 and rng.random() < 0.8:
            relation = choose_value((True, None), (True, 30), (False, 7), (False, 30))
            links.append(Link(*rng.permutation(len(conditions))[:2].tolist(), *relation))
        yield Rule((*conditions, *[attribute] * choose_value(0, 1)), tuple(links))


@pytest.fixture
def sqlite_connection(cohort):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.deserialize(sql.export_sqlite_database(*cohort, generate_random_rules()))
        yield connection


def assert_same_patients(cohort, execute):
    dataset, timelines = cohort
    records, nontrivial_count = build_learner_records(timelines, GAP_DAYS, dataset.schema.columns, dataset.values), 0
    for rule in generate_random_rules():
        expected = np.array(dataset.ids)[records.compute_coverage(rule)].tolist()
        actual = execute(sql.build_rule_query(rule, dataset.schema.id_column, GAP_DAYS)).fetchall()
        assert sorted(patient for (patient,) in actual) == sorted(expected), rule
        nontrivial_count += 0 < len(expected) < PATIENT_COUNT
    assert nontrivial_count > 130


def test_rule_query_matches_coverage_in_sqlite(cohort, sqlite_connection):
    assert_same_patients(cohort, sqlite_connection.execute)


def test_rule_query_matches_coverage_in_postgresql(cohort, sqlite_connection):
    if not (url := os.environ.get("NEARKIN_TEST_POSTGRES")):
        skip_outside_ci("PostgreSQL is absent: set NEARKIN_TEST_POSTGRES to the URL of a server that tests may use")
    engine = create_engine(url)
    with engine.connect() as connection:
        driver = connection.connection.driver_connection
        for name, statement in sqlite_connection.execute(
            "SELECT name, sql FROM sqlite_master WHERE type = 'table'"
        ).fetchall():
            driver.execute(statement.replace("CREATE", "CREATE TEMPORARY"))
            with driver.cursor().copy(f"COPY {name} FROM STDIN") as copy:
                for row in sqlite_connection.execute(f"SELECT * FROM {name}"):
                    copy.write_row(row)
        assert_same_patients(cohort, driver.execute)
    engine.dispose()
