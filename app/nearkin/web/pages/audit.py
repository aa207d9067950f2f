"""The page that searches the audit log."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from nearkin.services.accounts import accounts
from nearkin.services.cohorts import cohorts
from nearkin.services.reporting import audit_search
from nearkin.services.reporting.audit_search import AuditQuery
from nearkin.web.dependencies import AdminAccount, ContextDependency
from nearkin.web.rendering import render_page

router = APIRouter()


@router.get("/audit")
def render_audit_page(
    request: Request, context: ContextDependency, admin: AdminAccount, query: Annotated[AuditQuery, Query()]
) -> Response:
    """Render one page of the audit events that match `query`."""
    return render_page(
        request,
        "audit.html",
        query=query,
        filters=query.model_dump(mode="json", exclude_defaults=True, exclude={"before"}),
        event_page=audit_search.search_events(context, query),
        accounts=accounts.list_accounts(context),
        cohort_names={cohort.id: cohort.name for cohort in cohorts.list_accessible_cohorts(context, admin)},
    )
