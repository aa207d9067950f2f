"""Synthetic cohorts, a REST client and test servers."""

import io
import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
import uvicorn

from nearkin.db.models.accounts import CredentialKind, Role
from nearkin.services.accounts import accounts, credentials
from nearkin.services.context import AppContext
from nearkin.web.application import create_app
from nearkin.worker import runner

PROJECT_ROOT = Path(__file__).parents[1]
REAL_DATA_DIRECTORY = PROJECT_ROOT.parent / "shared" / "data"  # public data sets; tests that need them skip without
NEARKIN_EXECUTABLE = Path(sys.executable).with_name("nearkin")


def skip_outside_ci(reason):
    """Skip the test, or fail it in CI, which installs every external dependency."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def generate_cohort_table(patient_count=60, known_count=20, seed=0):
    """Return a table with numbers, a category and missing values. The first `known_count` outcomes are known."""
    rng = np.random.default_rng(seed)
    is_ill = np.arange(patient_count) % 3 == 0
    table = pd.DataFrame(
        {
            "patient_id": [f"P{number:03}" for number in range(patient_count)],
            "age": rng.normal(58 + 6 * is_ill, 9).round(),
            "glucose (mg/dL)": rng.normal(105 + 30 * is_ill, 14).round(1),
            "bmi": np.where(rng.random(patient_count) < 0.1, np.nan, rng.normal(27 + 2 * is_ill, 3).round(1)),
            "smoking": rng.choice(["never", "former", "current"], patient_count),
            "outcome": np.where(is_ill, "ill", "well"),
        }
    )
    table.loc[known_count:, "outcome"] = None
    return table


def wait_until(condition, timeout_seconds=90):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)
    return result


def assert_success(response):
    assert response.is_success, f"{response.status_code} {response.text}"
    return response.json() if response.content else None


def assert_error_response(response, status, *substrings):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert all(substring in response.json()["detail"] for substring in substrings), response.json()["detail"]


def build_display_order_tiers(question):
    return [[neighbor["id"]] for neighbor in question["neighbors"]]


class ApiClient(httpx.Client):
    """A REST client authenticated as one account."""

    def __init__(self, root_url, token):
        headers = {"Authorization": f"Bearer {token}"}
        super().__init__(base_url=f"{root_url}/api/v1", headers=headers, timeout=90, verify=False, trust_env=False)

    def upload_table(self, table, outcome="outcome", form=None, **settings):
        fields = {"name": "Synthetic", "id_column": "patient_id", "outcome": outcome, "settings": json.dumps(settings)}
        content = table if isinstance(table, str | bytes) else table.to_csv(index=False)
        return self.post("/cohorts", data=fields | (form or {}), files={"file": ("cohort.csv", content)})

    def build_cohort(self, table=None, **options):
        """Upload a table, wait for its build, and return the cohort's id."""
        cohort = assert_success(self.upload_table(generate_cohort_table() if table is None else table, **options))["id"]
        self.wait_for_build(cohort)
        return cohort

    def wait_for_build(self, cohort):
        wait_until(lambda: assert_success(self.get(f"/cohorts/{cohort}"))["progress"] is None)
        assert (summary := assert_success(self.get(f"/cohorts/{cohort}")))["status"] == "ready", summary
        assert summary["error"] is None

    def get_next_question(self, cohort, **params):
        return assert_success(self.post(f"/cohorts/{cohort}/questions/next", params=params))

    def submit_answer(self, question, tiers=None):
        tiers = build_display_order_tiers(question) if tiers is None else tiers
        return self.post(f"/questions/{question['id']}/answer", json={"tiers": tiers})

    def get_neighbor_weights(self, cohort, patient):
        neighbors = assert_success(self.get(f"/cohorts/{cohort}/patients/{patient}/neighbors"))["neighbors"]
        return {neighbor["id"]: neighbor["weight"] for neighbor in neighbors}

    def get_risks(self, cohort):
        response = self.get(f"/cohorts/{cohort}/risks", params={"format": "csv"}).raise_for_status()
        return pd.read_csv(io.StringIO(response.text), dtype={"patient_id": str, "level": str})


@dataclass
class ServerHandle:
    context: AppContext
    root_url: str

    def ensure_account(self, name, role, cohort=None):
        account = accounts.find_account(self.context, name) or accounts.create_account(self.context, name, Role(role))
        if cohort:
            accounts.add_member(self.context, cohort, name, None)
        return account

    def create_client(self, name, role, cohort=None):
        return ApiClient(
            self.root_url,
            credentials.issue_credential(self.context, self.ensure_account(name, role, cohort), CredentialKind.token),
        )

    def create_sign_in_link(self, name, role, cohort=None, next_path="/"):
        secret = credentials.issue_credential(
            self.context, self.ensure_account(name, role, cohort), CredentialKind.sign_in_link
        )
        return f"{self.root_url}/enter/{secret}?next={next_path}"


@contextmanager
def run_test_server(settings, run_jobs=True):
    """Serve the application on a loopback port.

    The server and worker are threads, which start faster than processes.
    """
    context, stop_event = AppContext(settings), threading.Event()
    server = uvicorn.Server(uvicorn.Config(create_app(context), log_config=None, access_log=False))

    def run_worker():
        while run_jobs and not stop_event.is_set():
            runner.run_next_job(context) or stop_event.wait(0.01)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        root_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        threads = [threading.Thread(target=server.run, args=([listener],)), threading.Thread(target=run_worker)]
        for thread in threads:
            thread.start()
        try:
            yield ServerHandle(context, root_url)
        finally:
            stop_event.set()
            server.should_exit = True
            for thread in threads:
                thread.join()
            context.close_connections()


def run_queued_jobs(server):
    """Run every queued job of a server that was started with `run_jobs=False`."""
    while runner.run_next_job(server.context):
        pass


def build_environment(settings):
    overrides = {"NEARKIN_DATA_DIR": str(settings.data_dir), "NEARKIN_DATABASE_URL": settings.database_url or ""}
    return os.environ | overrides


@contextmanager
def run_server_process(settings, *arguments, command=NEARKIN_EXECUTABLE, **options):
    """Run a real command, such as `serve`, on a free port. Yield its process and root URL."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    root_url = f"http://127.0.0.1:{port}"

    def is_healthy():
        assert process.poll() is None, "the server stopped"
        try:
            return httpx.get(f"{root_url}/healthz", timeout=60, verify=False, trust_env=False).is_success
        except httpx.TransportError:
            return False

    command_line = [command, *arguments, "--port", str(port)]
    with subprocess.Popen(command_line, env=build_environment(settings), text=True, **options) as process:
        try:
            wait_until(is_healthy)
            yield process, root_url
        finally:
            process.terminate()
