"""Each kind of input contains a marker string, which no stored byte may contain after the erasure."""

import gzip
import io
import json
import re
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sqlalchemy import select

from nearkin.concepts.results import CodeLabel
from nearkin.concepts.rules import EventCode
from nearkin.db.models.base import Base
from nearkin.db.models.jobs import Job, JobState
from nearkin.db.snapshots import replace_snapshot
from nearkin.services.concepts import repository
from nearkin.services.factors import service
from nearkin.worker import runner
from tests.concepts.uploads import generate_nested_records, learn_concepts
from tests.events.samples import CODE_NAMES_CSV, generate_records
from tests.imaging.samples import generate_gray_matter_scan
from tests.services.events.test_events import build_event_cohort, to_upload_files
from tests.support import assert_success, generate_cohort_table, run_test_server, wait_until

PATIENT_ID = "zqxid"


def decode_bytes(data):
    """Return `data`, followed by its decompressed content if it is Parquet, gzip or a zip such as npz."""
    if data.startswith(b"PAR1"):
        return data + str(pl.read_parquet(io.BytesIO(data)).rows()).encode()
    if data.startswith(b"\x1f\x8b"):
        return data + decode_bytes(gzip.decompress(data))
    if data.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            # NumPy stores text as UTF-32.
            return data + b"".join(decode_bytes(archive.read(name)).replace(b"\0", b"") for name in archive.namelist())
    return data


def find_markers(context):
    """Return each (table or file name, marker) in the database's rows and the data directory's files."""
    contents = []
    with context.sessions() as session:
        for table in Base.metadata.sorted_tables:
            for row in session.execute(select(table)):
                cells = (decode_bytes(cell) if isinstance(cell, bytes) else str(cell).encode() for cell in row)
                contents.append((table.name, b" ".join(cells)))
    for path in context.settings.data_dir.rglob("*"):
        if path.is_file() and not path.name.endswith("-shm"):
            contents.append((path.name, path.name.encode() + b" " + decode_bytes(path.read_bytes())))
    pattern = re.compile(rb"zqx(?:id|category|text|group|filter|level|merged|missing|code|name|kind|unit|result)")
    return {(name, marker.decode()) for name, data in contents for marker in pattern.findall(data.lower())}


def run_jobs(server):
    while runner.run_next_job(server.context):
        pass


def erase_patient(admin, cohort):
    return assert_success(admin.post(f"/cohorts/{cohort}/erasures", json={"patient_id": PATIENT_ID}))


def test_erasure_removes_every_value_of_table_row(settings):
    table = generate_cohort_table(90, 90).assign(
        person_id=[f"G{index // 2}" for index in range(90)], note="none", ward="A"
    )
    table = table.assign(grade=np.where(np.arange(90) % 2, "high", "low"), diet=["plain", "soft", "fluid"] * 30)
    table.loc[:20, "ward"], table.loc[:20, "note"] = "B", "seen"
    markers = {"patient_id": PATIENT_ID, "smoking": "zqxcategory", "note": "zqxtext", "person_id": "zqxgroup"}
    markers |= {"ward": "zqxfilter", "outcome": "zqxlevel", "grade": "zqxmerged", "diet": "zqxmissing"}
    table.loc[5, list(markers)] = list(markers.values())
    plan = {
        "group_column": "person_id",
        "outcomes": ["outcome", "grade"],
        "merged": {"grade": {"zqxmerged": "high"}},
        "filters": [{"column": "ward", "action": "keep", "values": ["A", "B", "ZQXfilter"]}],
        "columns": {"note": {"role": "display"}, "diet": {"missing": ["zqxmissing"]}},
    }
    outcome_settings = {"adverse": "zqxlevel", "prevalence": {"zqxlevel": 0.2, "ill": 0.2}}
    with run_test_server(settings, run_jobs=False) as server, server.create_client("admin", "admin") as admin:
        form = {"plan": json.dumps(plan), "outcome": [], "name": f"All but {PATIENT_ID}"}
        options = {"outcomes": {"outcome": outcome_settings}, "concepts": {"level": "zqxlevel"}}
        cohort = assert_success(
            admin.upload_table(table, form=form, instructions=f"See {PATIENT_ID}, not P001.", **options)
        )["id"]
        path = f"/cohorts/{cohort}"
        run_jobs(server)
        assert_success(
            admin.post(
                f"/questions/{admin.get_next_question(cohort)['id']}/skip",
                json={"reason": f"Like {PATIENT_ID}: zqxtext"},
            )
        )
        assert_success(admin.post(f"{path}/versions", json={"note": f"Adds {PATIENT_ID} (zqxcategory)"}))
        assert_success(admin.post(f"{path}/quality"))
        assert_success(admin.post(f"{path}/factors", json={}))
        assert_success(admin.post(f"{path}/scans/uploads", files=[("file", (f"{PATIENT_ID}_T1.nii", b"unreadable"))]))
        assert_success(
            admin.put(
                f"{path}/patients/{PATIENT_ID}/scans/T1",
                files={"file": (f"{PATIENT_ID}.nii", generate_gray_matter_scan(0))},
            )
        )
        run_jobs(server)
        assert_success(
            admin.post(f"{path}/scans/uploads", files=[("file", (f"{PATIENT_ID}_T2.nii", PATIENT_ID.encode()))])
        )
        with server.context.sessions.begin() as session:
            session.add(Job(cohort_id=cohort, kind="factors", state=JobState.failed, error=f"Row {PATIENT_ID}"))
        stored_markers = find_markers(server.context)
        assert {marker for _, marker in stored_markers} == set(markers.values())
        assert ("results", "zqxlevel") in stored_markers

        erase_patient(admin, cohort)
        assert find_markers(server.context) == set()
        run_jobs(server)
        admin.wait_for_build(cohort)
        assert find_markers(server.context) == set()
        stored_settings = assert_success(admin.get(f"{path}/settings"))
        assert stored_settings["instructions"] == "See [erased], not P001."
        assert stored_settings["outcomes"]["outcome"]["prevalence"] == {"ill": pytest.approx(0.25)}
        risks = admin.get_risks(cohort).query("outcome == 'outcome' and level == 'ill'")
        assert risks.risk.tolist() == (table.drop(5).outcome == "ill").tolist()


