"""Ordering patients by mouse, touch and keyboard."""

import re

from playwright.sync_api import expect

from nearkin.db.models.accounts import CredentialKind
from nearkin.services.accounts import credentials, passwords
from tests.browser.accessibility import assert_accessible
from tests.browser.workspace import TABLET, WorkspacePage, assert_answers_stored, get_history
from tests.support import assert_success, generate_cohort_table, wait_until

IS_IN_VIEWPORT = """() => [...document.querySelectorAll('.query .head, .card .head, #submit')].every((node) => {
    const { right, bottom } = node.getBoundingClientRect();
    return right <= innerWidth && bottom <= innerHeight && board.scrollWidth <= board.clientWidth;
})"""


def test_drag_ordering_updates_neighbor_weights_after_sign_in_and_upload(server, admin, open_page):
    link = credentials.issue_credential(
        server.context, server.ensure_account("ada", "admin"), CredentialKind.password_link
    )
    passwords.set_password_by_link(server.context, link, "a long enough password")
    page = open_page(f"{server.root_url}/upload", reduced_motion="reduce")
    page.get_by_label("Name").fill("ada")
    page.get_by_label("Password").fill("a long enough password")
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_url(f"{server.root_url}/upload")
    table = generate_cohort_table().to_csv(index=False).encode()
    page.locator("input[type=file]").first.set_input_files({"name": "c.csv", "mimeType": "text/csv", "buffer": table})
    page.get_by_role("button", name="Build cohort").click()
    page.wait_for_url(re.compile("/cohorts/"))
    [cohort] = [summary["id"] for summary in assert_success(admin.get("/cohorts"))]
    page.goto(f"{server.root_url}/cohorts/{cohort}/work")

    workspace = WorkspacePage(page)
    question = server.create_client("ada", "admin").get_next_question(cohort)
    patient, alias_by_id = question["patient"]["id"], {card["id"]: card["alias"] for card in question["neighbors"]}
    weights_before = admin.get_neighbor_weights(cohort, patient)
    min_weight_id, *_, max_weight_id = sorted(alias_by_id, key=weights_before.get)
    workspace.drag_card(alias_by_id[max_weight_id], workspace.aliases[0], 0.1)
    workspace.drag_card(alias_by_id[min_weight_id], alias_by_id[max_weight_id], 0.1)
    page.evaluate("window.neverReloaded = true")
    page.get_by_role("button", name="Submit").click()

    expect(page.locator("#patient")).not_to_have_text(question["patient"]["alias"])
    expect(page.locator("#answer-count")).to_have_text("1 answered")
    weights_after = admin.get_neighbor_weights(cohort, patient)
    assert weights_before[min_weight_id] < weights_before[max_weight_id]
    assert weights_after[min_weight_id] >= weights_after[max_weight_id] - 1e-6
    assert page.evaluate("window.neverReloaded")
    assert not re.search(r"P0\d\d", page.content() + page.evaluate("JSON.stringify(localStorage)"))


def test_mouse_ordering_with_ties_and_unjudged_card_persists_after_reload(server, cohort, open_page):
    workspace = WorkspacePage.open_workspace(open_page, server, cohort)
    page, patient, (a, b, c, d, e, *_) = workspace.page, workspace.patient, workspace.aliases
    assert workspace.ranks == [""] * 8
    assert page.evaluate(IS_IN_VIEWPORT)
    page.keyboard.press("Enter")
    workspace.drag_card(a, e, 0.5)
    assert workspace.ranks == [""] * 8, "dragging an unranked card to the right must not rank it"
    workspace.get_card(c).click()
    expect(page.locator("#submit")).to_be_disabled()
    workspace.drag_card(e, c, 0.1)
    workspace.drag_card(b, c, 0.5)
    workspace.get_card(d).click()
    workspace.get_card(a).get_by_label("Can't judge").click()
    page.reload()

    assert WorkspacePage(page).ranks == ["1", "2=", "2=", "3", "", "", "", "?"]
    assert_accessible(page)
    workspace.get_card(d).click()
    workspace.submit_answer()
    assert_answers_stored(server, cohort, {patient: [[e], [b, c]]})
    assert workspace.ranks == [""] * 8


