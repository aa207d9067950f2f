"""Accessibility checks with axe-core."""

from axe_playwright_python.sync_playwright import Axe


def assert_accessible(page):
    """Assert that `page` has no serious or critical violation in either color scheme."""
    failures = []
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        for violation in Axe().run(page).response["violations"]:
            if violation["impact"] in ("serious", "critical"):
                failures += [f"{theme}: {node['target']} {node['failureSummary']}" for node in violation["nodes"][:3]]
    assert not failures, "\n".join(failures)
