"""REST routes that explain a patient's risks."""

from typing import Annotated, Any

from fastapi import APIRouter, Body

from nearkin.pipeline import explanations
from nearkin.pipeline.explanations import PatientExplanation
from nearkin.services.accounts import permissions
from nearkin.services.predictions import risks
from nearkin.web.dependencies import ContextDependency, RiskReaderAccount, ServedVersion

router = APIRouter(prefix="/cohorts/{cohort_id}", tags=["Risks"])


@router.get("/patients/{patient_id:path}/explanation")
def explain_patient(
    context: ContextDependency, account: RiskReaderAccount, version: ServedVersion, cohort_id: str, patient_id: str
) -> PatientExplanation:
    """Return the features that contribute most to the risks, and the effect of answers.

    Only an admin receives stored values and similar patients.
    """
    patients, predictor = risks.load_predictor(context, cohort_id, version)
    explanation = explanations.explain_cohort_patient(
        predictor, risks.get_patient_position(patients, patient_id, version)
    )
    if permissions.can_read_patient_records(account):
        return explanation
    return explanations.redact_explanation(explanation, keep_values=False)


@router.post("/score/explanation")
def explain_external_sample(
    context: ContextDependency,
    account: RiskReaderAccount,
    version: ServedVersion,
    cohort_id: str,
    patient: Annotated[dict[str, Any], Body(embed=True)],
) -> PatientExplanation:
    """Explain the risks of one patient outside the cohort. Send `patient` in the format used for scoring."""
    explanation = explanations.explain_external_sample(risks.load_predictor(context, cohort_id, version)[1], patient)
    if permissions.can_read_patient_records(account):
        return explanation
    return explanations.redact_explanation(explanation, keep_values=True)
