"""The Dashboard, Factors and Concepts tabs after their inputs have changed."""

import re
import threading

from playwright.sync_api import expect

from nearkin.services.jobs import JobKind
from nearkin.services.lifecycle import build
from nearkin.worker import runner
from tests.concepts.uploads import generate_nested_records, learn_concepts, upload_records
from tests.services.factors.test_factors import rank_factors
from tests.support import assert_success, generate_cohort_table


def test_dashboard_hides_outdated_estimate_and_defers_export_after_annotator_exclusion(
    server, admin, open_page, monkeypatch
):
    cohort_id = admin.build_cohort(generate_cohort_table(80, 45), method="paper")
    for _ in range(3):
        assert_success(admin.submit_answer(admin.get_next_question(cohort_id)))
    old_status_text, new_status_text = "It is too early to tell", "No answer is in use. These figures"
    page = open_page(server.create_sign_in_link("admin", "admin", next_path=f"/cohorts/{cohort_id}/dashboard"))
    expect(page.get_by_text(old_status_text)).to_be_visible(timeout=90_000)
    second_page = page.context.new_page()
    second_page.goto(page.url)
    expect(second_page.get_by_text(old_status_text)).to_be_visible()

    build_allowed = threading.Event()

    def build_when_allowed(*arguments):
        build_allowed.wait(60)
        build.build_cohort(*arguments)

    monkeypatch.setitem(runner.JOB_HANDLERS, JobKind.build, build_when_allowed)
    page.get_by_role("button", name="Set aside").click()
    for tab in (page, second_page):
        expect(tab.get_by_text("Waiting for the model to be rebuilt")).to_be_visible()
        expect(tab.get_by_role("button", name="Bring back")).to_be_visible()
        expect(tab.get_by_text(old_status_text)).to_have_count(0)

    with page.expect_download(timeout=90_000) as download:
        page.get_by_role("button", name="Report for a review board").click()
        build_allowed.set()
    report = download.value.path().read_text()
    assert "0 orderings in use" in report
    assert new_status_text in report
    for tab in (page, second_page):
        expect(tab.get_by_text(new_status_text)).to_be_visible()


def test_outdated_notice_tracks_changes_without_reload(server, admin, open_page):
    cohort_id = upload_records(admin, *generate_nested_records())
    path = f"/cohorts/{cohort_id}"
    learn_concepts(admin, cohort_id)
    admin.wait_for_build(cohort_id)
    rank_factors(admin, cohort_id)
    pages = [
        open_page(server.create_sign_in_link("admin", "admin", next_path=f"{path}/{tab}"))
        for tab in ("factors", "concepts")
    ]
    notices = [page.get_by_text("have changed since") for page in pages]
    for notice in notices:
        expect(notice).to_be_hidden()
    pages[0].get_by_label("How many").first.fill("7")

    assert_success(admin.patch(f"{path}/settings", json={"events": {"until_days": 3}}))
    for notice in notices:
        expect(notice).to_be_visible()
    expect(pages[0].get_by_label("How many").first).to_have_value("7")

    learn_concepts(admin, cohort_id)
    admin.wait_for_build(cohort_id)
    rank_factors(admin, cohort_id)
    for notice in notices:
        expect(notice).to_be_hidden()


def test_factors_and_concepts_tabs_identify_rules_used_as_features(server, admin, open_page):
    cohort_id = upload_records(admin, *generate_nested_records())
    path = f"/cohorts/{cohort_id}"
    first_rule, _ = learn_concepts(admin, cohort_id)["rules"]
    [factor] = (
        factor for factor in rank_factors(admin, cohort_id)["factors"] if factor["label"] == first_rule["label"]
    )
    assert_success(admin.put(f"{path}/factors/kept", json={"features": [factor["feature"]]}))
    learn_concepts(admin, cohort_id)

    page = open_page(server.create_sign_in_link("admin", "admin", next_path=f"{path}/factors"))
    expect(page.locator(".selected-factors")).to_have_text(f"The model uses 1 factor: {first_rule['label']}.")
    expect(page.get_by_text("have changed since this ranking")).to_be_visible()
    page.get_by_role("link", name="Concepts").click()
    expect(page.locator("#rule-1")).to_contain_text("Chosen factor")
    expect(page.locator("#rule-2")).to_contain_text("Not a feature")

    # Rejecting the model's only factor is a conflict, so first build on all columns.
    assert_success(admin.delete(f"{path}/factors/kept"))
    for rule_id in ("#rule-2", "#rule-1"):
        page.wait_for_load_state()  # the form's submit handler is attached by a module script
        page.locator(rule_id).get_by_role("button", name="Reject rule").click()
        expect(page.locator(rule_id).get_by_role("button", name="Restore rule")).to_be_visible()
    expect(page.get_by_text("No rule is accepted")).to_be_visible()
    expect(page.get_by_text(re.compile("with(out)? groups", re.IGNORECASE)).filter(visible=True)).to_have_count(0)
