"""Only a response from Nearkin removes an outbox entry, and the save status matches the outbox."""

import json

from playwright.sync_api import expect

from tests.browser.workspace import WorkspacePage, assert_answers_stored


def test_answer_request_is_retried_after_timeout(server, cohort, open_page):
    workspace = WorkspacePage.open_workspace(open_page, server, cohort)
    workspace.wait_until_saved(0)
    pending_routes = []
    workspace.page.route(
        "**/answer", lambda route: route.continue_() if pending_routes else pending_routes.append(route)
    )
    expected = workspace.answer_question()
    workspace.page.get_by_role("button", name="Finish").click()
    expect(workspace.page.locator("#summary-saved")).to_contain_text("1 answer not yet sent")
    expect(workspace.page.locator("#summary-saved")).to_contain_text("Every answer is saved", timeout=40_000)
    assert_answers_stored(server, cohort, expected)


def test_proxy_response_does_not_acknowledge_answer(server, cohort, open_page):
    workspace = WorkspacePage.open_workspace(open_page, server, cohort)
    workspace.wait_until_saved(0)
    responses = [
        {"status": status, "content_type": "text/html", "body": "<h1>Proxy</h1>"} for status in (404, 413, 200)
    ]
    responses += [{"status": 422, "json": {"detail": "Blocked"}}, {"status": 200, "json": {}}, {"status": 204}]
    workspace.page.route(
        "**/answer", lambda route: route.fulfill(**responses.pop(0)) if responses else route.continue_()
    )
    expected = workspace.answer_question()
    workspace.wait_until_saved(1)
    assert not responses
    assert_answers_stored(server, cohort, expected)
    expect(workspace.page.locator("#notices")).to_be_empty()


def test_proxy_success_response_does_not_acknowledge_skip_or_undo(server, cohort, open_page):
    workspace = WorkspacePage.open_workspace(open_page, server, cohort)
    page, patient = workspace.page, workspace.patient
    workspace.wait_until_saved(0)
    responses = []
    for pattern in ("**/skip", "**/answer"):
        page.route(pattern, lambda route: route.fulfill(**responses.pop(0)) if responses else route.continue_())
    for keys, expected in [("s\n", {patient: None}), ("u", {})]:
        responses.extend([{"status": 204}, {"status": 200, "json": {}}])
        page.keyboard.type(keys)
        expect(page.locator("#save-status")).to_have_text("1 to send")
        expect(page.locator("#save-status")).to_have_text("All saved")
        assert not responses
        assert_answers_stored(server, cohort, expected)


def test_rejected_answer_is_reported_unsaved_and_can_be_retried(server, cohort, open_page):
    workspace = WorkspacePage.open_workspace(open_page, server, cohort)
    page = workspace.page
    page.route("**/answer", lambda route: route.continue_(post_data=json.dumps({"tiers": [["unknown"]]})))
    expected = workspace.answer_question()
    expect(page.locator("#notices")).to_contain_text("was not saved")
    expect(page.locator("#save-status")).to_have_text("1 not saved")
    page.get_by_role("button", name="Finish").click()
    expect(page.locator("#summary-saved")).to_contain_text("1 answer could not be saved")
    expect(page.locator("#summary-saved")).not_to_contain_text("Nothing is lost")
    page.keyboard.press("Escape")
    page.unroute("**/answer")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#save-status")).to_have_text("All saved")
    assert_answers_stored(server, cohort, expected)


def test_workspace_reads_local_storage_of_version_0_2(server, cohort, open_page):
    api, questions = server.create_client("doctor", "clinician", cohort), []
    for _ in range(3):
        questions.append(api.get_next_question(cohort, holding=[question["id"] for question in questions]))
    *answered_questions, drafted_question = questions
    expected = {
        question["patient"]["alias"]: [[card["alias"]] for card in question["neighbors"][:2]]
        for question in answered_questions
    }
    proxy_error = {"refusal": {"status": 404, "detail": "The server answered 404."}}
    items = {
        f"outbox/{question['id']}": {"kind": "answer", "tiers": tiers, "seconds": 9, "replaces": False}
        | {"alias": alias, "at": 1, **extra}
        for question, (alias, tiers), extra in zip(answered_questions, expected.items(), [{}, proxy_error], strict=True)
    }
    ranked_alias, unjudged_alias = (card["alias"] for card in drafted_question["neighbors"][-2:])
    ordering = {"ranks": {ranked_alias: 1}, "unjudged": [unjudged_alias]}
    items[f"draft/{drafted_question['id']}"] = {"ordering": ordering, "seconds": 4, "replaces": False}
    items["preference/practised"] = True

    page = open_page(server.create_sign_in_link("doctor", "clinician", cohort))
    page.evaluate(
        "([prefix, items]) => { for (const key in items) localStorage[prefix + key] = JSON.stringify(items[key]) }",
        [f"nearkin/{server.ensure_account('doctor', 'clinician').id}/{cohort}/", items],
    )
    page.goto(f"{server.root_url}/cohorts/{cohort}/work")
    workspace = WorkspacePage(page)
    assert_answers_stored(server, cohort, expected)
    assert (workspace.aliases[0], workspace.ranks[0], workspace.aliases[-1], workspace.ranks[-1]) == (
        ranked_alias,
        "1",
        unjudged_alias,
        "?",
    )
