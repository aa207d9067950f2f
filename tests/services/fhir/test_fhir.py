"""FHIR responses, parsed by the SMART R4 client, whose models reject unknown, mistyped and missing elements."""

import os
import re
import subprocess
import sys

import pytest
from fhirclient.client import FHIRClient
from fhirclient.models.bundle import Bundle
from fhirclient.models.capabilitystatement import CapabilityStatement
from fhirclient.models.operationoutcome import OperationOutcome
from fhirclient.models.riskassessment import RiskAssessment

from tests.support import PROJECT_ROOT, ApiClient, assert_success, generate_cohort_table


def list_subject_ids(response):
    return [entry.resource.subject.identifier.value for entry in Bundle(assert_success(response)).entry or []]


def test_fhir_read_search_and_paging_match_rest_risks(server, admin):
    table = generate_cohort_table()
    table.loc[59, "patient_id"] = "12/34, b"
    cohort = admin.build_cohort(table, outcomes={"outcome": {"adverse": "well", "horizon": "5 years"}})
    client, base_path = server.create_client("ward", "client", cohort), f"/cohorts/{cohort}/fhir"
    smart_server = FHIRClient({"app_id": "ward", "api_base": f"{server.root_url}/api/v1{base_path}"}).server
    smart_server.session.trust_env = False
    smart_server.session.headers["Authorization"] = client.headers["Authorization"]

    assert CapabilityStatement(assert_success(client.get(f"{base_path}/metadata"))).fhirVersion == "4.0.1"
    [assessment] = RiskAssessment.where({"patient": "Patient/P040"}).perform_resources_iter(smart_server)
    assert (assessment.status, assessment.subject.reference) == ("preliminary", "Patient/P040")
    assert assessment.prediction[0].outcome.text == "outcome is well within 5 years"
    assert RiskAssessment.read(assessment.id, smart_server).as_json() == assessment.as_json()
    assert list_subject_ids(client.get(f"{base_path}/RiskAssessment", params={"subject": r"P001,12/34\, b"})) == [
        "P001",
        "12/34, b",
    ]
    assert list_subject_ids(
        client.post(f"{base_path}/RiskAssessment/_search", data={"patient:identifier": "P002"})
    ) == ["P002"]
    assert list_subject_ids(client.get(f"{base_path}/RiskAssessment", params={"patient": "nobody"})) == []

    version = assert_success(admin.post(f"/cohorts/{cohort}/versions"))["published"]
    expected = client.get_risks(cohort).query("level == 'well'").set_index("patient_id")
    assessments, page_url = [], f"{base_path}/RiskAssessment?_count=25"
    while page_url:
        bundle = Bundle(assert_success(client.get(page_url)))
        assessments += [entry.resource for entry in bundle.entry]
        page_url = next((link.url for link in bundle.link if link.relation == "next"), None)
        assert_success(admin.submit_answer(admin.get_next_question(cohort)))
        assert_success(admin.post(f"/cohorts/{cohort}/versions"))
    assert [item.subject.identifier.value for item in assessments] == list(expected.index)
    assert {(item.status, item.meta.versionId) for item in assessments} == {("final", str(version))}
    percentages = [item.prediction[0].probabilityDecimal for item in assessments]
    assert percentages == pytest.approx(list(100 * expected.risk), abs=1e-4)
    assert [item.prediction[0].rationale.startswith("Known") for item in assessments] == list(expected.basis == "known")
    versioned_response = client.get(f"{base_path}/RiskAssessment/{assessment.id}/_history/{version}")
    assert (versioned_response.headers["etag"], assert_success(versioned_response)) == (
        f'W/"{version}"',
        assessments[40].as_json(),
    )


