"""What a release stored opens whole, and the names that it documented still exist."""

import json

import pandas as pd
import pytest

from nearkin.web.application import create_app
from tests.compatibility.complete_installation import ARCHIVES, answer_questions, fetch_response, restore_installation
from tests.compatibility.installation import STORED_DIRECTORY
from tests.compatibility.public_interface import describe_interface
from tests.concepts.uploads import learn_concepts
from tests.support import assert_success, run_test_server

parametrize_archives = pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
on_sqlite = pytest.mark.parametrize("database_url", [None])
# Release 0.2.0 did not list these three answers of the table cohort, whose query patients were corrected.
UNLISTED_ANSWERS = {13, 26, 27}
ANSWER_LISTING_PATHS = [f"/cohorts/c897d9f2d0b6f6b0/{name}" for name in ("answers", "activity", "questions/history")]
TOKEN_DAYS = "/paths//api/v1/tokens/post/requestBody/content/application/json/schema/anyOf/0/properties/days"
# Differences from each snapshot that have an upgrade step in the changelog.
DOCUMENTED_CHANGES = {"interface-0.2.0": [f"{TOKEN_DAYS}/default is 365, expected 0"]}
PROSE_KEYWORDS = {"title", "description", "summary", "examples", "tags"}


def list_differences(actual, expected, path=""):
    """Return each path at which `actual` lacks or contradicts `expected`. Extra keys are allowed; floats have 1e-4."""
    match expected:
        case {"pixels": pixels} if actual["pixels"] == pytest.approx(pixels, abs=2):  # Pillow's rounding varies
            return []
        case dict() if isinstance(actual, dict):
            missing = [f"{path}/{key} is missing" for key in expected.keys() - actual.keys()]
            shared_keys = expected.keys() & actual.keys()
            pairs = [(actual[key], expected[key], f"{path}/{key}") for key in shared_keys]
            return missing + [difference for pair in pairs for difference in list_differences(*pair)]
        case list() if isinstance(actual, list) and len(actual) == len(expected):
            return list_differences(dict(enumerate(actual)), dict(enumerate(expected)), path)
        case float() if actual == pytest.approx(expected, abs=1e-4):
            return []
    return [] if actual == expected else [f"{path} is {actual!r:.200}, expected {expected!r:.200}"]


