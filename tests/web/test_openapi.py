"""Property-based tests with requests that schemathesis generates from the application's OpenAPI document.

Set NEARKIN_TEST_EXAMPLES, for example to 50, for more examples of each operation.
"""

import os
import re

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.compatibility.installation import build_scan_upload
from tests.support import assert_success

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
EXAMPLE_COUNT = int(os.environ.get("NEARKIN_TEST_EXAMPLES", 3))
DESTRUCTIVE_PATHS = ("/api/v1/cohorts/{cohort_id}/erasures", "/api/v1/cohorts/{cohort_id}")


def test_generated_requests_get_conforming_responses_without_500(server, admin, cohort, subtests):
    assert_success(admin.put(f"/cohorts/{cohort}/patients/P001/scans/T1", files=build_scan_upload(100)))
    assert_success(admin.submit_answer(question := admin.get_next_question(cohort)))
    assert_success(admin.post(f"/cohorts/{cohort}/versions"))
    [stored_scan] = assert_success(admin.get(f"/cohorts/{cohort}/scans"))["scans"]
    with server.context.get_cohort_cache(cohort).read_state() as state:
        alias = state.patients.aliases[1]
    # With generated path parameters, nearly every request would end in a 404.
    existing_parameters = {"cohort_id": cohort, "patient_id": "P001", "question_id": question["id"], "modality": "T1"}
    existing_parameters |= {"alias": alias, "assessment_id": alias, "scan_id": stored_scan["id"], "name": "doctor"}
    server.ensure_account("doctor", "clinician", cohort)
    schema = schemathesis.openapi.from_dict(assert_success(admin.get(f"{server.root_url}/openapi.json")))
    headers = {"Authorization": admin.headers["authorization"]}

    def fuzz_operation(operation):
        cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode])

        @given(cases, st.booleans())
        @settings(
            max_examples=EXAMPLE_COUNT,
            derandomize=True,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        def check_case(case, uses_generated_ids):
            fixed_parameters = {"cohort_id": cohort} if uses_generated_ids else existing_parameters
            case.path_parameters = {
                name: fixed_parameters.get(name, value) for name, value in (case.path_parameters or {}).items()
            }
            if "token_id" in case.path_parameters:
                case.path_parameters["token_id"] = f"{case.path_parameters['token_id']}0"  # not the one in use
            case.call_and_validate(base_url=server.root_url, headers=headers, checks=CHECKS, timeout=90)

        check_case()

    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 80
    for operation in sorted(
        operations, key=lambda item: (item.method != "get", item.method == "delete", item.path in DESTRUCTIVE_PATHS)
    ):
        with subtests.test(operation.label):
            fuzz_operation(operation)
    assert_success(admin.get("/cohorts"))  # the token remained valid, so the responses were not all 401


@pytest.mark.parametrize("database_url", [None])
def test_schema_names_have_no_module_prefix(server, admin):
    # If two models share a name, Pydantic prefixes both with their modules. FastAPI names `Body_*` by operationId.
    schemas = assert_success(admin.get(f"{server.root_url}/openapi.json"))["components"]["schemas"]
    assert [name for name in schemas if not re.fullmatch(r"[A-Z][A-Za-z]+|Body_\w+", name)] == []
