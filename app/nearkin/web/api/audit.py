"""REST routes that search and export the audit log."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse

from nearkin.services.reporting import audit_search
from nearkin.services.reporting.audit_search import AuditEventPage, AuditQuery
from nearkin.web.dependencies import AdminAccount, ContextDependency
from nearkin.web.rendering import build_download_headers

router = APIRouter(tags=["Audit"])


@router.get("/audit")
def search_audit_log(
    context: ContextDependency, _: AdminAccount, query: Annotated[AuditQuery, Query()]
) -> AuditEventPage:
    """Return the audit events that match the filters, newest first, in pages of 100."""
    return audit_search.search_events(context, query)


@router.get("/audit.csv", response_class=StreamingResponse, responses={200: {"content": {"text/csv": {}}}})
def export_audit_log(
    context: ContextDependency, _: AdminAccount, query: Annotated[AuditQuery, Query()]
) -> StreamingResponse:
    """Download every audit event that matches the filters, as CSV."""
    headers = build_download_headers("audit.csv")
    return StreamingResponse(audit_search.export_events_csv(context, query), headers=headers, media_type="text/csv")