def resolve_schema(node, document, is_property_map=False):
    """Return an OpenAPI `node` with references inlined, prose removed and parameters keyed by name."""
    if isinstance(node, list):
        return [resolve_schema(item, document) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return resolve_schema(document["components"]["schemas"][node["$ref"].rpartition("/")[2]], document)
    if isinstance(node.get("parameters"), list):
        node = node | {"parameters": {f"{item['in']} {item['name']}": item for item in node["parameters"]}}
    if isinstance(node.get("enum"), list):
        node = node | {"enum": {f"value {value}": True for value in node["enum"]}}
    return {
        key: resolve_schema(value, document, key == "properties" and not is_property_map)
        for key, value in node.items()
        if is_property_map or key not in PROSE_KEYWORDS | {"required"}
    }


def list_required_inputs(node, document, path=""):
    """Return the path of each parameter and body field that a request must supply."""
    if isinstance(node, list):
        node = {item.get("name", index) if isinstance(item, dict) else index: item for index, item in enumerate(node)}
    if not isinstance(node, dict):
        return set()
    if "$ref" in node:
        return list_required_inputs(document["components"]["schemas"][node["$ref"].rpartition("/")[2]], document, path)
    required = node.get("required")
    inputs = {path} if required is True else {f"{path}/{name}" for name in required or () if isinstance(required, list)}
    children = [(key, child) for key, child in node.items() if key != "responses"]
    return inputs.union(*(list_required_inputs(child, document, f"{path}/{key}") for key, child in children))


@parametrize_archives
def test_stored_installation_gives_recorded_responses(settings, archive):
    recorded = restore_installation(settings, archive)
    with run_test_server(settings, run_jobs=False) as server:
        differences = [
            difference
            for account, path, body, expected in recorded["exchanges"]
            if path not in ANSWER_LISTING_PATHS
            for difference in list_differences(fetch_response(server, account, path, body), expected, path)
        ]
    assert differences == []


def test_schema_0003_installation_lists_recorded_and_unlisted_answers(settings):
    exchanges = restore_installation(settings, STORED_DIRECTORY / "complete" / "schema-0003.zip")["exchanges"]
    recorded = {path: (account, expected) for account, path, _, expected in exchanges}
    with run_test_server(settings, run_jobs=False) as server:
        exports, activities, histories = (
            (fetch_response(server, recorded[path][0], path, None), recorded[path][1]) for path in ANSWER_LISTING_PATHS
        )
    actual_rows, expected_rows = (pd.DataFrame(export).drop(columns="in_use") for export in exports)
    assert set(actual_rows.answer) - set(expected_rows.answer) == UNLISTED_ANSWERS
    assert actual_rows[~actual_rows.answer.isin(UNLISTED_ANSWERS)].to_dict("list") == expected_rows.to_dict("list")
    actual, expected = activities
    assert actual["answers"] == expected["answers"] + len(UNLISTED_ANSWERS)
    assert {answer["at"] for answer in expected["timeline"]} < {answer["at"] for answer in actual["timeline"]}
    assert [doctor["trust"] for doctor in actual["doctors"]] == pytest.approx(
        [doctor["trust"] for doctor in expected["doctors"]], abs=1e-4
    )
    actual, expected = ({question["id"]: question for question in history["questions"]} for history in histories)
    assert list_differences(actual, expected) == []


@parametrize_archives
@on_sqlite
def test_stored_installation_rebuilds_to_same_risks_and_keeps_decisions(settings, archive):
    restore_installation(settings, archive)
    with run_test_server(settings) as server, server.create_client("admin", "admin") as admin:
        cohorts = {cohort["name"]: cohort["id"] for cohort in assert_success(admin.get("/cohorts"))}
        # The events cohort has tied distances, and which of those patients is a neighbour depends on the thread count.
        for cohort in (cohorts["table"], cohorts["imaging"]):
            expected = admin.get_risks(cohort).risk.tolist()
            assert_success(admin.post(f"/cohorts/{cohort}/rebuild"))
            admin.wait_for_build(cohort)
            assert admin.get_risks(cohort).risk.tolist() == pytest.approx(expected, abs=1e-4)
            answer_questions(server, cohort, 1)
        stored = assert_success(admin.get(f"/cohorts/{cohorts['events']}/concepts"))["findings"]
        relearned = learn_concepts(admin, cohorts["events"])
    decisions = [{rule["id"]: rule["accepted"] for rule in result["rules"]} for result in (stored, relearned)]
    assert decisions[0] == decisions[1]
    assert set(decisions[0].values()) == {True, False}


@on_sqlite
@pytest.mark.parametrize("snapshot", sorted(STORED_DIRECTORY.glob("interface-*.json")), ids=lambda path: path.stem)
def test_released_routes_commands_and_settings_still_exist(server, snapshot):
    released, current = json.loads(snapshot.read_text()), describe_interface(create_app(server.context))
    assert set(released["commands"]) <= set(current["commands"])
    assert set(released["settings"]) <= set(current["settings"])
    old, new = released["openapi"], current["openapi"]
    differences = list_differences(resolve_schema(new["paths"], new), resolve_schema(old["paths"], old), "/paths")
    assert differences == DOCUMENTED_CHANGES.get(snapshot.stem, [])
    for path, operations in old["paths"].items():
        kept_operations = {method: new["paths"][path][method] for method in operations}
        assert list_required_inputs(kept_operations, new, path) <= list_required_inputs(operations, old, path)
