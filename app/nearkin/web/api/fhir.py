"""REST routes that expose each cohort as a FHIR R4 server of RiskAssessment resources."""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request
from fastapi.responses import JSONResponse

from nearkin.core.errors import InputError
from nearkin.services.cohorts import versions
from nearkin.services.fhir import risk_assessment
from nearkin.services.fhir.risk_assessment import RiskAssessmentSet
from nearkin.web.dependencies import ContextDependency, RiskReaderAccount, ServedVersion
from nearkin.web.urls import API_PREFIX, build_absolute_url


class FhirResponse(JSONResponse):
    """A JSON response with the FHIR media type."""

    media_type = risk_assessment.MEDIA_TYPE


async def _require_json_format(requested_format: Annotated[str, Query(alias="_format")] = "json") -> None:
    if "json" not in requested_format:
        raise HTTPException(406, "Only JSON is served. Leave `_format` out.")


_ERROR_RESPONSE = {
    "description": "An OperationOutcome.",
    "content": {risk_assessment.MEDIA_TYPE: {"schema": {"type": "object"}}},
}
router = APIRouter(
    prefix="/cohorts/{cohort_id}/fhir",
    tags=["FHIR"],
    default_response_class=FhirResponse,
    dependencies=[Depends(_require_json_format)],
    responses=dict.fromkeys(("4XX", 503, 507), _ERROR_RESPONSE),
)

# For the OpenAPI document only. The handlers parse the query themselves, since FHIR parameters can repeat.
_SEARCH_PARAMETERS = [
    {"name": name, "in": "query", "schema": {"type": kind}, "description": description}
    for name, kind, description in [
        ("patient", "string", "`ID` or `Patient/ID`, or a comma-separated list of them."),
        (
            "_count",
            "integer",
            f"Per page: {risk_assessment.PAGE_SIZE} by default, and at most {risk_assessment.MAX_PAGE_SIZE:,}.",
        ),
    ]
]


def _build_base_url(request: Request, cohort_id: str) -> str:
    return build_absolute_url(request, f"{API_PREFIX}/cohorts/{cohort_id}/fhir")


async def _parse_search_parameters(request: Request) -> list[tuple[str, str]]:
    if request.headers.get("content-type", "").partition(";")[0] != "application/x-www-form-urlencoded":
        raise InputError("Send the search's parameters as application/x-www-form-urlencoded.")
    form = await request.form()
    if "version" in form:
        raise InputError("Send `version` in the address, not in the form.")
    return [*request.query_params.multi_items(), *((name, str(value)) for name, value in form.multi_items())]


def _build_etag_response(resource: risk_assessment.Resource) -> FhirResponse:
    return FhirResponse(resource, headers={"ETag": f'W/"{resource["meta"]["versionId"]}"'})


@router.get("/metadata")
def read_capabilities(
    request: Request, context: ContextDependency, _: RiskReaderAccount, cohort_id: str
) -> risk_assessment.Resource:
    """Return the CapabilityStatement of the cohort's FHIR server."""
    return risk_assessment.build_capability_statement(context, cohort_id, _build_base_url(request, cohort_id))


@router.get(
    "/RiskAssessment", response_model=risk_assessment.Resource, openapi_extra={"parameters": _SEARCH_PARAMETERS}
)
def search_assessments(
    request: Request, context: ContextDependency, _: RiskReaderAccount, version: ServedVersion, cohort_id: str
) -> FhirResponse:
    """Return a Bundle of matching RiskAssessments, paged by its `next` link. `probabilityDecimal` is a percentage."""
    query = request.query_params.multi_items()
    return FhirResponse(
        RiskAssessmentSet.from_cohort(context, cohort_id, version).search_assessments(
            _build_base_url(request, cohort_id), query
        )
    )


@router.post("/RiskAssessment/_search", response_model=risk_assessment.Resource)
def search_assessments_by_form(
    request: Request,
    context: ContextDependency,
    _: RiskReaderAccount,
    version: ServedVersion,
    cohort_id: str,
    query: Annotated[list[tuple[str, str]], Depends(_parse_search_parameters)],
) -> FhirResponse:
    """Search RiskAssessments with form-encoded parameters, which keeps patient ids out of the URL."""
    return FhirResponse(
        RiskAssessmentSet.from_cohort(context, cohort_id, version).search_assessments(
            _build_base_url(request, cohort_id), query
        )
    )


@router.get("/RiskAssessment/{assessment_id}", response_model=risk_assessment.Resource)
def read_assessment(
    context: ContextDependency, _: RiskReaderAccount, version: ServedVersion, cohort_id: str, assessment_id: str
) -> FhirResponse:
    """Return one RiskAssessment, with its model version as the `ETag`."""
    return _build_etag_response(
        RiskAssessmentSet.from_cohort(context, cohort_id, version).get_assessment(assessment_id)
    )


@router.get("/RiskAssessment/{assessment_id}/_history/{version_id}", response_model=risk_assessment.Resource)
def read_assessment_version(
    context: ContextDependency,
    reader: RiskReaderAccount,
    cohort_id: str,
    assessment_id: str,
    version_id: Annotated[int, Path(ge=1, lt=2**31)],
) -> FhirResponse:
    """Return one RiskAssessment at the model version `version_id`."""
    version = versions.resolve_version(context, reader, cohort_id, version_id)
    return _build_etag_response(
        RiskAssessmentSet.from_cohort(context, cohort_id, version).get_assessment(assessment_id)
    )
