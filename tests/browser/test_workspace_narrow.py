"""The workspace on a phone and on a tablet."""

import pytest
from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible
from tests.browser.test_workspace_scans import build_asymmetric_scan
from tests.browser.workspace import PHONE, TABLET, WorkspacePage, assert_answers_stored
from tests.support import assert_success, generate_cohort_table, wait_until

IS_UNOBSCURED = """(node) => {
    const { left, right, top, bottom } = node.getBoundingClientRect();
    const corners = [[left + 8, top + 4], [right - 8, bottom - 4]];
    return corners.every(([x, y]) => node.contains(document.elementFromPoint(x, y)));
}"""

FIND_ILLEGIBLE_TEXT = """(nodes) => nodes.filter((node) => {
    const range = new Range();
    const hasBrokenWord = [...node.textContent.matchAll(/\\w+/g)].some(({ 0: word, index }) => {
        range.setStart(node.firstChild, index);
        range.setEnd(node.firstChild, index + word.length);
        return range.getClientRects().length > 1;
    });
    return hasBrokenWord || node.scrollHeight > node.clientHeight + 2 || node.scrollWidth > node.clientWidth + 1;
}).map((node) => node.textContent)"""


def test_swipe_scrolls_and_tap_ranks_on_phone(server, admin, open_page):
    table = generate_cohort_table().assign(
        **{f"assay {assay_index}": range(assay_index, assay_index + 60) for assay_index in range(12)}
    )
    cohort = admin.build_cohort(table)
    workspace = WorkspacePage.open_workspace(open_page, server, cohort, **PHONE)
    page, patient, (a, b, *_, last_alias) = workspace.page, workspace.patient, workspace.aliases
    board = page.locator("#board")
    top = board.bounding_box()["y"]
    swipes = [((340, top + 20), (60, top + 20), "scrollLeft"), ((300, top + 200), (300, top + 80), "scrollTop")]
    for start, end, scroll_property in swipes:
        board.evaluate("(board) => { window.hasScrollEnded = false; board.onscrollend = () => hasScrollEnded = true }")
        workspace.swipe_finger(start, end)
        assert workspace.ranks == [""] * 8
        # A tap during inertial scrolling only stops the scrolling.
        wait_until(lambda: page.evaluate("hasScrollEnded"), timeout_seconds=10)
        assert board.evaluate(f"(board) => board.{scroll_property}") > 0

    ranking = page.get_by_role("navigation", name="Your ordering")
    for alias in (last_alias, b, a):
        ranking.get_by_role("button", name=alias).tap()
        wait_until(
            lambda alias=alias: workspace.get_card(alias).locator(".rank-button").evaluate(IS_UNOBSCURED),
            timeout_seconds=10,
        )
        workspace.get_card(alias).locator(".rank-button").tap()
    assert ranking.locator("b").all_inner_texts()[:3] == [last_alias, b, a]
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert_accessible(page)
    page.locator("#submit").tap()
    assert_answers_stored(server, cohort, {patient: [[last_alias], [b], [a]]})


def test_swipe_does_not_rank_on_tablet(server, cohort, open_page):
    workspace = WorkspacePage.open_workspace(open_page, server, cohort, **TABLET)
    first_alias, *_, last_alias = workspace.aliases
    workspace.swipe_finger(workspace.get_card_point(last_alias), workspace.get_card_point(first_alias))
    x, y = workspace.get_card_point(last_alias)
    workspace.swipe_finger((x, y), (x, y + 120), long_press=True)
    assert workspace.ranks == [""] * 8


def test_cards_display_scans_and_features_on_phone(server, admin, open_page):
    cohort = admin.build_cohort(
        generate_cohort_table(4, 4), instructions="Put first the most similar synthetic brains. " * 5
    )
    for index in range(4):
        scan = {"file": ("scan.nii", build_asymmetric_scan())}
        assert_success(admin.put(f"/cohorts/{cohort}/patients/P00{index}/scans/T1", files=scan))
    page = WorkspacePage.open_workspace(open_page, server, cohort, **PHONE).page
    expect(page.locator("#practice-prompt")).to_be_visible()
    for column in (page.locator(".query"), page.locator(".card").first):
        assert column.locator(".scan").bounding_box()["width"] >= 140
        assert column.locator(".scan").evaluate(IS_UNOBSCURED)
        assert column.locator(".cell").nth(1).evaluate(IS_UNOBSCURED)
    page.get_by_role("button", name="View").tap()
    page.get_by_role("button", name="Coronal").tap()
    expect(page.locator(".query .scan")).to_have_attribute("data-slice", "T1 coronal 90")


@pytest.mark.parametrize("device", [PHONE, TABLET, {}], ids=["phone", "tablet", "laptop"])
def test_code_labels_render_without_clipping_or_word_breaks(server, admin, open_page, device):
    name = "Hydrochlorothiazide {} mg with lisinopril, an extended release oral tablet for essential hypertension"
    codes = {name.format(code): [int((row + code) % 8 == 0) for row in range(60)] for code in range(24)}
    page = WorkspacePage.open_workspace(
        open_page, server, admin.build_cohort(generate_cohort_table().assign(**codes)), **device
    ).page
    assert page.locator(".code").count()
    assert page.locator("#board .code, #board .row-labels .cell span").evaluate_all(FIND_ILLEGIBLE_TEXT) == []
