"""Cohorts from health records: design, storage, scoring, later uploads and erasure."""

import io
import os

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sqlalchemy import select

from nearkin.db.models.cohorts import Snapshot
from nearkin.services.events import uploads
from tests.events.samples import CODE_NAMES_CSV, COLUMN_DESIGN, generate_records, to_bytes
from tests.support import REAL_DATA_DIRECTORY, assert_error_response, assert_success

PUBLIC_DATA_DIRECTORY = REAL_DATA_DIRECTORY / "events"
DESIGN = COLUMN_DESIGN.model_dump()


def to_upload_files(files):
    return [("file", (name, to_bytes(content))) for name, content in files.items()]


def build_event_cohort(admin, files, design=DESIGN, **settings):
    upload = assert_success(admin.post("/event-uploads", files=to_upload_files(files)))
    request = {"name": "Synthetic", "design": design, "settings": settings}
    cohort = assert_success(admin.post(f"/event-uploads/{upload['id']}/cohort", json=request))["id"]
    admin.wait_for_build(cohort)
    return cohort


def get_card_contents(question):
    """Return the values and code labels of each card, by patient id."""
    labels = [field["label"] for field in question["findings"]]
    return {
        card["id"]: (
            dict(zip(labels, card["values"], strict=True)),
            sorted(question["codes"][code]["label"] for code in card["codes"]["present"]),
        )
        for card in [question["patient"], *question["neighbors"]]
    }


def read_event_snapshots(server, cohort):
    with server.context.sessions() as session:
        rows = session.execute(select(Snapshot.name, Snapshot.data).filter_by(cohort_id=cohort)).all()
    return [pl.read_parquet(io.BytesIO(data)) for name, data in rows if name in ("events", "spellings")]


def build_scoring_patients(patients, events):
    return [
        {
            "index": patient.index_date,
            "birth": patient.birth_date,
            "attributes": {"sex": patient.sex},
            "events": events[events.patient_id == patient.patient_id]
            .drop(columns="patient_id")
            .replace({np.nan: None})
            .to_dict("records"),
        }
        for patient in patients.itertuples()
    ]


def test_post_index_events_change_no_feature_card_or_snapshot(server, admin):
    patients, events = generate_records()
    cases = patients[patients.outcome == "yes"]
    post_index_events = [
        cases[["patient_id"]].assign(date=date, kind=kind, code=code, value=value)
        for date in (cases.index_date, "2030-01-01")
        for kind, code, value in [("drug", "ANTIDOTE", None), ("diagnosis", "DX1", None), ("measurement", "LAB0", 999)]
    ]
    baseline_cohort, extended_cohort = (
        build_event_cohort(admin, {"patients.csv": patients, "events.csv": input_events, "names.csv": CODE_NAMES_CSV})
        for input_events in (events, pd.concat([events, *post_index_events]))
    )
    schema = assert_success(admin.get(f"/cohorts/{baseline_cohort}/schema"))
    assert assert_success(admin.get(f"/cohorts/{extended_cohort}/schema")) == schema
    assert {"Warfarin", "Peptic ulcer", "LAB0", "age"} < {column["label"] for column in schema["columns"]}
    assert {"index_date", "discharged_to"} < {column["name"] for column in schema["excluded"]}
    pd.testing.assert_frame_equal(admin.get_risks(baseline_cohort), admin.get_risks(extended_cohort))
    for baseline_frame, extended_frame in zip(
        read_event_snapshots(server, baseline_cohort), read_event_snapshots(server, extended_cohort), strict=True
    ):
        assert sorted(map(str, baseline_frame.rows())) == sorted(map(str, extended_frame.rows()))
    card_contents = [
        get_card_contents(admin.get_next_question(cohort, everything=True))
        for cohort in (baseline_cohort, extended_cohort)
    ]
    assert card_contents[0] == card_contents[1]
    assert any("Peptic ulcer" in codes for _, codes in card_contents[0].values())
    assert not list((server.context.settings.data_dir / "event-uploads").iterdir())


