"""Snapshots that are larger than one database value."""

import pytest
from sqlalchemy import func, select

from nearkin.core.settings import Settings
from nearkin.db import snapshots
from nearkin.db.models.cohorts import Snapshot
from nearkin.services.cohorts import refitting
from nearkin.services.operations import backup
from tests.support import assert_success, run_test_server

CHUNK_BYTES = 300


def get_max_row_bytes(server):
    with server.context.sessions() as session:
        return session.scalar(select(func.max(func.length(Snapshot.data))))


def list_row_names(session, cohort, sequence):
    return sorted(session.scalars(select(Snapshot.name).filter_by(cohort_id=cohort, sequence=sequence)))


def test_replace_snapshot_deletes_old_chunks(server, cohort, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_CHUNK_BYTES", 4)
    with server.context.sessions.begin() as session:
        snapshots.add_snapshot(session, cohort, 99, "data 2", b"other")
    for byte_count, row_count in [(45, 12), (8, 2), (5, 2), (4, 1), (0, 1)]:
        expected = bytes(range(byte_count))
        with server.context.sessions.begin() as session:
            snapshots.replace_snapshot(session, cohort, 99, "data", expected)
        with server.context.sessions() as session:
            assert snapshots.read_snapshot(session, cohort, 99, "data") == expected
            assert snapshots.read_snapshot(session, cohort, 99, "data 2") == b"other"
            assert len(list_row_names(session, cohort, 99)) == row_count + 2


def test_chunked_cohort_is_fitted_published_and_erased(server, admin, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_CHUNK_BYTES", CHUNK_BYTES)
    cohort = admin.build_cohort()
    client = server.create_client("ward", "client", cohort)
    assert_success(admin.submit_answer(admin.get_next_question(cohort)))
    assert_success(admin.post(f"/cohorts/{cohort}/versions"))
    expected = admin.get_risks(cohort).risk.tolist()
    for _ in range(refitting.MAX_STORED_FITS + 1):
        assert_success(admin.submit_answer(admin.get_next_question(cohort)))
        admin.get_risks(cohort)
    server.context.get_version_cache.cache_clear()
    assert client.get_risks(cohort).risk.tolist() == pytest.approx(expected)
    assert get_max_row_bytes(server) == CHUNK_BYTES
    with server.context.sessions() as session:
        fit_sequences = session.scalars(select(Snapshot.sequence).where(Snapshot.name.like("fit%")).distinct()).all()
        assert len(fit_sequences) == refitting.MAX_STORED_FITS

    assert_success(admin.post(f"/cohorts/{cohort}/erasures", json={"patient_id": "P040"}))
    admin.wait_for_build(cohort)
    assert admin.get_risks(cohort).patient_id.nunique() == 59
    with server.context.sessions() as session:
        keys = {tuple(row) for row in session.execute(select(Snapshot.sequence, Snapshot.name))}
    assert all((sequence, name.partition("#")[0]) in keys for sequence, name in keys)


@pytest.mark.parametrize("is_source_chunked", [False, True])
def test_backup_and_restore_split_oversized_rows(settings, tmp_path, monkeypatch, is_source_chunked):
    """From SQLite into the database under test, and back."""
    source = Settings(data_dir=tmp_path / "source", database_url=None)
    if is_source_chunked:
        monkeypatch.setattr(snapshots, "MAX_CHUNK_BYTES", 2 * CHUNK_BYTES + 1)
    with run_test_server(source) as server:
        admin = server.create_client("admin", "admin")
        cohort = admin.build_cohort()
        expected = admin.get_risks(cohort).risk.tolist()
    monkeypatch.setattr(snapshots, "MAX_CHUNK_BYTES", CHUNK_BYTES)
    for index, target in enumerate([settings, Settings(data_dir=tmp_path / "target", database_url=None)]):
        backup.create_backup(source, tmp_path / f"{index}.zip")
        backup.restore_backup(target, tmp_path / f"{index}.zip")
        with run_test_server(target) as server:
            assert server.create_client("admin", "admin").get_risks(cohort).risk.tolist() == pytest.approx(expected)
            assert get_max_row_bytes(server) == CHUNK_BYTES
        source = target


def test_read_snapshot_slices_oversized_legacy_row(server, cohort, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_CHUNK_BYTES", 7)
    expected = bytes(range(256))
    with server.context.sessions.begin() as session:
        session.add(Snapshot(cohort_id=cohort, sequence=99, name="data", data=expected))
    with server.context.sessions() as session:
        assert snapshots.read_snapshot(session, cohort, 99, "data") == expected
