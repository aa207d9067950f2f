"""Page object and assertions for the workspace."""

from playwright.sync_api import expect

from tests.support import assert_success, wait_until

PHONE = {"viewport": {"width": 390, "height": 664}, "has_touch": True, "is_mobile": True}
TABLET = {"viewport": {"width": 768, "height": 1024}, "has_touch": True, "is_mobile": True}


class WorkspacePage:
    def __init__(self, page):
        self.page = page
        expect(page.locator(".card").first).to_be_visible()

    @classmethod
    def open_workspace(cls, open_page, server, cohort, name="doctor", **options):
        link = server.create_sign_in_link(name, "clinician", cohort, f"/cohorts/{cohort}/work")
        return cls(open_page(link, reduced_motion="reduce", **options))

    @property
    def patient(self):
        return self.page.locator("#patient").inner_text()

    @property
    def aliases(self):
        """The cards' aliases, in display order."""
        return self.page.locator(".card .rank-button b").all_inner_texts()

    @property
    def ranks(self):
        return self.page.locator(".card .rank").all_inner_texts()

    def get_card(self, alias):
        return self.page.locator(f".card[data-alias='{alias}']")

    def get_card_point(self, alias, x_fraction=0.5):
        box = self.get_card(alias).bounding_box()
        return box["x"] + x_fraction * box["width"], box["y"] + 15

    def drag_card(self, alias, target_alias, x_fraction):
        mouse = self.page.mouse
        mouse.move(*self.get_card_point(alias))
        mouse.down()
        mouse.move(*self.get_card_point(target_alias, x_fraction), steps=3)
        mouse.up()

    def swipe_finger(self, start, end, *, long_press=False):
        """Move a touch point from `start` to `end`. With `long_press`, first wait until the drag has started."""
        session = self.page.context.new_cdp_session(self.page)

        def dispatch_touch(kind, *points):
            session.send(
                "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y} for x, y in points]}
            )

        dispatch_touch("touchStart", start)
        if long_press:
            expect(self.page.locator(".card.dragging")).to_be_visible()
        for step in range(1, 7):
            dispatch_touch("touchMove", [a + (b - a) * step / 6 for a, b in zip(start, end, strict=True)])
        dispatch_touch("touchEnd")

    def revise_answer(self, patient):
        self.page.keyboard.press("h")
        self.page.get_by_label(f"Revise {patient}").press("Enter")
        expect(self.page.locator("#history")).to_be_hidden()

    def wait_until_saved(self, answer_count):
        """Wait for `answer_count` in the header, which is rendered after a complete synchronization."""
        expect(self.page.locator("#answer-count")).to_have_text(f"{answer_count} answered")

    def submit_answer(self):
        previous_patient = self.patient
        self.page.keyboard.press("Enter")
        expect(self.page.locator("#patient")).not_to_have_text(previous_patient)

    def answer_question(self):
        """Rank the first two cards and submit. Return the expected tiers by the query patient's alias."""
        expected_answers = {self.patient: [[alias] for alias in self.aliases[:2]]}
        self.page.keyboard.type("12")
        self.submit_answer()
        return expected_answers


def get_history(server, cohort, name="doctor"):
    with server.create_client(name, "clinician", cohort) as api:
        return assert_success(api.get(f"/cohorts/{cohort}/questions/history"))["questions"]


def assert_answers_stored(server, cohort, expected_answers, name="doctor"):
    """Wait until the account's history equals `expected_answers`: tiers by patient alias, or None for a skip."""

    def to_sets(tiers):
        return tiers and list(map(set, tiers))

    def get_stored_answers():
        return {question["patient"]: to_sets(question["tiers"]) for question in get_history(server, cohort, name)}

    wait_until(
        lambda: get_stored_answers() == {patient: to_sets(tiers) for patient, tiers in expected_answers.items()},
        timeout_seconds=30,
    )