def test_built_cohort_matches_preview_and_questions_skip_empty_windows(server, admin):
    patients, events = generate_records(120)
    files = {"patients.csv": patients.drop(columns="outcome"), "events.csv": events, "names.csv": CODE_NAMES_CSV}
    upload = assert_success(admin.post("/event-uploads", files=to_upload_files(files)))
    path = f"/event-uploads/{upload['id']}"
    [drug] = assert_success(admin.get(f"{path}/codes", params={"search": "warf"}))
    assert (drug["code"], drug["patients"]) == ("RX0", events.patient_id[events.code == "RX0"].nunique())
    design = {"kind": "exposure", "exposure": ["RX*"], "outcome": ["DX0", "DX1"], "matching": {"age_years": None}}
    design |= {"horizon_days": 200, "outcome_name": "bleed"}
    design["matching"]["controls"] = 1
    assert_error_response(admin.post(f"{path}/preview", json={"design": design | {"outcome": ["DX9"]}}), 422, "DX9")
    preview = assert_success(admin.post(f"{path}/preview", json={"design": design}))
    assert preview["levels"]["yes"] == preview["levels"]["no"] > 10
    assert preview["steps"][-1]["left"] == 2 * preview["levels"]["yes"] + preview["unknown"]

    cohort = assert_success(admin.post(f"{path}/cohort", json={"name": "Synthetic", "design": design}))["id"]
    assert_error_response(admin.post(f"{path}/preview", json={}), 404, "no such upload")
    admin.wait_for_build(cohort)
    summary = assert_success(admin.get(f"/cohorts/{cohort}/events"))
    assert (summary["window"], summary["origin"]["steps"]) == (preview["window"], preview["steps"])
    [outcome] = assert_success(admin.get(f"/cohorts/{cohort}/schema"))["outcomes"]
    assert (outcome["adverse"], outcome["horizon"], outcome["prevalence"]) == ("yes", "200 days", preview["prevalence"])

    first_drug = events[events.kind == "drug"].groupby("patient_id").date.min()
    ids_with_events = set(events.patient_id[events.date < events.patient_id.map(first_drug)])
    assert preview["window"]["empty_windows"] == len(set(admin.get_risks(cohort).patient_id) - ids_with_events) > 5
    for _ in range(8):
        question = admin.get_next_question(cohort)
        assert set(get_card_contents(question)) <= ids_with_events
        assert_success(admin.submit_answer(question))


def test_event_scoring_matches_column_scoring_and_flags_unknown_codes(server, admin):
    patients, events = generate_records()
    window = {"from_days": 540, "until_days": 30, "most_codes": 6}
    cohort = build_event_cohort(
        admin, {"patients.csv": patients, "events.csv": events, "names.csv": CODE_NAMES_CSV}, events=window
    )
    with server.context.get_cohort_cache(cohort).read_state() as state:
        columns = state.patients.dataset.values.head(12).to_dicts()
    assert any("other" in name for name in columns[0])
    expected = assert_success(admin.post(f"/cohorts/{cohort}/score", json={"patients": columns}))["results"]
    request_patients = build_scoring_patients(patients.head(12), events)
    request_patients[0]["events"] += [{"date": "2019-12-01", "code": "NEW"}, {"date": "2031-01-01", "code": "LATER"}]
    request_patients[0]["index"], request_patients[1]["events"] = (
        patients.index_date[0],
        [event | {"kind": None, "unit": "mg"} for event in request_patients[1]["events"]],
    )
    request_patients[0]["events"][-2]["date"] = str(
        np.datetime64(request_patients[0]["index"]) - np.timedelta64(100, "D")
    )

    with server.create_client("portal", "client", cohort) as client:
        path = f"/cohorts/{cohort}/score/events"
        results = assert_success(client.post(path, json={"patients": request_patients}))["results"]
        assert [result["risks"] for result in results] == [result["risks"] for result in expected]
        assert [result["unknown_codes"] for result in results] == [["NEW"]] + [[]] * 11
        assert "'NEW'" in results[0]["flags"][-1]["message"]
        [single_result] = assert_success(client.post(path, json={"patients": request_patients[3:4]}))["results"]
        assert single_result["risks"][0]["risk"] == pytest.approx(results[3]["risks"][0]["risk"])
        [empty_result] = assert_success(client.post(path, json={"patients": [request_patients[0] | {"events": []}]}))[
            "results"
        ]
        assert (empty_result["events_used"], empty_result["flags"][-1]["problem"]) == (0, "mostly missing")
        invalid_patient = request_patients[1] | {"events": [{"date": "soon", "code": "RX0"}]}
        assert_error_response(
            client.post(path, json={"patients": [request_patients[0], invalid_patient]}),
            422,
            "Patient 2, event 1",
            "soon",
        )
        assert_error_response(
            client.post(path, json={"patients": [request_patients[0] | {"index": None}]}), 422, "Patient 1", "index"
        )


