"""REST routes for the rules and code groups that are learned from a cohort's events."""

from typing import Annotated

from fastapi import APIRouter, Body, Response

from nearkin.concepts.settings import ConceptSettings
from nearkin.services import audit
from nearkin.services.concepts import service
from nearkin.services.concepts.service import ConceptStatus, ConceptUpdate, GroupUpdate
from nearkin.web.dependencies import AdminAccount, ContextDependency
from nearkin.web.rendering import build_download_headers

router = APIRouter(tags=["Concepts"], prefix="/cohorts/{cohort_id}/concepts")


@router.get("")
def get_concepts(context: ContextDependency, _: AdminAccount, cohort_id: str) -> ConceptStatus:
    """Return the rules, groups, network and curves, and the progress of learning.

    Rules are associations, not causes.
    """
    return service.get_concept_status(context, cohort_id)


@router.post("", status_code=202)
def learn_concepts(
    context: ContextDependency,
    admin: AdminAccount,
    cohort_id: str,
    changes: Annotated[ConceptSettings | None, Body()] = None,
) -> ConceptStatus:
    """Learn concepts in the background, with any given settings.

    Poll until `progress` is null. The model is then rebuilt.
    """
    service.start_learning(context, admin, cohort_id, changes.model_dump(exclude_unset=True) if changes else {})
    return service.get_concept_status(context, cohort_id)


@router.delete("/job", status_code=204)
def cancel_learning(context: ContextDependency, _: AdminAccount, cohort_id: str) -> None:
    """Cancel the learning job. The previous results and the settings are unchanged."""
    service.cancel_learning(context, cohort_id)


def _set_audit_action(update: ConceptUpdate, concept_kind: str) -> None:
    verbs = {"name": "rename", "rejected": "reject" if update.rejected else "restore"}
    if applied_verbs := [verb for field, verb in verbs.items() if field in update.model_fields_set]:
        audit.update_audit_record(action=f"{' and '.join(applied_verbs)} {concept_kind}")


@router.patch("/groups/{group_id}")
def update_group(
    context: ContextDependency, admin: AdminAccount, cohort_id: str, group_id: str, update: GroupUpdate
) -> ConceptStatus:
    """Rename, reject or restore a group. Rejecting it disables the rules that refer to it."""
    _set_audit_action(update, "group")
    service.update_concept(context, admin, cohort_id, group_id, update)
    return service.get_concept_status(context, cohort_id)


@router.patch("/rules/{rule_id}")
def update_rule(
    context: ContextDependency, admin: AdminAccount, cohort_id: str, rule_id: str, update: ConceptUpdate
) -> ConceptStatus:
    """Reject or restore a rule."""
    _set_audit_action(update, "rule")
    service.update_concept(context, admin, cohort_id, rule_id, update)
    return service.get_concept_status(context, cohort_id)


@router.get("/tables.sqlite", response_class=Response, responses={200: {"content": {"application/vnd.sqlite3": {}}}})
def download_tables(context: ContextDependency, _: AdminAccount, cohort_id: str) -> Response:
    """Download the SQLite tables `patients` and `history`, which each rule's SQL queries. They contain patient data."""
    headers = build_download_headers("concepts.sqlite")
    return Response(
        service.export_sqlite_database(context, cohort_id), media_type="application/vnd.sqlite3", headers=headers
    )
