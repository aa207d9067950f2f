"""A synthetic installation with every kind of log entry and result, and the responses that it must keep giving.

`python -m tests.compatibility.complete_installation` writes both to `stored/complete` under the current schema. It
needs Chromium, which writes the unsent outbox.
"""

import io
import json
import shutil
import tempfile
from pathlib import Path

import pandas as pd
from PIL import Image
from playwright.sync_api import sync_playwright

from nearkin.core.settings import Settings
from nearkin.db.transfer import get_schema_revision
from nearkin.services.operations import backup
from tests.browser.workspace import WorkspacePage
from tests.compatibility.installation import STORED_DIRECTORY
from tests.concepts.uploads import generate_nested_records, learn_concepts, to_upload_files
from tests.imaging.samples import build_hemisphere_atlas, generate_gray_matter_scan
from tests.support import assert_success, generate_cohort_table, run_test_server, wait_until

ROLES = {"admin": "admin", "doctor": "clinician", "ward": "client"}
ARCHIVES = sorted((STORED_DIRECTORY / "complete").glob("*.zip"))
NEW_PATIENT = {"age": 61, "glucose (mg/dL)": 140, "bmi": None, "smoking": "never"}
NEW_TIMELINE = {
    "index": "2021-06-01",
    "attributes": {"sex": "F"},
    "events": [
        {"date": "2021-03-01", "kind": "drug", "code": "Amiodarone"},
        {"date": "2021-03-02", "kind": "diagnosis", "code": "Ulcer"},
        {"date": "2021-04-01", "kind": "measurement", "code": "weight", "value": 58},
    ],
}


def wait_for_job(admin, path):
    wait_until(lambda: assert_success(admin.get(path))["progress"] is None)


def answer_questions(server, cohort, answer_count, name="doctor"):
    """Answer as a simulated clinician, who orders by glucose where the cards show it."""
    with server.create_client(name, "clinician", cohort) as doctor:
        for _ in range(answer_count):
            question = doctor.get_next_question(cohort)
            labels = [finding["label"] for finding in question["findings"]]
            cards = question["neighbors"]
            if columns := [index for index, label in enumerate(labels) if label.startswith("glucose")]:
                query_value = question["patient"]["values"][columns[0]]
                cards = sorted(cards, key=lambda card: abs(card["values"][columns[0]] - query_value))
            assert_success(doctor.submit_answer(question, [[card["id"]] for card in cards]))
    return question


def publish_version(server, admin, cohort):
    server.ensure_account("ward", "client", cohort)
    admin.wait_for_build(cohort)
    assert_success(admin.post(f"/cohorts/{cohort}/versions", json={"note": "Checked"}))


def create_table_cohort(server, admin):
    """Answers, a retraction, a skip, an erasure, edits, a factor ranking, a quality estimate and two publications."""
    cohort = admin.build_cohort(
        generate_cohort_table(90, 50), form={"name": "table"}, outcomes={"outcome": {"adverse": "ill"}}
    )
    path = f"/cohorts/{cohort}"
    question = answer_questions(server, cohort, 24)
    answer_questions(server, cohort, 3, "excluded doctor")
    doctor = server.create_client("doctor", "clinician")
    assert_success(doctor.delete(f"/questions/{question['id']}/answer"))
    assert_success(doctor.post(f"/questions/{question['id']}/skip", json={"reason": "Too little to go on"}))
    assert_success(admin.post(f"{path}/erasures", json={"patient_id": "P089"}))
    publish_version(server, admin, cohort)
    assert_success(admin.post(f"{path}/rows", json={"patients": [{"patient_id": "P060", "outcome": "ill"}]}))
    assert_success(
        admin.post(f"{path}/rows", json={"patients": [{"patient_id": f"P00{n}", "age": 70} for n in range(4)]})
    )
    assert_success(admin.patch(f"{path}/doctors/excluded doctor", json={"set_aside": True}))
    admin.wait_for_build(cohort)
    assert_success(admin.post(f"{path}/factors", json={"set_aside": True}))
    wait_for_job(admin, f"{path}/factors")
    assert_success(admin.put(f"{path}/factors/kept", json={"features": ["glucose (mg/dL)", "age", "smoking"]}))
    admin.wait_for_build(cohort)
    answer_questions(server, cohort, 4)
    publish_version(server, admin, cohort)
    answer_questions(server, cohort, 2)
    admin.get_risks(cohort)
    assert_success(admin.post(f"{path}/quality"))
    wait_for_job(admin, f"{path}/quality")
    return cohort


def create_events_cohort(server, admin):
    """Two uploads of events, and concepts with a named group and a rejected rule."""
    patients, events = generate_nested_records(1000)
    is_initial = events.patient_id.isin(patients.patient_id[:980])
    files = to_upload_files({"patients.csv": patients[:980], "events.csv": events[is_initial]})
    upload_id = assert_success(admin.post("/event-uploads", files=files))["id"]
    design = {"index_column": "index_date", "outcome_column": "outcome"}
    request = {"name": "events", "design": design, "settings": {"method": "paper"}}
    cohort = assert_success(admin.post(f"/event-uploads/{upload_id}/cohort", json=request))["id"]
    admin.wait_for_build(cohort)
    path = f"/cohorts/{cohort}"
    assert_success(
        admin.post(
            f"{path}/events", files=to_upload_files({"patients.csv": patients[980:], "events.csv": events[~is_initial]})
        )
    )
    admin.wait_for_build(cohort)
    concepts = learn_concepts(admin, cohort)
    assert len(concepts["rules"]) > 1
    assert_success(
        admin.patch(f"{path}/concepts/groups/{concepts['groups'][0]['id']}", json={"name": "Enzyme inhibitors"})
    )
    assert_success(admin.patch(f"{path}/concepts/rules/{concepts['rules'][-1]['id']}", json={"rejected": True}))
    admin.wait_for_build(cohort)
    answer_questions(server, cohort, 3)
    publish_version(server, admin, cohort)
    return cohort


