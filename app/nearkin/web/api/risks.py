"""REST routes for the risks of cohort patients and of external samples."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import FailFast

from nearkin.pipeline.csv_export import iter_csv_chunks
from nearkin.services.accounts import permissions
from nearkin.services.predictions import risks
from nearkin.services.predictions.risk_listing import OutcomeFilter, SearchText
from nearkin.services.predictions.risks import CohortRisks, Neighborhood, PatientRisks, ScoringResult
from nearkin.tables.schema.schema import Schema
from nearkin.web.dependencies import AdminAccount, ContextDependency, RiskReaderAccount, ServedVersion
from nearkin.web.rendering import build_download_headers

router = APIRouter(prefix="/cohorts/{cohort_id}", tags=["Risks"])


@router.get("/risks", response_model=CohortRisks, responses={200: {"content": {"text/csv": {}}}})
def get_cohort_risks(
    context: ContextDependency,
    _: RiskReaderAccount,
    version: ServedVersion,
    cohort_id: str,
    output_format: Annotated[Literal["json", "csv"], Query(alias="format")] = "json",
    offset: Annotated[int, Query(ge=0, lt=2**31, description="JSON only: the number of patients to skip.")] = 0,
    limit: Annotated[int | None, Query(ge=1, lt=2**31, description="JSON only: the maximum patient count.")] = None,
    search: Annotated[SearchText, Query(description="Only patients whose id or alias contains this text.")] = "",
    show: Annotated[
        OutcomeFilter, Query(description="`known`: every outcome is on record. `unknown`: the rest.")
    ] = "all",
) -> CohortRisks | StreamingResponse:
    """Return the risks of all matching patients. The CSV has a row for each patient, outcome and level."""
    predictor, matches = risks.select_patients(context, cohort_id, search, show, version)
    if output_format == "json":
        return risks.get_cohort_risks(predictor, matches, offset, limit)
    headers = {
        **build_download_headers(f"risks-{cohort_id}-v{predictor.version}.csv"),
        "Model-Version": str(predictor.version),
    }
    return StreamingResponse(
        iter_csv_chunks(predictor.iter_risk_frames(matches)), headers=headers, media_type="text/csv"
    )


@router.get("/patients/{patient_id:path}/risk", response_model=PatientRisks)
def get_patient_risk(
    context: ContextDependency, _: RiskReaderAccount, version: ServedVersion, cohort_id: str, patient_id: str
) -> Response:
    """Return the risks of one patient of the cohort, for every outcome."""
    # If the model were returned, FastAPI would validate it again, at the cost of another thread-pool hop.
    patient_risks = risks.get_patient_risks(context, cohort_id, patient_id, version)
    return Response(patient_risks.model_dump_json(), media_type="application/json")


@router.get("/patients/{patient_id:path}/neighbors")
def get_patient_neighbors(
    context: ContextDependency, _: AdminAccount, version: ServedVersion, cohort_id: str, patient_id: str
) -> Neighborhood:
    """Return the patient's row of the similarity matrix S. Admins only, since it identifies similar patients."""
    return risks.get_neighborhood(context, cohort_id, patient_id, version)


@router.get("/schema")
def get_input_schema(
    context: ContextDependency, account: RiskReaderAccount, version: ServedVersion, cohort_id: str
) -> Schema:
    """Return the columns that scoring requires, with their ranges and levels, and the outcome definitions."""
    schema = risks.get_input_schema(context, cohort_id, version)
    return schema if permissions.can_read_patient_records(account) else risks.redact_schema(schema)


@router.post("/score")
def score_patients(
    context: ContextDependency,
    _: RiskReaderAccount,
    version: ServedVersion,
    cohort_id: str,
    patients: Annotated[list[dict[str, Any]], FailFast(), Body(embed=True, min_length=1)],
) -> ScoringResult:
    """Return the risks of patients outside the cohort, in request order. Send every column, with `null` if missing."""
    return risks.score_patients(context, cohort_id, patients, version)