def test_added_records_match_single_upload_and_are_erasable(server, admin):
    (old, old_events), (new, new_events) = generate_records(50), generate_records(10, seed=1, first_number=50)
    new = new.assign(outcome=None)
    rare_event = pd.DataFrame(
        [{"patient_id": "P055", "date": "2019-01-01", "kind": "diagnosis", "code": "ONLY THEIRS"}]
    )
    events = pd.concat([old_events, new_events, rare_event])
    reference_cohort = build_event_cohort(
        admin,
        {"patients.csv": pd.concat([old, new]), "events.csv": events, "names.csv": CODE_NAMES_CSV},
        method="paper",
    )
    incomplete_events = old_events[old_events.patient_id != "P000"]
    cohort = build_event_cohort(
        admin, {"patients.csv": old, "events.csv": incomplete_events, "names.csv": CODE_NAMES_CSV}, method="paper"
    )

    added_patients = pd.concat([old.head(2), new]).drop(columns="outcome")
    files = {
        "march/patients.csv": added_patients,
        "march/events.csv": events[events.patient_id.isin(added_patients.patient_id)],
    }
    result = assert_success(admin.post(f"/cohorts/{cohort}/events", files=to_upload_files(files)))
    assert (result["added"], result["replaced"], result["corrected"]) == (10, 2, 1)
    admin.wait_for_build(cohort)
    np.testing.assert_allclose(admin.get_risks(cohort).risk, admin.get_risks(reference_cohort).risk, atol=1e-6)

    row = {"patient_id": "by row", "sex": "F", "age at index": 50}
    assert_success(admin.post(f"/cohorts/{cohort}/rows", json={"patients": [row]}))
    old_event_count = sum(len(frame) for frame in read_event_snapshots(server, cohort) if "key" in frame)
    assert_success(admin.post(f"/cohorts/{cohort}/erasures", json={"patient_id": "P055"}))
    admin.wait_for_build(cohort)
    frames = read_event_snapshots(server, cohort)
    erased_events = events[(events.patient_id == "P055") & (events.date < new.index_date[5])]
    assert sum(len(frame) for frame in frames if "key" in frame) == old_event_count - len(erased_events)
    assert "ONLY THEIRS" not in str([frame.rows() for frame in frames])
    assert assert_success(admin.get(f"/cohorts/{cohort}/events"))["window"]["without_events"] == 1


@pytest.mark.parametrize("database_url", [None])
def test_upload_accepts_corrected_layout_and_expires(server, admin):
    patients, events = generate_records()
    files = {"patients.csv": patients, "log.csv": events.rename(columns={"date": "at"}), "labs.csv": '"a,b\n1,2\n'}
    upload = assert_success(
        admin.post("/event-uploads", files=to_upload_files(files | {"a_table_with_no_rows.csv": "id,date\n"}))
    )
    path = f"/event-uploads/{upload['id']}"
    assert upload["problem"].startswith("labs.csv")
    assert_error_response(admin.post(f"{path}/cohort", json={"name": "Synthetic"}), 409, "labs.csv")
    layout = upload["layout"]
    layout["files"][2] |= {"role": "events", "time": "at", "code": "code", "kind_column": "kind"}
    contents = assert_success(admin.put(f"{path}/layout", json=layout))["contents"]
    assert (contents["events"], contents["design"]["index_column"]) == (len(events), "index_date")

    os.utime(server.context.settings.data_dir / "event-uploads" / upload["id"], (0, 0))
    uploads.delete_expired_uploads(server.context)
    assert not list((server.context.settings.data_dir / "event-uploads").iterdir())
    assert_error_response(admin.delete(path), 404, "no such upload")


@pytest.mark.skipif(not PUBLIC_DATA_DIRECTORY.exists(), reason="the public data sets are absent")
@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize(
    ("name", "design", "label"),
    [
        (
            "gibleed-omop",
            {"kind": "exposure", "exposure": ["1118084", "1124300"], "outcome": ["192671"]},
            "Peptic ulcer",
        ),
        ("eicu", None, "acute respiratory failure"),
        ("mimic-meds", None, "Creatinine"),
    ],
)
def test_public_records_build_cohorts_with_labeled_features(admin, name, design, label):
    files = {
        str(path.relative_to(PUBLIC_DATA_DIRECTORY)): path.read_bytes()
        for path in (PUBLIC_DATA_DIRECTORY / name).rglob("*")
        if path.is_file()
    }
    cohort = build_event_cohort(admin, files, design, method="paper")
    labels = [column["label"] for column in assert_success(admin.get(f"/cohorts/{cohort}/schema"))["columns"]]
    assert label in labels
    assert not [label for label in labels if label.isdigit() or "//" in label or "|" in label]
    assert not [label for label in labels if label.startswith(("Diverticular", "hospitaldischarge", "unitdischarge"))]
    assert any(codes for _, codes in get_card_contents(admin.get_next_question(cohort)).values())
