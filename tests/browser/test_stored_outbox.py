import pytest

from tests.browser.workspace import WorkspacePage, get_history
from tests.compatibility.complete_installation import ARCHIVES, restore_installation
from tests.support import run_test_server, wait_until


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.stem)
def recorded_browser(request, settings):
    return restore_installation(settings, request.param)["browser"]


@pytest.fixture
def server(settings, recorded_browser):
    with run_test_server(settings) as test_server:
        yield test_server


def test_released_outbox_is_delivered_and_draft_is_restored(open_page, server, recorded_browser):
    cohort, doctor = recorded_browser["cohort"], "offline doctor"
    page = open_page(f"{server.root_url}/sign-in")
    page.evaluate("items => Object.assign(localStorage, items)", recorded_browser["storage"])
    page.goto(server.create_sign_in_link(doctor, "clinician", cohort, f"/cohorts/{cohort}/work"))
    [answer] = wait_until(lambda: get_history(server, cohort, doctor))
    assert {answer["patient"]: answer["tiers"]} == recorded_browser["unsent"]
    assert WorkspacePage(page).ranks[0] == "1"