def create_imaging_cohort(server, admin):
    """Region means in an uploaded atlas, with one scan left out."""
    cohort = admin.build_cohort(generate_cohort_table(12, 8), form={"name": "imaging"})
    path = f"/cohorts/{cohort}"
    files = [("file", (f"P{number:03}.nii", generate_gray_matter_scan(number))) for number in range(3)]
    assert_success(admin.post(f"{path}/scans/uploads", files=files, data={"modality": "grey"}))
    wait_for_job(admin, f"{path}/scans/progress")
    image, labels = build_hemisphere_atlas()
    atlas = assert_success(admin.put(f"{path}/scans/atlas", files={"file": ("atlas.nii", image), "labels": labels}))
    assert_success(admin.patch(f"{path}/settings", json={"scans": {"features": ["gm"], "atlas": atlas["id"]}}))
    wait_for_job(admin, f"{path}/scans/progress")
    scan = assert_success(admin.get(f"{path}/scans"))["scans"][-1]
    assert_success(admin.patch(f"{path}/scans/{scan['id']}", json={"decision": "leave_out"}))
    wait_for_job(admin, f"{path}/scans/progress")
    admin.wait_for_build(cohort)
    answer_questions(server, cohort, 2)
    publish_version(server, admin, cohort)
    return cohort


def capture_browser_storage(server, cohort):
    """Return the localStorage of a doctor who gave one answer and began another while offline."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(server.create_sign_in_link("offline doctor", "clinician", cohort, f"/cohorts/{cohort}/work"))
        workspace = WorkspacePage(page)
        page.wait_for_load_state("networkidle")
        page.context.set_offline(True)
        unsent_answers = workspace.answer_question()
        page.keyboard.type("1")
        return {"cohort": cohort, "unsent": unsent_answers, "storage": page.evaluate("({...localStorage})")}


def list_requests(admin, table_cohort, events_cohort, imaging_cohort):
    """Return (account, path, JSON body or None) for each read whose response is stored."""
    requests = []
    for cohort in (table_cohort, events_cohort, imaging_cohort):
        path = f"/cohorts/{cohort}"
        names = ["settings", "schema", "plan", "versions", "answers", "outdated-answers", "activity", "members"]
        requests += [("admin", f"{path}/{name}", None) for name in [*names, "risks?format=csv"]]
        requests += [("doctor", f"{path}/questions/history", None), ("ward", f"{path}/risks?format=csv", None)]
    path = f"/cohorts/{table_cohort}"
    names = ["quality", "factors", "row?patient_id=P001", "patients/P070/risk", "patients/P070/neighbors"]
    requests += [("admin", f"{path}/{name}", None) for name in names]
    for publication in assert_success(admin.get(f"{path}/versions"))["history"]:
        version = publication["version"]
        requests.append(("ward", f"{path}/risks?format=csv&version={version}", None))
        requests.append(("ward", f"{path}/score?version={version}", {"patients": [NEW_PATIENT]}))
    path = f"/cohorts/{events_cohort}"
    requests += [("admin", f"{path}/events", None), ("admin", f"{path}/concepts", None)]
    requests.append(("ward", f"{path}/score/events", {"patients": [NEW_TIMELINE]}))
    path = f"/cohorts/{imaging_cohort}"
    requests += [("admin", f"{path}/scans", None), ("admin", f"{path}/patients/P001/scans/GM/slice.png", None)]
    return requests


def fetch_response(server, account, path, body):
    """Return JSON as it is, a CSV as lists by column, and an image as the pixels of its thumbnail."""
    with server.create_client(account, ROLES[account]) as api:
        response = api.request("POST" if body else "GET", path, json=body)
    assert response.is_success, f"{path}: {response.status_code} {response.text}"
    match response.headers["content-type"].partition(";")[0]:
        case "text/csv":
            return pd.read_csv(io.StringIO(response.text)).astype(object).fillna("").to_dict("list")
        case "image/png":
            return {"pixels": list(Image.open(io.BytesIO(response.content)).reduce(8).tobytes())}
    return response.json()


def restore_installation(settings, archive):
    """Restore `archive`, and return the responses and browser storage that were recorded with it."""
    backup.restore_backup(settings, archive)
    return json.loads(archive.with_suffix(".json").read_text())


def main():
    with tempfile.TemporaryDirectory() as data_directory:
        settings = Settings(data_dir=Path(data_directory), database_url=None)
        with run_test_server(settings) as server, server.context.engine.connect() as connection:
            admin = server.create_client("admin", "admin")
            creators = (create_table_cohort, create_events_cohort, create_imaging_cohort)
            cohorts = [create_cohort(server, admin) for create_cohort in creators]
            browser = capture_browser_storage(server, cohorts[0])
            exchanges = [[*request, fetch_response(server, *request)] for request in list_requests(admin, *cohorts)]
            archive = STORED_DIRECTORY / "complete" / f"schema-{get_schema_revision(connection)}.zip"
        archive.parent.mkdir(exist_ok=True)
        archive.unlink(missing_ok=True)
        backup.create_backup(settings, archive)
    archive.chmod(0o644)
    archive.with_suffix(".json").write_text(json.dumps({"browser": browser, "exchanges": exchanges}) + "\n")
    print(f"Wrote {archive.name}: {archive.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