def test_erasure_removes_codes_unique_to_patient(server, admin):
    patients, events = (frame.replace({"P005": PATIENT_ID}) for frame in generate_records())
    common_fields = {"patient_id": PATIENT_ID, "date": "2019-01-01"}
    rare_events = [
        common_fields | {"kind": "diagnosis", "code": "zqxcode"},
        common_fields | {"kind": "zqxkind", "code": "DX0"},
        common_fields | {"kind": "measurement", "code": "LAB0", "value": 1, "unit": "zqxunit"},
        common_fields | {"kind": "measurement", "code": "CULTURE", "value": "zqxresult"},
    ]
    files = {"patients.csv": patients, f"events_{PATIENT_ID}.csv": pd.concat([events, pd.DataFrame(rare_events)])}
    files["names.csv"] = CODE_NAMES_CSV + "zqxcode,zqxname\n"
    cohort = build_event_cohort(admin, files, method="paper", events={"fewest_patients": 1})
    factor_names = ["diagnosis: zqxname", "diagnosis: Peptic ulcer", "sex"]
    assert_success(
        admin.patch(
            f"/cohorts/{cohort}/settings", json={"factors": {"keep": factor_names}, "concepts": {"kinds": ["zqxkind"]}}
        )
    )
    admin.wait_for_build(cohort)
    assert_success(admin.post(f"/cohorts/{cohort}/factors", json={"top": 50}))
    wait_until(lambda: assert_success(admin.get(f"/cohorts/{cohort}/factors"))["findings"])
    assert_success(admin.post("/event-uploads", files=to_upload_files(files)))
    other_files = dict(zip(("patients.csv", "events.csv"), generate_records(first_number=100), strict=True))
    unrelated_upload = assert_success(admin.post("/event-uploads", files=to_upload_files(other_files)))
    expected = {PATIENT_ID, "zqxcode", "zqxname", "zqxkind", "zqxunit", "zqxresult"}
    assert {marker for _, marker in find_markers(server.context)} == expected

    erase_patient(admin, cohort)
    admin.wait_for_build(cohort)
    assert find_markers(server.context) == set()
    assert "Peptic ulcer" in {
        column["label"] for column in assert_success(admin.get(f"/cohorts/{cohort}/schema"))["columns"]
    }
    assert_success(admin.get(f"/event-uploads/{unrelated_upload['id']}/codes", params={"search": "RX"}))


def test_erasure_redacts_concept_codes_and_keeps_decisions(server, admin):
    patients, events = (frame.replace({"P0005": PATIENT_ID}) for frame in generate_nested_records(1000))
    rare_event = {"patient_id": PATIENT_ID, "date": "2019-01-01", "kind": "drug", "code": "zqxcode"}
    files = {"patients.csv": patients, "events.csv": pd.concat([events, pd.DataFrame([rare_event])])}
    cohort = build_event_cohort(admin, files, method="paper")
    learn_concepts(admin, cohort)
    # The learner needs several patients with a code. This is the state after all but one of them have been erased.
    with server.context.sessions.begin() as session:
        concepts = repository.load_current_concepts(session, cohort)
        concepts.result.names.append(CodeLabel(code=EventCode("drug", "zqxcode"), name=None, unit=None, patients=1))
        content = concepts.result.model_dump_json().replace("Rifampicin", "zqxcode")
        replace_snapshot(
            session, cohort, concepts.content.learning_sequence, repository.RESULT_SNAPSHOT, content.encode()
        )
    path = f"/cohorts/{cohort}/concepts"
    group = next(
        group for group in assert_success(admin.get(path))["findings"]["groups"] if "zqxcode" in group["codes"]
    )
    assert_success(admin.patch(f"{path}/groups/{group['id']}", json={"rejected": True, "name": f"As in {PATIENT_ID}"}))
    admin.wait_for_build(cohort)

    erase_patient(admin, cohort)
    admin.wait_for_build(cohort)
    assert find_markers(server.context) == set()
    groups = assert_success(admin.get(path))["findings"]["groups"]
    assert [group["name"] for group in groups if group["rejected"]] == ["As in [erased]"]


def test_erasure_discards_result_of_running_job(settings, monkeypatch):
    with run_test_server(settings, run_jobs=False) as server, server.create_client("admin", "admin") as admin:
        cohort = assert_success(
            admin.upload_table(generate_cohort_table(60, 60).replace({"P005": PATIENT_ID}), method="paper")
        )["id"]
        run_jobs(server)
        save_ranking = service.save_ranking
        monkeypatch.setattr(
            service, "save_ranking", lambda *arguments: (erase_patient(admin, cohort), save_ranking(*arguments))
        )
        assert_success(admin.post(f"/cohorts/{cohort}/factors", json={}))
        runner.run_next_job(server.context)
        assert assert_success(admin.get(f"/cohorts/{cohort}/factors"))["findings"] is None
        monkeypatch.undo()
        run_jobs(server)
        assert assert_success(admin.get(f"/cohorts/{cohort}/factors"))["findings"]["patients"] == 59
