"""A reader of the SQLite file delays the overwriting of deleted data, but blocks no request."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nearkin.services.cohorts import deletions
from tests.support import assert_success, generate_cohort_table, run_server_process, run_test_server, wait_until

MARKER = "zqxcategory"
# In its own process: closing any descriptor of the file would release this process's locks on it.
READER_SCRIPT = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], isolation_level=None)
connection.execute("BEGIN")
connection.execute("SELECT COUNT(*) FROM entries").fetchall()
print("reading", flush=True)
input()
connection.execute("COMMIT")
input()
"""


@pytest.fixture
def database_url():
    return None


def has_marker(settings):
    return any(MARKER.encode() in path.read_bytes() for path in settings.data_dir.glob("nearkin.db*"))


@pytest.mark.parametrize("is_cohort_deleted", [False, True])
def test_deleted_data_is_overwritten_after_reader_ends_across_restart(settings, monkeypatch, is_cohort_deleted):
    monkeypatch.setattr(deletions, "FLUSH_TIMEOUT_SECONDS", 3)
    table = generate_cohort_table()
    table.loc[5, "smoking"] = MARKER
    command = [sys.executable, "-c", READER_SCRIPT, settings.data_dir / "nearkin.db"]
    with (
        run_test_server(settings) as server,
        server.create_client("admin", "admin") as admin,
        ThreadPoolExecutor() as pool,
    ):
        cohort, other_cohort = admin.build_cohort(table, method="paper"), admin.build_cohort(method="paper")
        reader = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert reader.stdout.readline() == "reading\n"
        if is_cohort_deleted:
            deletion = pool.submit(admin.delete, f"/cohorts/{cohort}")
        else:
            deletion = pool.submit(admin.post, f"/cohorts/{cohort}/erasures", json={"patient_id": "P005"})
        while not deletion.done():
            started_at = time.monotonic()
            assert_success(admin.submit_answer(admin.get_next_question(other_cohort)))
            assert time.monotonic() - started_at < deletions.FLUSH_TIMEOUT_SECONDS
            time.sleep(0.2)
        result = assert_success(deletion.result())
        assert is_cohort_deleted or result["overwrite_pending"]

    with reader, run_server_process(settings, "serve"):
        assert has_marker(settings)
        print(file=reader.stdin, flush=True)  # ends the transaction; the connection stays open
        wait_until(lambda: not has_marker(settings), timeout_seconds=45)
        print(file=reader.stdin, flush=True)
