"""Answers are neither lost nor misattributed after network errors, session changes or concurrent use."""

from playwright.sync_api import expect
from sqlalchemy import func, select

from nearkin.db.models.cohorts import EntryKind, LogEntry
from nearkin.worker import runner
from tests.browser.workspace import WorkspacePage, assert_answers_stored
from tests.support import assert_success, generate_cohort_table


def wait_for_next_question(page):
    """Wait for the answer count, which is rendered after the first complete synchronization."""
    expect(page.locator("#answer-count")).not_to_be_empty()


def test_outbox_retries_idempotently_after_connection_loss(server, cohort, open_page):
    workspace = WorkspacePage.open_workspace(open_page, server, cohort)
    page = workspace.page
    wait_for_next_question(page)
    page.context.set_offline(True)
    expected_answers = workspace.answer_question()
    expect(page.locator("#notices")).to_contain_text("The connection is lost. 1 answer will wait")
    assert_answers_stored(server, cohort, {})

    def drop_response(route):
        route.fetch()
        route.abort()

    page.route("**/answer", drop_response, times=1)
    conflict_response = {"status": 409, "json": {"detail": "The cohort is still being built."}}
    page.route("**/api/v1/questions/**", lambda route: route.fulfill(**conflict_response), times=2)
    page.context.set_offline(False)
    expect(page.locator("#answer-count")).to_have_text("1 answered")
    expect(page.locator("#notices")).to_be_empty()
    assert_answers_stored(server, cohort, expected_answers)
    with server.context.sessions() as session:
        assert session.scalar(select(func.count()).where(LogEntry.kind == EntryKind.answer)) == 1


def test_outbox_persists_after_session_expiry_and_is_isolated_by_account(server, cohort, open_page):
    workspace = WorkspacePage.open_workspace(open_page, server, cohort, "first")
    page, workspace_path = workspace.page, f"/cohorts/{cohort}/work"
    wait_for_next_question(page)
    page.context.clear_cookies()
    first_answers = workspace.answer_question()
    page.keyboard.type("5")
    page.get_by_role("button", name="Sign in again").click()
    expect(page.get_by_label("Password")).to_be_visible()

    page.goto(server.create_sign_in_link("second", "clinician", cohort, workspace_path))
    assert WorkspacePage(page).ranks == [""] * 8
    assert_answers_stored(server, cohort, workspace.answer_question(), "second")
    assert_answers_stored(server, cohort, {}, "first")

    page.goto(server.create_sign_in_link("first", "clinician", cohort, workspace_path))
    assert WorkspacePage(page).ranks[0] == "5"
    assert_answers_stored(server, cohort, first_answers, "first")


def test_concurrent_accounts_get_distinct_questions_and_tabs_synchronize(server, cohort, open_page):
    first_workspace, second_workspace = (
        WorkspacePage.open_workspace(open_page, server, cohort, name) for name in ("first", "second")
    )
    tab = first_workspace.page.context.new_page()
    tab.goto(first_workspace.page.url)
    other_tab = WorkspacePage(tab)
    first_answers, second_answers = {}, {}
    for workspace, passive_workspace in ((first_workspace, other_tab), (other_tab, first_workspace)):
        first_answers |= workspace.answer_question()
        second_answers |= second_workspace.answer_question()
        expect(passive_workspace.page.locator("#patient")).to_have_text(workspace.patient)
    assert len(first_answers | second_answers) == 4
    assert_answers_stored(server, cohort, first_answers, "first")
    assert_answers_stored(server, cohort, second_answers, "second")

    api_client = server.create_client("second", "clinician", cohort)
    assert_success(api_client.submit_answer(api_client.get_next_question(cohort)))
    second_answers |= second_workspace.answer_question()
    second_workspace.page.get_by_role("button", name="Use this one").click()
    assert_answers_stored(server, cohort, second_answers, "second")


def test_workspace_loads_question_after_pending_build(server, admin, open_page, monkeypatch):
    with monkeypatch.context() as paused_worker:
        paused_worker.setattr(runner, "run_next_job", lambda context: False)
        cohort = assert_success(admin.upload_table(generate_cohort_table()))["id"]
        page = open_page(server.create_sign_in_link("doctor", "clinician", cohort, f"/cohorts/{cohort}/work"))
        expect(page.locator("#empty-state")).to_contain_text("being prepared")
    assert len(WorkspacePage(page).aliases) == 8
