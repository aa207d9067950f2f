import io
import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from benchmarks.concepts import BLEED_DESIGN, read_directory
from nearkin.cli import cli
from nearkin.concepts.discovery import discover_concepts
from nearkin.concepts.report import build_concept_report
from nearkin.concepts.settings import ConceptSettings
from nearkin.core.errors import InputError
from nearkin.core.types import ignore_progress
from nearkin.events.design.cohort_builder import read_study
from tests.concepts.uploads import INJECTION_CODE, INNER_GROUP, OUTER_GROUP, generate_nested_records
from tests.support import REAL_DATA_DIRECTORY

GIBLEED_DIRECTORY = REAL_DATA_DIRECTORY / "events" / "gibleed-omop"
COLUMN_OPTIONS = ["--id", "patient_id", "--outcome", "outcome", "--index-date", "index_date"]


@pytest.fixture
def write_tables(tmp_path):
    def write_tables(*tables):
        paths = tmp_path / "patients.csv", tmp_path / "events.csv"
        for path, table in zip(paths, tables, strict=True):
            table.to_csv(path, index=False)
        return paths

    return write_tables


@pytest.fixture
def run_concepts(write_tables):
    def run_concepts(tables, *options, output_format="json"):
        arguments = [
            "concepts",
            *map(str, write_tables(*tables)),
            *COLUMN_OPTIONS,
            "--format",
            output_format,
            *map(str, options),
        ]
        stdout = CliRunner().invoke(cli, arguments, catch_exceptions=False).stdout
        return json.loads(stdout) if output_format == "json" else stdout

    return run_concepts


def test_concepts_command_prints_nested_groups_executable_sql_and_risks(run_concepts, tmp_path):
    patients, events = tables = generate_nested_records()
    output = run_concepts(tables, "--database", tmp_path / "tables.sqlite")

    inner_group, outer_group = sorted(output["groups"], key=lambda group: len(group["codes"]))
    assert (inner_group["codes"], outer_group["codes"], outer_group["contains"]) == (
        sorted(INNER_GROUP),
        sorted(OUTER_GROUP),
        [inner_group["id"]],
    )
    assert [rule["supported"] for rule in output["rules"]] == [True, True]
    assert "association" in output["caution"]
    with_groups, without_groups = (curve["auc_pr"] for curve in output["curves"])
    assert with_groups >= without_groups > output["base_rate"]

    ulcer_rule = next(rule for rule in output["rules"] if "Ulcer" in rule["sentence"])
    expected = set(events.patient_id[events.code == "Ulcer"]) & set(events.patient_id[events.code.isin(OUTER_GROUP)])
    with closing(sqlite3.connect(tmp_path / "tables.sqlite")) as tables:
        assert {patient for (patient,) in tables.execute(ulcer_rule["sql"])} == expected
        assert all(len(tables.execute(rule["sql"]).fetchall()) == rule["support"] for rule in output["rules"])

    risks = pd.DataFrame(output["risks"]).pivot(index="patient_id", columns="level", values="risk")
    np.testing.assert_allclose(risks.loc[patients.patient_id].sum(axis=1), 1)
    known_outcomes = patients.dropna().set_index("patient_id").outcome
    assert (risks.yes[known_outcomes.index] == (known_outcomes == "yes")).all()
    assert risks.yes[sorted(expected - set(known_outcomes.index))].between(0.6, 0.99).all()


def test_concepts_command_excludes_gap_and_post_index_events(run_concepts):
    assert "Premonition" not in str(run_concepts(generate_nested_records(), "--no-groups")["rules"])
    output = run_concepts(generate_nested_records(), "--gap-days", 0, "--no-groups")
    assert [rule["label"] for rule in output["rules"]] == ["Diagnosis Premonition"]
    assert output["groups"] == []
    assert "leaves out 100% of the events" in run_concepts(generate_nested_records(50), "--gap-days", 400)["note"]


def test_concepts_command_is_invariant_to_row_order(run_concepts):
    tables = generate_nested_records(800)
    original, shuffled = run_concepts(tables), run_concepts([table.sample(frac=1, random_state=0) for table in tables])
    for output in (original, shuffled):
        output["risks"].sort(key=lambda risk: (risk["patient_id"], risk["level"]))
    assert original["rules"]
    assert original == shuffled


