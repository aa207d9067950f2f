"""Backup, restore, and migration of the archives of earlier releases."""

import json
import subprocess
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DatabaseError

from nearkin.core.errors import ConflictError, InputError
from nearkin.core.settings import Settings
from nearkin.db.transfer import get_schema_revision
from nearkin.services.context import AppContext
from nearkin.services.operations import backup
from tests.compatibility.installation import (
    STORED_DIRECTORY,
    assert_snapshots_equal,
    build_scan_upload,
    capture_snapshot,
    populate_installation,
)
from tests.support import NEARKIN_EXECUTABLE, ApiClient, assert_success, build_environment, run_test_server


@pytest.fixture
def target_settings(tmp_path):
    return Settings(data_dir=tmp_path / "target", database_url=None)


def run_command(settings, *arguments):
    return subprocess.run(
        [NEARKIN_EXECUTABLE, *arguments], env=build_environment(settings), capture_output=True, text=True
    )


@pytest.mark.parametrize("archive", sorted(STORED_DIRECTORY.glob("*.zip")), ids=lambda path: path.stem)
def test_restore_migrates_archives_of_every_schema(settings, archive):
    """The archives are from SQLite, so on PostgreSQL this also tests moving between databases."""
    AppContext(settings).close_connections()  # the target has been started once, so it has a schema but no data
    backup.restore_backup(settings, archive)
    with run_test_server(settings) as server:
        assert_snapshots_equal(capture_snapshot(server), json.loads(archive.with_suffix(".json").read_text()))
        admin = server.create_client("admin", "admin")
        assert_success(admin.post("/accounts", json={"name": "Newcomer", "role": "client"}))
        assert assert_success(admin.get("/audit", params={"kind": "answer"}))["events"]
        with pytest.raises(DatabaseError, match="append-only"), server.context.engine.begin() as connection:
            connection.execute(text("DELETE FROM audit_events"))


def test_current_schema_has_stored_archive(target_settings):
    with AppContext(target_settings).engine.connect() as connection:
        assert (STORED_DIRECTORY / f"schema-{get_schema_revision(connection)}.zip").exists(), (
            "run python -m tests.compatibility.installation"
        )


def test_restore_reproduces_risks_answers_slices_and_accounts(server, settings, target_settings, tmp_path):
    populate_installation(server)
    expected, archive = capture_snapshot(server), tmp_path / "backup.zip"
    token = assert_success(server.create_client("ward", "client").post("/tokens"))["token"]
    assert run_command(settings, "backup", archive).stderr.endswith("accounts 4, cohorts 2, files 6\n")
    assert archive.stat().st_mode & 0o077 == 0
    assert run_command(target_settings, "restore", archive).returncode == 0
    with run_test_server(target_settings) as restored:
        assert_snapshots_equal(capture_snapshot(restored), expected)
        assert len(assert_success(ApiClient(restored.root_url, token).get("/cohorts"))) == 2
    with pytest.raises(ConflictError, match="already has data"):
        backup.restore_backup(settings, archive)
    with pytest.raises(ConflictError, match="already exists"):
        backup.create_backup(settings, archive)
    assert_snapshots_equal(capture_snapshot(server), expected)


def test_backup_is_consistent_during_concurrent_writes(settings, admin, cohort, tmp_path):
    stop_event, versions, scan_path = threading.Event(), [], f"/cohorts/{cohort}/patients/P001/scans/T1"
    assert_success(admin.put(scan_path, files=build_scan_upload(100)))

    def write_until_stopped():
        while not stop_event.is_set():
            versions.append(assert_success(admin.submit_answer(admin.get_next_question(cohort)))["model_version"])
            assert_success(admin.put(scan_path, files=build_scan_upload(100 + len(versions))))

    with ThreadPoolExecutor() as pool:
        writer_future, versions_by_backup = pool.submit(write_until_stopped), []
        for number in range(2):
            versions_by_backup.append(list(versions))
            backup.create_backup(settings, tmp_path / f"{number}.zip")
        stop_event.set()
        writer_future.result()
    for number, acknowledged_versions in enumerate(versions_by_backup):
        restored_settings = Settings(data_dir=tmp_path / f"restored {number}", database_url=None)
        backup.restore_backup(restored_settings, tmp_path / f"{number}.zip")
        with (
            run_test_server(restored_settings, run_jobs=False) as restored,
            restored.context.get_cohort_cache(cohort).read_state() as state,
        ):
            assert set(acknowledged_versions) <= set(state.model.orderings)
        with run_test_server(restored_settings, run_jobs=False) as restored:
            assert restored.create_client("admin", "admin").get(f"{scan_path}/slice.png").status_code == 200


def test_restore_rejects_corrupt_or_unrelated_archives(target_settings, tmp_path):
    valid_content = next(STORED_DIRECTORY.glob("*.zip")).read_bytes()
    corrupt_content = bytearray(valid_content)
    corrupt_content[len(valid_content) // 2] ^= 0xFF
    with zipfile.ZipFile(tmp_path / "foreign.zip", "w") as unrelated_zip:
        unrelated_zip.writestr("notes.txt", "")
    for content in (valid_content[:-100], corrupt_content, (tmp_path / "foreign.zip").read_bytes()):
        (tmp_path / "bad.zip").write_bytes(content)
        with pytest.raises(InputError, match="not a backup"):
            backup.restore_backup(target_settings, tmp_path / "bad.zip")
        assert not [path for path in target_settings.data_dir.iterdir() if path.is_dir()]
    with pytest.raises(InputError, match="no installation"):
        backup.create_backup(target_settings, tmp_path / "empty.zip")
