"""Patients are erased, filtered out or corrected while the workspace is open."""

import pytest
from playwright.sync_api import expect

from tests.browser.workspace import WorkspacePage, assert_answers_stored, get_history
from tests.support import assert_success


class CohortEditor:
    """Changes patients by alias through the REST API, and waits for each rebuild."""

    def __init__(self, server, admin, cohort):
        self.admin, self.cohort, self.path = admin, cohort, f"/cohorts/{cohort}"
        with server.context.get_cohort_cache(cohort).read_state() as state:
            self.id_by_alias = dict(zip(state.patients.aliases, state.patients.dataset.ids, strict=True))

    def send_change(self, method, path, body):
        assert_success(self.admin.request(method, self.path + path, json=body))
        self.admin.wait_for_build(self.cohort)

    def erase_patient(self, alias):
        self.send_change("POST", "/erasures", {"patient_id": self.id_by_alias[alias]})

    def exclude_patient(self, alias):
        row_filter = {"column": "patient_id", "action": "drop", "values": [self.id_by_alias[alias]]}
        self.send_change(
            "PUT", "/plan", assert_success(self.admin.get(f"{self.path}/plan")) | {"filters": [row_filter]}
        )

    def correct_age(self, alias, age):
        self.send_change("POST", "/rows", {"patients": [{"patient_id": self.id_by_alias[alias], "age": age}]})


@pytest.fixture
def editor(server, admin, cohort):
    return CohortEditor(server, admin, cohort)


@pytest.fixture
def workspace(server, cohort, open_page):
    workspace_page = WorkspacePage.open_workspace(open_page, server, cohort)
    workspace_page.wait_until_saved(0)
    return workspace_page


def focus_window(page):
    page.evaluate("dispatchEvent(new Event('focus'))")


def wait_until_absent(page, alias):
    expect(page.locator("body")).not_to_contain_text(alias)
    expect(page.locator(".card").first).to_be_visible()
    assert alias not in page.content()


@pytest.mark.parametrize("change", ["erase_patient", "exclude_patient"])
def test_polling_removes_deleted_card_and_preserves_ordering(server, cohort, workspace, editor, change):
    page, patient, (a, b, removed_alias, *_) = workspace.page, workspace.patient, workspace.aliases
    page.keyboard.type("12c")
    expect(page.locator("#comparison-body")).to_contain_text(removed_alias)
    getattr(editor, change)(removed_alias)
    wait_until_absent(page, removed_alias)
    expect(page.locator("#comparison")).to_be_hidden()
    assert workspace.ranks == ["1", "2", "", "", "", "", ""]
    workspace.submit_answer()
    assert_answers_stored(server, cohort, {patient: [[a], [b]]})


def test_workspace_hides_patients_during_rebuild_after_erasure(admin, workspace, editor, monkeypatch):
    page, (a, b, erased_alias, *_) = workspace.page, workspace.aliases
    page.keyboard.type("12")
    with monkeypatch.context() as paused_worker:
        paused_worker.setattr("nearkin.worker.runner.run_next_job", lambda context: False)
        assert_success(admin.post(f"{editor.path}/erasures", json={"patient_id": editor.id_by_alias[erased_alias]}))
        focus_window(page)
        expect(page.locator("#empty-state")).to_contain_text("being prepared")
        assert erased_alias not in page.content()
    wait_until_absent(page, erased_alias)
    assert (workspace.aliases[:2], workspace.ranks[:2]) == ([a, b], ["1", "2"])


def test_erasure_invalidates_history_undo_stack_and_prefetched_question(server, cohort, workspace, editor):
    page, patient = workspace.page, workspace.patient
    api = server.create_client("doctor", "clinician", cohort)
    page.keyboard.type("12345678")
    aliases = workspace.aliases
    workspace.submit_answer()
    workspace.wait_until_saved(1)
    prefetched_question = api.get_next_question(cohort, holding=[page.locator("#board").get_attribute("data-question")])
    query_aliases = {patient, workspace.patient, prefetched_question["patient"]["alias"]}
    erased_alias = next(alias for alias in aliases if alias not in query_aliases)
    prefetched_erased_alias = next(
        card["alias"]
        for card in prefetched_question["neighbors"]
        if card["alias"] not in {*query_aliases, erased_alias}
    )
    page.keyboard.press("h")
    expect(page.locator("#history")).to_contain_text(erased_alias)
    editor.erase_patient(erased_alias)
    editor.erase_patient(prefetched_erased_alias)
    focus_window(page)
    for alias in (erased_alias, prefetched_erased_alias):
        wait_until_absent(page, alias)
    expect(page.locator("#history")).to_contain_text(patient)
    page.keyboard.press("Escape")

    page.keyboard.press("u")
    expect(page.locator("#patient")).to_have_text(patient)
    remaining_aliases = [alias for alias in aliases if alias not in (erased_alias, prefetched_erased_alias)]
    assert workspace.aliases == remaining_aliases
    workspace.submit_answer()
    assert_answers_stored(
        server, cohort, {patient: [[alias] for alias in remaining_aliases]} | workspace.answer_question()
    )
    assert workspace.patient == prefetched_question["patient"]["alias"]
    assert prefetched_erased_alias not in workspace.aliases


def test_unsent_answer_is_reported_unsaved_after_query_patient_erasure(workspace, editor):
    page, patient = workspace.page, workspace.patient
    page.context.set_offline(True)
    workspace.answer_question()
    next_patient = workspace.patient
    editor.erase_patient(patient)
    editor.erase_patient(next_patient)
    page.context.set_offline(False)
    expect(page.locator("#save-status")).to_have_text("1 not saved")
    expect(page.locator("#notices")).to_contain_text("A question was withdrawn")
    for alias in (patient, next_patient):
        wait_until_absent(page, alias)


def test_answer_is_stored_but_unused_when_query_patient_is_filtered(server, cohort, workspace, editor):
    page, patient, (a, b, *_) = workspace.page, workspace.patient, workspace.aliases
    page.keyboard.type("12")
    editor.exclude_patient(patient)
    focus_window(page)
    expect(page.locator("#changes")).to_contain_text("A filter now excludes this patient")
    workspace.submit_answer()
    assert_answers_stored(server, cohort, {patient: [[a], [b]]})
    page.keyboard.press("h")
    expect(page.locator("#history")).to_contain_text("not in use")


@pytest.mark.parametrize(
    ("card_index", "action", "expected_in_use"),
    [(0, None, False), (0, "reload", False), (0, "confirm", True), (1, None, True)],
    ids=["ranked", "ranked-then-reloaded", "ranked-then-confirmed", "unranked"],
)
def test_answer_is_used_only_if_ordered_on_corrected_values(
    server, cohort, workspace, editor, card_index, action, expected_in_use
):
    page, aliases = workspace.page, workspace.aliases
    corrected_alias = aliases[card_index]
    workspace.get_card(aliases[0]).click()
    editor.correct_age(corrected_alias, 103)
    focus_window(page)
    expect(workspace.get_card(corrected_alias)).to_contain_text("age: 103")
    expect(page.locator("#changes")).to_contain_text(f"The values of {corrected_alias} have changed")
    if action == "reload":
        page.reload()
        expect(page.locator("#changes")).to_contain_text("Until you confirm")
    elif action == "confirm":
        page.get_by_role("button", name="Confirm my ordering").click()
    workspace.get_card(aliases[1]).click()
    workspace.submit_answer()
    workspace.wait_until_saved(1)
    assert [item["in_use"] for item in get_history(server, cohort)] == [expected_in_use]
