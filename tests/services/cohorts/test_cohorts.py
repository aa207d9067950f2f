"""Rejected uploads, failed builds, deletion and the database schema."""

import logging

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select, update

from nearkin.core.logging_config import JsonLinesFormatter
from nearkin.db.models.base import Base
from nearkin.db.models.jobs import Job
from nearkin.services.lifecycle import build
from nearkin.worker import runner
from tests.support import assert_error_response, assert_success, generate_cohort_table, run_test_server


def count_cohort_rows(server):
    tables = [table for table in Base.metadata.sorted_tables if table.name == "cohorts" or "cohort_id" in table.c]
    with server.context.sessions() as session:
        return sum(session.scalar(select(func.count()).select_from(t)) for t in tables if t.name != "audit_events")


def test_migrations_match_models(server):
    with server.context.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_invalid_upload_reports_cause_and_stores_nothing(server, admin):
    table = generate_cohort_table()
    assert_error_response(admin.upload_table(b""), 422, "empty")
    assert_error_response(admin.upload_table(bytes(range(256)) * 8), 422)
    assert_error_response(admin.upload_table(table.replace("P007", "P003")), 422, "P003", "duplicate")
    assert_error_response(admin.upload_table(table, outcome="outcom"), 422, "outcom")
    assert_error_response(admin.upload_table(table, form={"id_column": "mrn"}), 422, "mrn")
    assert_error_response(admin.upload_table(table.assign(outcome=None)), 422, "outcome")
    assert_error_response(admin.upload_table(table, form={"name": " "}), 422, "name")
    assert_error_response(admin.upload_table(table, form={"settings": "{"}), 422, "JSON")
    assert_error_response(admin.upload_table(table, neighbours=5), 422, "neighbours")
    assert_error_response(admin.upload_table(table, spread=1), 422, "spread")
    assert_error_response(admin.upload_table(table, method="best"), 422, "paper")
    assert_error_response(
        admin.upload_table(table, outcomes={"outcome": {"adverse": "dead"}}), 422, "dead", "'ill', 'well'"
    )
    assert count_cohort_rows(server) == 0


def test_delete_cohort_removes_all_rows(server, admin, cohort):
    assert_success(
        server.create_client("doctor", "clinician", cohort).submit_answer(
            server.create_client("doctor", "clinician").get_next_question(cohort)
        )
    )
    assert_success(admin.delete(f"/cohorts/{cohort}"))
    assert_error_response(admin.get(f"/cohorts/{cohort}/risks"), 404)
    assert count_cohort_rows(server) == 0


def test_outcome_settings_change_without_rebuild(admin, cohort):
    assert_success(admin.patch(f"/cohorts/{cohort}/settings", json={"outcomes": {"outcome": {"horizon": "30 days"}}}))
    assert assert_success(admin.get(f"/cohorts/{cohort}"))["progress"] is None
    assert admin.get_risks(cohort).meaning[0] == "Probability that outcome is ill within 30 days"


@pytest.fixture
def paused_server(settings):
    """A server whose jobs run only when the test says so."""
    with run_test_server(settings, run_jobs=False) as server:
        yield server


def test_failed_build_is_reported_without_patient_data_and_retryable(paused_server, monkeypatch, caplog):
    admin = paused_server.create_client("admin", "admin")
    cohort = assert_success(admin.upload_table(generate_cohort_table()))["id"]
    assert_error_response(admin.get(f"/cohorts/{cohort}/risks"), 409, "still being built")

    def raise_error(sources, context, cohort_id, patients, *rest):
        raise ValueError(patients.dataset.ids[7])

    caplog.handler.setFormatter(JsonLinesFormatter())
    with monkeypatch.context() as patch, caplog.at_level(logging.ERROR):
        patch.setattr(build, "apply_sources", raise_error)
        runner.run_next_job(paused_server.context)
    assert assert_success(admin.get(f"/cohorts/{cohort}"))["status"] == "failed"
    assert_error_response(admin.get(f"/cohorts/{cohort}/risks"), 409, "could not be built")
    assert "ValueError" in caplog.text
    assert "P007" not in caplog.text

    assert_success(admin.post(f"/cohorts/{cohort}/rebuild"))
    runner.run_next_job(paused_server.context)
    admin.wait_for_build(cohort)


def test_job_fails_after_max_crashes(paused_server):
    admin = paused_server.create_client("admin", "admin")
    cohort = assert_success(admin.upload_table(generate_cohort_table()))["id"]
    with paused_server.context.sessions.begin() as session:
        session.execute(update(Job).values(crash_count=runner.MAX_JOB_CRASHES))
    runner.run_next_job(paused_server.context)
    assert "memory" in assert_success(admin.get(f"/cohorts/{cohort}"))["error"]
    assert not runner.run_next_job(paused_server.context)


def test_job_progress_is_throttled_and_detects_cancellation(paused_server, monkeypatch):
    admin = paused_server.create_client("admin", "admin")
    cohort = assert_success(admin.upload_table(generate_cohort_table()))["id"]
    seen = []

    def report_progress(context, cohort_id, report):
        for step in range(100):
            report("Counting", step / 100)
        seen.append(assert_success(admin.get(f"/cohorts/{cohort}"))["progress"])
        assert_success(admin.delete(f"/cohorts/{cohort}"))
        report("Saving", 1)
        seen.append("saved")

    monkeypatch.setattr(runner, "PROGRESS_INTERVAL_SECONDS", 60)
    monkeypatch.setitem(runner.JOB_HANDLERS, "build", report_progress)
    runner.run_next_job(paused_server.context)
    assert seen == [{"stage": "Counting", "done": 0}]
