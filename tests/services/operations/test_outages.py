"""Recovery from a full disk and a database crash, using a real tmpfs and a real PostgreSQL server."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

from nearkin.core.settings import Settings
from tests.compatibility.installation import build_scan_upload, create_admin_token
from tests.support import (
    ApiClient,
    assert_error_response,
    assert_success,
    build_display_order_tiers,
    generate_cohort_table,
    run_server_process,
    skip_outside_ci,
    wait_until,
)


class PostgresCluster:
    """A private PostgreSQL server. PostgreSQL does not run as root, so root runs it as the user `postgres`."""

    def __init__(self, directory):
        initdb_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
        if initdb_paths[-1] is None:
            skip_outside_ci("PostgreSQL's initdb is absent")
        self.bin_directory, self.directory = Path(initdb_paths[-1]).parent, directory
        self.user = "postgres" if os.geteuid() == 0 else None
        directory.mkdir()
        if self.user:
            shutil.chown(directory, self.user)
        self._run_program(
            "initdb", "-U", "nearkin", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync", "--wal-segsize=1"
        )
        self.url = f"postgresql://nearkin@/postgres?host={directory}"

    def start_server(self):
        self._run_program(
            "pg_ctl", "-w", "-l", os.devnull, "-o", f"-c listen_addresses='' -k {self.directory}", "start"
        )

    def crash_server(self):
        with suppress(subprocess.CalledProcessError):  # a full disk may have stopped it already
            self._run_program("pg_ctl", "-w", "-m", "immediate", "stop")

    def _run_program(self, program, *arguments):
        command_line = [self.bin_directory / program, "-D", self.directory, *arguments]
        subprocess.run(command_line, user=self.user, cwd="/", check=True, stdout=subprocess.DEVNULL)


@contextmanager
def create_disk_directory(is_size_limited):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        mount = ["mount", "-t", "tmpfs", "-o", "size=128m,mode=755", "tmpfs", directory]
        if is_size_limited and subprocess.run(mount, capture_output=True).returncode:
            pytest.skip("A small disk cannot be mounted without root")
        try:
            yield Path(directory)
        finally:
            if is_size_limited:
                subprocess.run(["umount", "--lazy", directory], check=True)


def fill_disk(file):
    with pytest.raises(OSError, match="No space"), file.open("ab", buffering=0) as filler_file:  # noqa: PT012
        while True:
            filler_file.write(bytes(2**20))


@pytest.mark.parametrize(
    ("database", "failure"), [("sqlite", "full disk"), ("postgresql", "full disk"), ("postgresql", "crash")]
)
def test_outage_returns_clear_errors_and_loses_no_data(database, failure):
    with ExitStack() as stack:
        disk = stack.enter_context(create_disk_directory(is_size_limited=failure == "full disk"))
        cluster = PostgresCluster(disk / "postgresql") if database == "postgresql" else None
        if cluster:
            cluster.start_server()
            stack.callback(cluster.crash_server)
        settings = Settings(data_dir=disk / "data", database_url=cluster and cluster.url)
        token = create_admin_token(settings)
        _, root_url = stack.enter_context(run_server_process(settings, "serve", "--workers", "2"))
        api = ApiClient(root_url, token)
        api.headers["Connection"] = "close"  # spreads requests over both processes
        cohort = api.build_cohort()
        questions = [api.get_next_question(cohort)]
        while len(questions) < 16:
            questions.append(api.get_next_question(cohort, holding=[question["id"] for question in questions]))
        results = {question["id"]: assert_success(api.submit_answer(question)) for question in questions[:4]}
        building_cohort = assert_success(api.upload_table(generate_cohort_table(2000, 200)))["id"]

        fill_disk(disk / "filler") if failure == "full disk" else cluster.crash_server()
        # The database may still have preallocated space, so some answers can succeed.
        responses = [api.submit_answer(question) for question in questions[4:]]
        results |= {
            question["id"]: response.json()
            for question, response in zip(questions[4:], responses, strict=True)
            if response.is_success
        }
        responses.append(api.put(f"/cohorts/{cohort}/patients/P001/scans/T1", files=build_scan_upload(100)))
        assert not responses[-1].is_success
        for response in responses:
            if not response.is_success:
                assert response.status_code in ((503, 507) if cluster else (507,)), response.text
                assert_error_response(
                    response, response.status_code, "disk is full" if response.status_code == 507 else "is unavailable"
                )
        assert_error_response(api.get(f"{root_url}/readyz"), 503)
        assert_success(api.get(f"{root_url}/healthz"))

        (disk / "filler").unlink(missing_ok=True)
        if cluster:
            cluster.crash_server()
            cluster.start_server()
        wait_until(lambda: api.get(f"{root_url}/readyz").is_success)
        for question in questions:
            result = assert_success(api.submit_answer(question, build_display_order_tiers(question)))
            assert results.get(question["id"], result) == result
        assert len({row.split(",")[0] for row in api.get(f"/cohorts/{cohort}/answers").text.splitlines()[1:]}) == 16
        assert_success(api.put(f"/cohorts/{cohort}/patients/P001/scans/T1", files=build_scan_upload(100)))
        api.wait_for_build(building_cohort)
        served_risks = api.get_risks(cohort).risk
        assert_success(api.post(f"/cohorts/{cohort}/rebuild"))
        api.wait_for_build(cohort)
        np.testing.assert_allclose(api.get_risks(cohort).risk, served_risks, atol=1e-4)
