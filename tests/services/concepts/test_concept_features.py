"""Which rules and groups are columns of the model."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sqlalchemy import event

from nearkin.events.timelines import to_spellings
from nearkin.services.concepts import repository
from nearkin.services.concepts.columns import resolve_concept_columns
from nearkin.services.events.erasure import map_renamed_codes
from tests.concepts.uploads import generate_nested_records, learn_concepts, upload_records
from tests.services.factors.test_factors import rank_factors
from tests.support import assert_error_response, assert_success, wait_until


def get_column_labels(server, cohort_id):
    with server.context.get_cohort_cache(cohort_id).read_state() as state:
        return [column.label for column in state.patients.dataset.schema.columns]


def create_one_code_records(recent_fraction):
    """Ulcer alone predicts the outcome. `recent_fraction` of the patients have it only inside the 7-day gap."""
    rng = np.random.default_rng(0)
    ids = np.array([f"P{index:03}" for index in range(500)])
    has_ulcer, has_asthma = rng.random((2, len(ids))) < 0.3
    is_recent = ~has_ulcer & (rng.random(len(ids)) < recent_fraction)
    outcomes = np.where(rng.random(len(ids)) < np.where(has_ulcer, 0.9, 0.02), "yes", "no")
    events = [
        pd.DataFrame({"patient_id": ids[mask], "date": date, "kind": "diagnosis", "code": code})
        for mask, date, code in (
            (has_ulcer, "2020-01-01", "Ulcer"),
            (is_recent, "2020-05-30", "Ulcer"),
            (has_asthma, "2020-01-01", "Asthma"),
        )
    ]
    patients = {"patient_id": ids, "index_date": "2020-06-01", "sex": rng.choice(["F", "M"], len(ids))}
    return pd.DataFrame(patients | {"outcome": outcomes}), pd.concat(events)


def test_selected_rule_stays_in_model_after_relearning(server, admin):
    cohort_id = upload_records(admin, *generate_nested_records(1000))
    path = f"/cohorts/{cohort_id}"
    rule = learn_concepts(admin, cohort_id)["rules"][0]
    [factor] = (factor for factor in rank_factors(admin, cohort_id)["factors"] if factor["label"] == rule["label"])
    assert_success(admin.put(f"{path}/factors/kept", json={"features": [factor["feature"]]}))
    admin.wait_for_build(cohort_id)

    assert learn_concepts(admin, cohort_id)["rules"][0]["id"] == rule["id"]
    assert get_column_labels(server, cohort_id) == [rule["label"]]
    assert assert_success(admin.get(f"{path}/factors"))["lost"] == []


@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize(
    ("recent_fraction", "expected"),
    [(0, ["Ulcer"]), (0.01, ["Ulcer"]), (0.3, ["Ulcer", "Ulcer (at least 7 days earlier)"])],
)
def test_one_code_rule_does_not_duplicate_code_column(server, admin, recent_fraction, expected):
    cohort_id = upload_records(admin, *create_one_code_records(recent_fraction))
    [rule] = learn_concepts(admin, cohort_id)["rules"]
    assert rule["label"] == "Diagnosis Ulcer"
    labels = [label.removeprefix("Diagnosis ") for label in get_column_labels(server, cohort_id) if "Ulcer" in label]
    assert labels == expected


def test_one_code_rule_is_kept_if_selected_without_its_code(server, admin):
    cohort_id = upload_records(admin, *create_one_code_records(0))
    learn_concepts(admin, cohort_id)
    with server.context.sessions() as session:
        column_name = (
            f"concepts {repository.load_current_concepts(session, cohort_id).content.learning_sequence}: rule 1"
        )
    assert_success(admin.patch(f"/cohorts/{cohort_id}/settings", json={"factors": {"keep": [column_name]}}))
    learn_concepts(admin, cohort_id)
    assert get_column_labels(server, cohort_id) == ["Diagnosis Ulcer"]


@pytest.mark.parametrize("database_url", [None])
def test_curves_are_omitted_when_every_rule_is_rejected(admin):
    cohort_id = upload_records(admin, *generate_nested_records(1000))
    report = learn_concepts(admin, cohort_id)
    assert [curve["name"] for curve in report["curves"]] == ["With groups", "Without groups"]
    for rule in report["rules"]:
        response = admin.patch(f"/cohorts/{cohort_id}/concepts/rules/{rule['id']}", json={"rejected": True})
    assert assert_success(response)["findings"]["curves"] == []


def select_first_rule(admin, cohort_id):
    rule = learn_concepts(admin, cohort_id)["rules"][0]
    [factor] = (factor for factor in rank_factors(admin, cohort_id)["factors"] if factor["label"] == rule["label"])
    assert_success(admin.put(f"/cohorts/{cohort_id}/factors/kept", json={"features": [factor["feature"]]}))
    admin.wait_for_build(cohort_id)
    return rule


@pytest.mark.parametrize("database_url", [None])
def test_rejection_is_refused_if_it_removes_every_selected_factor(server, admin):
    cohort_id = upload_records(admin, *generate_nested_records(1000))
    path = f"/cohorts/{cohort_id}/concepts"
    rule = select_first_rule(admin, cohort_id)
    for concept_path in (f"rules/{rule['id']}", f"groups/{rule['groups'][0]}"):
        response = admin.patch(f"{path}/{concept_path}", json={"rejected": True})
        assert_error_response(response, 409, "Factors tab")
    rules = assert_success(admin.get(path))["findings"]["rules"]
    assert not any(rule["rejected"] for rule in rules)

    assert_success(admin.patch(f"{path}/rules/{rules[1]['id']}", json={"rejected": True}))
    admin.wait_for_build(cohort_id)
    assert get_column_labels(server, cohort_id) == [rule["label"]]


@pytest.mark.parametrize("database_url", [None])
def test_build_error_names_missing_rule_by_label(admin):
    cohort_id = upload_records(admin, *generate_nested_records(1000))
    rule = select_first_rule(admin, cohort_id)
    assert_success(admin.patch(f"/cohorts/{cohort_id}/settings", json={"concepts": {"in_model": False}}))
    error = wait_until(lambda: assert_success(admin.get(f"/cohorts/{cohort_id}"))["error"])
    assert rule["label"][:20] in error
    assert "rule 1" not in error


def get_rule_values(server, cohort_id):
    with server.context.get_cohort_cache(cohort_id).read_state() as state:
        dataset = state.patients.dataset
        [name] = (column.name for column in dataset.schema.columns if column.code_kind == "rule")
        return dict(zip(dataset.ids, dataset.values[name], strict=True))


@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize(("first_spelling", "other_spelling"), [("ULCER", "Ulcer"), ("Ulcer.", "ulcer")])
def test_rule_matches_code_after_erasure_of_its_first_spelling(server, admin, first_spelling, other_spelling):
    patients, events = create_one_code_records(0.3)
    events["code"] = events["code"].replace("Ulcer", other_spelling)
    dates = pd.date_range("2019-01-01", periods=400).astype(str)  # the most frequent spelling comes first
    extra_events = pd.DataFrame({"patient_id": "P000", "date": dates, "kind": "diagnosis", "code": first_spelling})
    cohort_id = upload_records(admin, patients, pd.concat([events, extra_events]))
    [rule] = learn_concepts(admin, cohort_id)["rules"]
    assert rule["label"] == f"Diagnosis {first_spelling}"
    expected = get_rule_values(server, cohort_id)
    del expected["P000"]

    assert_success(admin.post(f"/cohorts/{cohort_id}/erasures", json={"patient_id": "P000"}))
    admin.wait_for_build(cohort_id)
    [rule] = assert_success(admin.get(f"/cohorts/{cohort_id}/concepts"))["findings"]["rules"]
    assert get_rule_values(server, cohort_id) == expected
    assert rule["label"] == f"Diagnosis {other_spelling}"


@pytest.mark.parametrize(
    ("remaining_units", "expected"),
    [
        (["mg/dL", "mmol/L"], {}),
        (["mmol/L", "mg/dL"], {"glucose": "glucose [mg/dL]", "glucose [mmol/L]": "glucose"}),
        (["mmol/L"], {"glucose": None, "glucose [mmol/L]": "glucose"}),
    ],
)
def test_map_renamed_codes_follows_units(remaining_units, expected):
    old_spellings, new_spellings = (
        to_spellings(pl.DataFrame({"kind": "lab", "code": "glucose", "unit": units}))
        for units in (["mg/dL", "mmol/L"], remaining_units)
    )
    assert map_renamed_codes(old_spellings, new_spellings) == {("lab", code): text for code, text in expected.items()}


@pytest.mark.parametrize("database_url", [None])
def test_resolve_concept_columns_checks_existence_without_loading_snapshots(server, admin):
    cohort_id = upload_records(admin, *create_one_code_records(0))
    learn_concepts(admin, cohort_id)
    with server.context.sessions() as session:
        name = f"concepts {repository.load_current_concepts(session, cohort_id).content.learning_sequence}: rule 1"
        loaded_types = set()
        event.listen(session, "loaded_as_persistent", lambda _, instance: loaded_types.add(type(instance).__name__))
        assert list(resolve_concept_columns(session, cohort_id, [name, "concepts 1: rule 1"])) == [name]
    assert "Snapshot" not in loaded_types
