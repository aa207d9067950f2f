"""Pages for the cohort list, the table upload, and a cohort's Risks, Data, People and Settings tabs."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from nearkin.db.models.cohorts import CohortStatus
from nearkin.pipeline.prediction import apply_outcome_settings
from nearkin.services import audit
from nearkin.services.accounts import accounts
from nearkin.services.cohorts import cohorts
from nearkin.services.predictions import risks
from nearkin.services.predictions.risk_listing import RiskListingQuery, build_risk_listing
from nearkin.web.dependencies import AdminAccount, ContextDependency, MemberAccount
from nearkin.web.rendering import render_page

router = APIRouter()


@router.get("/")
def render_home_page(request: Request, context: ContextDependency, account: MemberAccount) -> Response:
    """Render the list of the cohorts that the caller can access."""
    return render_page(request, "home.html", cohorts=cohorts.list_accessible_cohorts(context, account))


@router.get("/upload")
def render_upload_page(request: Request, _: AdminAccount) -> Response:
    """Render the form that creates a cohort from a table."""
    return render_page(request, "upload.html")


@router.get("/cohorts/{cohort_id}")
def render_risks_page(
    request: Request,
    context: ContextDependency,
    _: AdminAccount,
    cohort_id: str,
    query: Annotated[RiskListingQuery, Query()],
) -> Response:
    """Render the Risks tab, or the build's progress if the cohort is not ready."""
    cohort = cohorts.get_summary(context, cohort_id)
    if cohort.status is not CohortStatus.ready:
        return render_page(request, "cohort/building.html", cohort=cohort)
    patients, predictor = risks.load_predictor(context, cohort_id)
    table = build_risk_listing(patients, predictor, query)
    if query.search.strip():
        audit.update_audit_record(aliases=[row["alias"] for row in table.rows])
    return render_page(request, "cohort/risks.html", cohort=cohort, predictor=predictor, listing=table, query=query)


@router.get("/cohorts/{cohort_id}/data")
def render_data_page(request: Request, context: ContextDependency, _: AdminAccount, cohort_id: str) -> Response:
    """Render the Data tab, which edits the import plan and the rows."""
    return render_page(request, "cohort/data.html", cohort=cohorts.get_summary(context, cohort_id))


@router.get("/cohorts/{cohort_id}/people")
def render_members_page(request: Request, context: ContextDependency, _: AdminAccount, cohort_id: str) -> Response:
    """Render the People tab, which manages the cohort's members."""
    return render_page(
        request,
        "cohort/people.html",
        cohort=cohorts.get_summary(context, cohort_id),
        members=accounts.list_members(context, cohort_id),
        all_accounts=accounts.list_accounts(context),
        link_hours=context.settings.link_hours,
    )


@router.get("/cohorts/{cohort_id}/settings")
def render_settings_page(
    request: Request, context: ContextDependency, _: AdminAccount, cohort_id: str, saved: bool = False
) -> Response:
    """Render the Settings tab. `saved` shows the confirmation of an update."""
    cohort_settings = cohorts.get_settings(context, cohort_id)
    schema = apply_outcome_settings(cohorts.get_uploaded_schema(context, cohort_id), cohort_settings)
    cohort = cohorts.get_summary(context, cohort_id)
    return render_page(
        request, "cohort/settings.html", cohort=cohort, settings=cohort_settings, schema=schema, saved=saved
    )