@pytest.mark.parametrize("database_url", [None])
def test_fhir_errors_are_operation_outcomes(server, cohort):
    client = server.create_client("ward", "client", cohort)
    for api, path, status, code in [
        (ApiClient(server.root_url, "wrong"), "RiskAssessment", 401, "login"),
        (server.create_client("doctor", "clinician", cohort), "RiskAssessment", 403, "forbidden"),
        (client, "RiskAssessment/absent", 404, "not-found"),
        (client, "Observation", 404, "not-found"),
        (client, "RiskAssessment?patinet=P001", 400, "invalid"),
        (client, "RiskAssessment?patient=", 400, "invalid"),
        (client, "RiskAssessment?_count=many", 400, "invalid"),
        (client, "RiskAssessment?version=x", 400, "invalid"),
        (client, "RiskAssessment?_format=xml", 406, "not-supported"),
    ]:
        response = api.get(f"/cohorts/{cohort}/fhir/{path}")
        assert (response.status_code, response.headers["content-type"]) == (status, "application/fhir+json"), path
        assert OperationOutcome(response.json()).issue[0].code == code


@pytest.mark.parametrize("database_url", [None])
def test_rest_guide_examples_run(server, admin, cohort, tmp_path):
    guide = (PROJECT_ROOT / "docs" / "rest.md").read_text()
    guide = guide.replace("http://127.0.0.1:8000", server.root_url).replace("COHORT_ID", cohort)
    generate_cohort_table().to_csv(tmp_path / "cohort.csv", index=False)

    def run_examples(api, section, language, *command):
        script = "".join(re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL))
        token = api.headers["authorization"].removeprefix("Bearer ")
        variables = {"COHORT": f"{server.root_url}/api/v1/cohorts/{cohort}", "TOKEN": token, "no_proxy": "127.0.0.1"}
        command_line = [*command, script.replace("curl ", "curl --fail --silent ")]
        return subprocess.check_output(command_line, env=os.environ | variables, cwd=tmp_path, text=True)

    client, (reading_section, creation_section) = (
        server.create_client("ward", "client", cohort),
        guide.split("## Making a cohort"),
    )
    assert run_examples(client, reading_section, "python", sys.executable, "-c").count("outcome is") >= 62
    assert '"RiskAssessment"' in run_examples(client, reading_section, "sh", "sh", "-ec")
    assert '"name":"Example"' in run_examples(admin, creation_section, "sh", "sh", "-ec")


def test_row_numbers_are_not_patient_references(admin):
    cohort = admin.build_cohort(generate_cohort_table().drop(columns="patient_id"), form={"id_column": ""})
    path = f"/cohorts/{cohort}/fhir/RiskAssessment"
    response = admin.get(path)
    assessment = Bundle(assert_success(response)).entry[29].resource
    assert "Patient" not in response.text
    assert assessment.subject.identifier.as_json() == {"system": f"urn:nearkin:cohort:{cohort}", "value": "row-30"}
    assert list_subject_ids(admin.get(path, params={"_id": assessment.id})) == ["row-30"]
    for query in ({"patient": "Patient/30"}, {"subject": "30"}, {"patient:identifier": "30"}):
        for response in (admin.get(path, params=query), admin.post(f"{path}/_search", data=query)):
            assert response.status_code == 400
            assert "no patient ids" in OperationOutcome(response.json()).issue[0].diagnostics


@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize("method", ["full", "paper"])
def test_rationale_names_similar_patients_only_if_they_contributed(admin, method):
    table = generate_cohort_table(160, 40)
    table.loc[80:, ["age", "glucose (mg/dL)", "bmi"]] += 500  # a separate cluster, in which no outcome is known
    table.loc[80:, "smoking"] = "pipe"
    cohort = admin.build_cohort(table, method=method)
    bundle = Bundle(assert_success(admin.get(f"/cohorts/{cohort}/fhir/RiskAssessment", params={"_count": 160})))
    rationales = [entry.resource.prediction[0].rationale for entry in bundle.entry]
    assert any("similar patients" in rationale for rationale in rationales[40:80])
    assert not any("similar patients" in rationale for rationale in rationales[80:])
    assert not any("orderings" in rationale for rationale in rationales)
    expected_prefix = "Predicted from the patient's findings." if method == "full" else "Base rate"
    assert all(rationale.startswith(expected_prefix) for rationale in rationales[80:])