def test_concepts_command_uses_attributes_and_third_outcome_level(run_concepts):
    patients, events = generate_nested_records(1000)
    rng = np.random.default_rng(1)
    patients["albumin (g/L)"] = rng.normal(40, 5, 1000).round()
    is_severe = (patients["albumin (g/L)"] < 37) & (patients.sex == "F") & (rng.random(1000) < 0.9)
    patients["outcome"] = patients.outcome.mask(is_severe, "severe").mask(patients.outcome.isna())
    output = run_concepts((patients, events), "--level", "SEVERE")
    assert output["rules"][0]["label"].lower() in (
        "albumin below 37 g/l and sex = f",
        "sex = f and albumin below 37 g/l",
    )
    np.testing.assert_allclose(pd.DataFrame(output["risks"]).groupby("patient_id").risk.sum(), 1)
    assert "albumin" not in str(
        run_concepts((patients, events), "--level", "severe", "--ignore", "albumin (g/L)")["rules"]
    )


def test_concepts_command_returns_base_rates_with_too_few_cases(run_concepts):
    tables = generate_nested_records(12)
    tables[0]["outcome"] = ["yes"] + ["no"] * 8 + [None] * 3
    assert "number 1." in run_concepts(tables)["note"]
    risks = pd.read_csv(io.StringIO(run_concepts(tables, output_format="csv")))
    assert risks[risks.level == "yes"].tail(3)[["risk", "basis"]].values.tolist() == [[0.15, "base rate"]] * 3


def test_concepts_command_escapes_control_characters_in_codes(run_concepts):
    patients, events = generate_nested_records(800)
    stdout = run_concepts((patients, events.replace({INJECTION_CODE: "red\x1b[31m\u202e"})), output_format="text")
    assert "[31m\\u202e" in stdout
    assert all(arguments.isprintable() for arguments in stdout.split("\n"))
    assert all(part in stdout for part in ("Held-out risk ratio", "⇒ outcome(P", "SELECT", "associations"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--level", "maybe"], "'maybe' is not a level of 'outcome'. Choose from"),
        (["--group-kind", "drugs"], "'drugs' is not a kind of event"),
        (["--gap-days", "-1"], "gap_days"),
        (["--margin", "nan"], "margin"),
        (["--database", "."], "Cannot write"),
    ],
)
def test_concepts_command_rejects_invalid_options(run_concepts, options, message):
    with pytest.raises(InputError, match=message):
        run_concepts(generate_nested_records(50), *options)


def test_discover_concepts_keeps_rows_of_one_person_in_one_set(write_tables):
    patients, events = generate_nested_records(300)
    patients["person"] = [f"N{number // 3}" for number in range(300)]
    dataset, timelines = read_study(
        *write_tables(patients, events), "patient_id", "outcome", "index_date", [], "person"
    )
    output = discover_concepts(dataset, timelines, ConceptSettings(groups=False), 0, ignore_progress)
    selection_fractions = patients.assign(is_used=output.used_for_selection).dropna().groupby("person").is_used.mean()
    assert set(selection_fractions) == {0, 1}
    assert output.result.sizes.held_out == (selection_fractions == 0).sum()


@pytest.mark.skipif(not GIBLEED_DIRECTORY.exists(), reason="the GiBleed tables are absent")
def test_discover_concepts_finds_peptic_ulcer_in_gibleed_without_leakage():
    dataset, timelines = read_directory(GIBLEED_DIRECTORY, BLEED_DESIGN)

    def learn_rule_views(labels):
        output = discover_concepts(
            replace(dataset, labels=labels), timelines, ConceptSettings(), 0, ignore_progress
        ).result
        assert "diverticular" not in str(output.names).lower()
        return build_concept_report(output, {}).rules

    ulcer_rule = learn_rule_views(dataset.labels)[0]
    assert (ulcer_rule.label, ulcer_rule.supported) == ("Peptic ulcer", True)
    assert ulcer_rule.risk_ratio >= 2
    assert not any(rule.supported for rule in learn_rule_views(np.random.default_rng(0).permutation(dataset.labels)))
