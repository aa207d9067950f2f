"""Durability under SIGKILL, and graceful shutdown on SIGTERM."""

import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import httpx
import numpy as np
import pytest

from tests.compatibility.installation import create_admin_token
from tests.services.operations.crashes import CrashScenario
from tests.support import ApiClient, assert_success, generate_cohort_table, run_server_process, wait_until


def is_port_closed(root_url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", httpx.URL(root_url).port)) != 0


def test_answers_are_stored_exactly_once_across_kills(settings):
    assert CrashScenario(settings, patient_count=80).run_scenario(kill_count=4).answer_kill_count


@pytest.mark.parametrize("database_url", [None])
def test_serve_recovers_from_sigkill_and_drains_on_sigterm(settings):
    token = create_admin_token(settings)
    with (
        run_server_process(settings, "serve", "--workers", "2") as (process, root_url),
        ApiClient(root_url, token) as api,
    ):
        cohort = api.build_cohort()
        results = [
            (question, assert_success(api.submit_answer(question)))
            for question in (api.get_next_question(cohort) for _ in range(12))
        ]
        risks = api.get_risks(cohort)
        building_cohort = assert_success(api.upload_table(generate_cohort_table(3000, 300)))["id"]
        process.kill()
        wait_until(lambda: is_port_closed(root_url))  # no child is left holding the port

    with (
        run_server_process(settings, "serve", stderr=subprocess.PIPE) as (process, root_url),
        ApiClient(root_url, token) as api,
    ):
        np.testing.assert_allclose(api.get_risks(cohort).risk, risks.risk, atol=1e-9)
        for question, result in results:
            assert assert_success(api.submit_answer(question)) == result
        api.wait_for_build(building_cohort)

        body_started = Event()

        def iter_slow_body():
            yield b'{"name": '
            assert_success(api.get("/cohorts"))
            body_started.set()
            wait_until(lambda: is_port_closed(root_url))
            yield b'"Renamed"}'

        with ThreadPoolExecutor() as pool:
            headers = {"Content-Type": "application/json"}
            pending_request = pool.submit(api.patch, f"/cohorts/{cohort}", content=iter_slow_body(), headers=headers)
            assert body_started.wait(60)
            process.send_signal(signal.SIGTERM)
            assert assert_success(pending_request.result())["name"] == "Renamed"
        assert process.wait(60) == 0
        assert '"level": "error"' not in process.stderr.read()
