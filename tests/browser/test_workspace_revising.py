"""Revising an answer preserves its unjudged cards, and never deletes it without confirmation."""

import pytest
from playwright.sync_api import expect

from tests.browser.workspace import WorkspacePage, assert_answers_stored
from tests.support import assert_success


def test_revise_restores_unjudged_cards_after_reload(server, cohort, open_page):
    workspace = WorkspacePage.open_workspace(open_page, server, cohort)
    page, patient, (a, b, unjudged_alias, *remaining_aliases) = workspace.page, workspace.patient, workspace.aliases
    page.keyboard.type("120")
    workspace.submit_answer()
    page.reload()
    WorkspacePage(page).revise_answer(patient)
    assert (workspace.ranks, workspace.aliases[-1]) == (["1", "2", "", "", "", "", "", "?"], unjudged_alias)
    page.keyboard.press("r")
    workspace.submit_answer()
    assert_answers_stored(server, cohort, {patient: [[a], [b], remaining_aliases]})


def test_remote_answer_restores_unjudged_cards_and_requires_confirmation_to_undo(server, cohort, open_page):
    api = server.create_client("doctor", "clinician", cohort)
    question = api.get_next_question(cohort)
    patient, tiers = question["patient"]["alias"], [[card["alias"]] for card in question["neighbors"][:6]]
    assert_success(api.submit_answer(question, tiers))
    workspace = WorkspacePage.open_workspace(open_page, server, cohort)
    page = workspace.page
    workspace.wait_until_saved(1)
    workspace.revise_answer(patient)
    assert workspace.ranks == [*"123456??"]
    page.get_by_role("button", name="Leave it as it was").click()

    for response, expected in [("dismiss", {patient: tiers}), ("accept", {})]:
        with page.expect_event("dialog") as confirmation:
            page.keyboard.press("u")
        getattr(confirmation.value, response)()
        assert_answers_stored(server, cohort, expected)


@pytest.mark.parametrize("should_reload", [False, True])
def test_undo_restores_original_answer_after_revision(server, cohort, open_page, should_reload):
    workspace = WorkspacePage.open_workspace(open_page, server, cohort)
    page, patient, (a, b, c, *_) = workspace.page, workspace.patient, workspace.aliases
    original_answers = workspace.answer_question()
    workspace.revise_answer(patient)
    workspace.get_card(c).click()
    workspace.submit_answer()
    assert_answers_stored(server, cohort, {patient: [[a], [b], [c]]})
    if should_reload:
        page.reload()
    workspace.wait_until_saved(1)
    page.keyboard.press("u")
    assert_answers_stored(server, cohort, original_answers)
    assert (workspace.patient, workspace.ranks[:3]) == (patient, ["1", "2", "3"])


def test_skip_requires_confirmation_and_is_undoable_during_revision(server, cohort, open_page):
    workspace = WorkspacePage.open_workspace(open_page, server, cohort)
    page, patient = workspace.page, workspace.patient
    original_answers = workspace.answer_question()
    workspace.revise_answer(patient)
    page.keyboard.type("s\n")  # Playwright dismisses a confirmation that has no listener
    expect(page.locator("#skip-dialog")).to_be_hidden()
    assert workspace.patient == patient
    assert_answers_stored(server, cohort, original_answers)

    page.once("dialog", lambda confirmation: confirmation.accept())
    page.keyboard.type("s\n")
    assert_answers_stored(server, cohort, {patient: None})
    page.keyboard.press("u")
    assert_answers_stored(server, cohort, original_answers)