def test_keyboard_shortcuts_answer_undo_skip_and_revise(server, cohort, open_page):
    workspace = WorkspacePage.open_workspace(open_page, server, cohort)
    page, keyboard, first_patient, (a, b, c, d, e, *remaining_aliases) = (
        workspace.page,
        workspace.page.keyboard,
        workspace.patient,
        workspace.aliases,
    )
    keyboard.type("2110 r")
    workspace.submit_answer()
    assert_answers_stored(server, cohort, {first_patient: [[b, c], [a], [e], remaining_aliases]})

    keyboard.press("u")
    assert_answers_stored(server, cohort, {})
    assert (workspace.patient, workspace.aliases[-1], workspace.ranks[:3]) == (first_patient, d, ["1=", "1=", "2"])
    for key in ("ArrowRight", "Shift+ArrowLeft"):
        keyboard.press(key)
    workspace.submit_answer()
    expected_answers = {first_patient: [[c], [b], [a], [e], remaining_aliases], workspace.patient: None}
    keyboard.press("s")
    keyboard.type("I know this patient\n")
    assert_answers_stored(server, cohort, expected_answers)

    page.reload()
    WorkspacePage(page)
    keyboard.press("h")
    expect(page.locator("#history")).to_contain_text("Skipped: I know this patient")
    assert_accessible(page)
    page.get_by_label(f"Revise {first_patient}").press("Enter")
    expect(page.locator("#history")).to_be_hidden()
    assert workspace.aliases[:3] == [c, b, a]
    keyboard.press("x")
    assert_answers_stored(server, cohort, expected_answers)
    assert_answers_stored(server, cohort, expected_answers := expected_answers | workspace.answer_question())

    last_alias = workspace.patient
    assert_answers_stored(server, cohort, expected_answers | workspace.answer_question())
    page.reload()
    expect(page.locator("#undo")).to_be_enabled()
    keyboard.press("u")
    expect(page.locator("#patient")).to_have_text(last_alias)
    assert_answers_stored(server, cohort, expected_answers)


def test_touch_input_ranks_and_drags_cards_on_tablet(server, cohort, open_page):
    workspace = WorkspacePage.open_workspace(open_page, server, cohort, **TABLET)
    page, patient, (a, b, *_, last_alias) = workspace.page, workspace.patient, workspace.aliases
    assert page.evaluate(IS_IN_VIEWPORT)
    workspace.get_card(b).locator(".rank-button").tap()
    workspace.get_card(a).get_by_label("Tie with the one before").tap()
    workspace.swipe_finger(workspace.get_card_point(last_alias), workspace.get_card_point(b, 0.1), long_press=True)
    page.locator("#submit").tap()
    assert_answers_stored(server, cohort, {patient: [[last_alias], [a, b]]})


def test_workspace_excludes_practice_answer_and_hidden_tab_time(server, cohort, open_page):
    workspace = WorkspacePage.open_workspace(open_page, server, cohort)
    page, real_patient = workspace.page, workspace.patient
    page.get_by_role("button", name="New here?").click()
    for alias in ("Cy", "Bo"):
        workspace.get_card(alias).click()
    expect(page.locator("#mode-banner")).to_contain_text("Step 3")
    workspace.submit_answer()
    assert workspace.patient == real_patient

    page.evaluate("""() => {
        const getRealTime = performance.now.bind(performance);
        let offsetMs = 0;
        performance.now = () => getRealTime() + offsetMs;
        for (const [hidden, seconds] of [[true, 40], [false, 100]]) {
            offsetMs += seconds * 1000;
            Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
            document.dispatchEvent(new Event("visibilitychange"));
        }
    }""")
    workspace.answer_question()
    [answer] = wait_until(lambda: get_history(server, cohort))
    assert 40 < answer["seconds"] < 100
    page.get_by_role("button", name="Finish").click()
    expect(page.locator("#summary")).to_contain_text("Every answer is saved")
    expect(page.locator("#summary")).to_contain_text("1answered just now")


def test_cards_mark_differences_and_filter_features(server, admin, open_page):
    table = generate_cohort_table(9, 6)[["patient_id", "outcome"]].assign(age=[50.004] * 7 + [90, None])
    table = table.assign(
        **{f"<i>assay {assay_index}": range(assay_index, assay_index + 9) for assay_index in range(24)}
    )
    workspace = WorkspacePage.open_workspace(open_page, server, admin.build_cohort(table))
    page = workspace.page
    ages = page.locator(".card > .cell:nth-child(2)").all_text_contents()
    expected = {
        "age: 50": ["age: 50"] * 6 + ["age: 90▲▲▲, much higher", "age: missing"],
        "age: 90": ["age: 50▼▼▼, much lower"] * 7 + ["age: missing"],
        "age: missing": ["age: 50"] * 7 + ["age: 90"],
    }
    assert sorted(ages) == expected[page.locator(".query > .cell").first.text_content()]

    page.keyboard.type("1f")
    expect(page.locator("#board .row-labels .cell")).to_have_count(25)
    page.get_by_role("searchbox").click()
    page.keyboard.type("assay 233")
    page.keyboard.press("Backspace")
    expect(page.locator("#board .row-labels .cell")).to_have_text(["<i>assay 23"])
    assert workspace.ranks[:2] == ["1", ""]
    for key in ("Tab", "Shift+Tab", "Enter", "Escape"):
        page.get_by_role("searchbox").focus()
        page.keyboard.press(key)
        expect(page.get_by_role("searchbox")).not_to_be_focused()
