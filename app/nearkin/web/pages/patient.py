"""The page that explains one patient's risks."""

from fastapi import APIRouter, Request, Response

from nearkin.pipeline import explanations
from nearkin.services.cohorts import cohorts
from nearkin.services.imaging import catalog
from nearkin.services.predictions import risks
from nearkin.tables.parsing.outcomes import get_level_of_interest
from nearkin.web.dependencies import AdminAccount, ContextDependency
from nearkin.web.rendering import render_page

router = APIRouter()


@router.get("/cohorts/{cohort_id}/patients/{patient_id:path}")
def render_patient_page(
    request: Request, context: ContextDependency, _: AdminAccount, cohort_id: str, patient_id: str
) -> Response:
    """Render the patient's risks, explanation, scans and feature values at the latest version."""
    patients, predictor = risks.load_predictor(context, cohort_id)
    position = patients.get_position(patient_id)
    values = [column[position] for column in predictor.dataset.values]
    return render_page(
        request,
        "cohort/patient.html",
        cohort=cohorts.get_summary(context, cohort_id),
        patient_id=patient_id,
        alias=patients.aliases[position],
        explained=explanations.explain_cohort_patient(predictor, position),
        scans=catalog.list_patient_scans(context, cohort_id, patients.keys[position]),
        outcomes=predictor.schema.outcomes,
        headline_levels={
            outcome.name: outcome.levels[get_level_of_interest(outcome, labels)]
            for outcome, labels in zip(predictor.schema.outcomes, predictor.dataset.labels.T, strict=True)
        },
        findings=[
            pair for pair in zip(predictor.schema.columns, values, strict=True) if pair[1] or not pair[0].code_kind
        ],
    )
