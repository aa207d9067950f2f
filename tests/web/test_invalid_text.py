"""Strings that a database cannot store cause a 4xx response, never a 500."""

import json
import re

import pytest

from tests.compatibility.installation import build_scan_upload
from tests.support import assert_error_response, assert_success, generate_cohort_table

NUL_TEXT, SURROGATE_TEXT = "a\0b", "a\ud800b"


def test_scan_upload_rejects_nul_in_continues(admin, cohort, database_url):
    response = admin.post(
        f"/cohorts/{cohort}/scans/uploads", data={"continues": NUL_TEXT}, files=build_scan_upload(100)
    )
    assert_error_response(response, *((422, "NUL") if database_url else (404,)))


def iter_invalid_requests(document, operation):
    """Yield the arguments of requests that each have invalid text in one query, form or JSON field."""
    for parameter in operation.get("parameters", []):
        if parameter["in"] == "query":
            yield {"params": {parameter["name"]: NUL_TEXT}}
    for media_type, content in operation.get("requestBody", {}).get("content", {}).items():
        reference = re.search(r"schemas/([\w-]+)", json.dumps(content["schema"]))
        schema = document["components"]["schemas"][reference[1]] if reference else {}
        for name in schema.get("properties", {}):
            if media_type == "application/json":
                for text in (NUL_TEXT, SURROGATE_TEXT):
                    yield {"content": json.dumps({name: text}), "headers": {"Content-Type": media_type}}
            else:
                files = {"file": ("cohort.csv", generate_cohort_table().to_csv(index=False))}
                yield {"data": {"name": "Synthetic", name: NUL_TEXT}, "files": files}


def test_routes_return_no_server_error_for_invalid_text(server, admin, cohort):
    document = assert_success(admin.get(f"{server.root_url}/openapi.json"))
    values = {
        "cohort_id": cohort,
        "patient_id": "P001",
        "question_id": admin.get_next_question(cohort)["id"],
        "name": "doctor",
    }
    server.ensure_account("doctor", "clinician", cohort)
    statuses = []
    for template, operations in document["paths"].items():
        path = re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], "1"), template)
        for method, operation in operations.items():
            for arguments in iter_invalid_requests(document, operation):
                status = admin.request(method, server.root_url + path, **arguments).status_code
                statuses.append((status, method, template, arguments))
    assert len(statuses) > 150
    assert [request for request in statuses if request[0] >= 500] == []


@pytest.mark.parametrize("database_url", [None])
def test_json_body_accepts_surrogate_pair(admin, cohort):
    body, headers = json.dumps({"name": "Ward \U0001f3e5"}), {"Content-Type": "application/json"}
    assert assert_success(admin.patch(f"/cohorts/{cohort}", content=body, headers=headers))["name"] == "Ward \U0001f3e5"
