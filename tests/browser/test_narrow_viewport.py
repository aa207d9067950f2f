"""No admin page is wider than a phone's viewport. Wide tables scroll inside their own container."""

from playwright.sync_api import expect

from nearkin.services.imaging import storage
from tests.browser.test_admin_edits import set_csv_files
from tests.concepts.uploads import generate_nested_records, learn_concepts, upload_records
from tests.imaging.samples import generate_gray_matter_scan
from tests.support import assert_success, generate_cohort_table, wait_until

VIEWPORT = {"width": 390, "height": 800}
LONG_NAME = "Northern_regional_cardiometabolic_registry_2019_2026_extract"
LONG_COLUMN = "estimated_glomerular_filtration_rate_ckd_epi_at_baseline"
LONG_OUTCOME = "major_adverse_cardiovascular_event_within_five_years"
LONG_ACCOUNT = "alexandra.konstantinopoulou@cardiology.example.org"

# Opens every <details>, and lists the outermost elements that extend past the viewport.
MEASURE_OVERFLOW = """() => {
  for (const details of document.querySelectorAll("details")) details.open = true;
  const { scrollWidth, clientWidth } = document.documentElement;
  const dialog = document.querySelector("dialog[open]");
  if (dialog?.scrollWidth > dialog?.clientWidth) return ["dialog"];
  if (scrollWidth <= clientWidth) return [];
  const isOutside = (node) => node.getBoundingClientRect().right > clientWidth;
  const nodes = [...document.querySelectorAll("body *:not(.scrollable *, .tabs *)")];
  const outermost = nodes.filter((node) => isOutside(node) && !isOutside(node.parentElement));
  return [scrollWidth, ...outermost.slice(0, 4).map((node) => node.outerHTML.slice(0, 110))];
}"""


def wait_for_job(admin, path):
    wait_until(lambda: assert_success(admin.get(path))["progress"] is None)


def create_table_cohort(server, admin, table):
    """Return the path of a new cohort with scans, answers, a factor ranking, a quality estimate and two versions."""
    outcome_settings = {LONG_OUTCOME: {"adverse": "ill", "horizon": "5 years"}}
    cohort_id = admin.build_cohort(
        table, outcome=LONG_OUTCOME, form={"name": LONG_NAME}, method="paper", outcomes=outcome_settings
    )
    cohort = f"/cohorts/{cohort_id}"
    scans = [
        ("file", (f"{name}/grey_matter_{LONG_NAME}.nii", generate_gray_matter_scan(0))) for name in ("P000", "P999")
    ]
    assert_success(admin.post(f"{cohort}/scans/uploads", files=scans))
    wait_for_job(admin, f"{cohort}/scans/progress")
    admin.wait_for_build(cohort_id)
    with server.create_client(LONG_ACCOUNT, "clinician", cohort_id) as doctor:
        for _ in range(2):
            assert_success(admin.post(f"{cohort}/versions", json={"note": LONG_NAME}))
            for _ in range(2):
                assert_success(doctor.submit_answer(doctor.get_next_question(cohort_id)))
    for analysis in ("factors", "quality"):
        assert_success(admin.post(f"{cohort}/{analysis}"))
        wait_for_job(admin, f"{cohort}/{analysis}")
    return cohort


def test_admin_pages_do_not_overflow_phone_viewport(server, admin, open_page, monkeypatch, tmp_path):
    monkeypatch.setattr(storage, "REBUILD_DELAY_SECONDS", 0)
    table = generate_cohort_table(known_count=50).rename(columns={"bmi": LONG_COLUMN, "outcome": LONG_OUTCOME})
    cohort = create_table_cohort(server, admin, table)
    patients, events = generate_nested_records(600)
    events = events.replace({"Ulcer": LONG_COLUMN})
    event_cohort_id = upload_records(admin, patients, events)
    assert learn_concepts(admin, event_cohort_id)["rules"]

    page = open_page(server.create_sign_in_link("admin", "admin", next_path=cohort), viewport=VIEWPORT)
    paths = page.locator(".tabs a, .site-header nav a").evaluate_all("links => links.map((link) => link.pathname)")
    paths += [f"{cohort}/patients/P055", f"{cohort}/data?patient=P001", "/", "/upload", "/upload/events"]
    paths += [f"/cohorts/{event_cohort_id}/{tab}" for tab in ("events", "concepts", "patients/P0009")]
    overflows = {}
    for index, path in enumerate(dict.fromkeys(paths)):
        assert page.goto(server.root_url + path).ok, path
        if path == "/upload":
            set_csv_files(page, **{LONG_NAME: table})
        if path == "/upload" or path.endswith("/data"):
            page.get_by_label("Add a filter").select_option(LONG_COLUMN)
            expect(page.locator("#plan-filters li")).to_be_visible()
        if path.endswith("/data"):
            set_csv_files(page, **{LONG_NAME: table[["patient_id", LONG_OUTCOME]].fillna("ill").replace("well", "ill")})
            expect(page.locator("#rows-actions")).to_be_visible()
        elif "?patient" in path:
            expect(page.locator("#patient")).to_be_visible()
        elif path == "/upload/events":
            set_csv_files(page, patients=patients, events=events)
            expect(page.locator("#preview table").first).to_be_visible()
        if overflow := page.evaluate(MEASURE_OVERFLOW):
            overflows[path] = overflow
        page.screenshot(path=tmp_path / f"{index:02}.png", full_page=True)
    assert not overflows, "\n".join(f"{path}: {overflow}" for path, overflow in overflows.items())
