"""A small synthetic installation, and a snapshot of what it must return after a restore or a migration.

`python -m tests.compatibility.installation` writes both to `stored` under the current schema. Run it for each release
that changes what is stored, and keep the earlier files.
"""

import hashlib
import io
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from nearkin.core.settings import Settings
from nearkin.db.models.accounts import CredentialKind
from nearkin.db.transfer import get_schema_revision
from nearkin.services.accounts import credentials, passwords
from nearkin.services.context import AppContext
from nearkin.services.operations import backup
from tests.imaging.samples import encode_nifti
from tests.support import ServerHandle, assert_success, generate_cohort_table, run_test_server

STORED_DIRECTORY = Path(__file__).with_name("stored")
PASSWORD = "a synthetic doctor's password"


def create_admin_token(settings):
    context = AppContext(settings)
    token = credentials.issue_credential(
        context, ServerHandle(context, "").ensure_account("admin", "admin"), CredentialKind.token
    )
    context.close_connections()
    return token


def build_scan_upload(brightness):
    voxels = np.full((20, 20, 20), 10, np.int16)
    voxels[0, 0, 0], voxels[2:5, 8:12, 8:12] = 0, brightness
    voxels[10, 4 : 5 + brightness % 12, :] = 60
    return {"file": ("scan.nii", encode_nifti(voxels, np.eye(4)))}


def populate_installation(server):
    """Create a cohort for each method, with answers, a retraction, a published version and a scan."""
    admin = server.create_client("admin", "admin")
    for method in ("full", "paper"):
        cohort = admin.build_cohort(generate_cohort_table(40, 16), form={"name": method}, method=method)
        server.ensure_account("ward", "client", cohort)
        doctor = server.create_client("Doctor Ü", "clinician", cohort)
        for answer_index in range(6):
            assert_success(doctor.submit_answer(question := doctor.get_next_question(cohort)))
            if answer_index == 2:
                assert_success(admin.post(f"/cohorts/{cohort}/versions", json={"note": "Checked"}))
        assert_success(doctor.delete(f"/questions/{question['id']}/answer"))
        assert_success(admin.put(f"/cohorts/{cohort}/patients/P001/scans/T1", files=build_scan_upload(100)))
        admin.wait_for_build(cohort)
    link = credentials.issue_credential(
        server.context, server.ensure_account("Doctor Ü", "clinician"), CredentialKind.password_link
    )
    passwords.set_password_by_link(server.context, link, PASSWORD)
    server.ensure_account("Gone", "clinician")
    assert_success(admin.patch("/accounts/Gone", json={"disabled": True}))


def capture_snapshot(server):
    """Return selected public values by name, so that a later release can add fields."""
    admin, ward = server.create_client("admin", "admin"), server.create_client("ward", "client")
    passwords.verify_password(server.context, "Doctor Ü", PASSWORD)
    external_sample = {"age": 61, "glucose (mg/dL)": 140, "bmi": None, "smoking": "never"}
    snapshot = {
        "accounts": [
            [account["name"], account["role"], account["disabled"]]
            for account in assert_success(admin.get("/accounts"))
        ]
    }
    for cohort in assert_success(admin.get("/cohorts")):
        cohort_path, name = f"/cohorts/{cohort['id']}", cohort["name"]
        image = Image.open(io.BytesIO(admin.get(f"{cohort_path}/patients/P001/scans/T1/slice.png").content))
        scored_risks = assert_success(admin.post(f"{cohort_path}/score", json={"patients": [external_sample]}))[
            "results"
        ][0]["risks"]
        with server.context.get_cohort_cache(cohort["id"]).read_state() as state:
            ids, orderings = state.patients.dataset.ids, state.model.orderings.values()
            answers = [
                [ids[ordering.patient], [[ids[index] for index in tier] for tier in ordering.tiers]]
                for ordering in orderings
            ]
        snapshot |= {
            f"{name}: members": [member["name"] for member in assert_success(admin.get(f"{cohort_path}/members"))],
            f"{name}: answers": answers,
            f"{name}: slice": hashlib.sha256(image.tobytes()).hexdigest(),
            f"{name}: latest risks": admin.get_risks(cohort["id"]).risk.tolist(),
            f"{name}: published risks": ward.get_risks(cohort["id"]).risk.tolist(),
            f"{name}: a newcomer's risks": [risk["risk"] for risk in scored_risks],
        }
    return snapshot


def assert_snapshots_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert actual[name] == (pytest.approx(value, abs=1e-6) if name.endswith("risks") else value), name


def main():
    with tempfile.TemporaryDirectory() as directory:
        settings = Settings(data_dir=Path(directory), database_url=None)
        with run_test_server(settings) as server, server.context.engine.connect() as connection:
            populate_installation(server)
            expected, archive = (
                capture_snapshot(server),
                STORED_DIRECTORY / f"schema-{get_schema_revision(connection)}.zip",
            )
        archive.unlink(missing_ok=True)
        backup.create_backup(settings, archive)
    archive.chmod(0o644)
    archive.with_suffix(".json").write_text(json.dumps(expected, ensure_ascii=False) + "\n")
    print(f"Wrote {archive.name}: {archive.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
