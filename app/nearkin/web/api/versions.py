"""REST routes that publish, compare and roll back model versions."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field

from nearkin.core.string_types import SingleLineText
from nearkin.services.cohorts import versions
from nearkin.services.cohorts.versions import VersionHistory
from nearkin.services.predictions import comparison
from nearkin.services.predictions.comparison import VersionComparison
from nearkin.web.dependencies import AdminAccount, ContextDependency, RiskReaderAccount, VersionNumber

router = APIRouter(prefix="/cohorts/{cohort_id}/versions", tags=["Versions"])


class PublicationRequest(BaseModel):
    """The version to publish, and a note about it."""

    model_config = ConfigDict(extra="forbid")

    version: VersionNumber | None = Field(None, description="By default, the latest. An earlier one rolls back.")
    note: SingleLineText = Field("", description="Visible to clients, so it must not identify a patient.")


@router.get("")
def list_versions(context: ContextDependency, _: RiskReaderAccount, cohort_id: str) -> VersionHistory:
    """Return the published version and the history of publications."""
    return versions.get_version_history(context, cohort_id)


@router.post("", status_code=201)
def publish_version(
    context: ContextDependency, admin: AdminAccount, cohort_id: str, publication: PublicationRequest | None = None
) -> VersionHistory:
    """Serve this version to clients for reading and scoring, while doctors continue to answer."""
    publication = publication or PublicationRequest()
    versions.publish_version(context, admin, cohort_id, publication.version, publication.note)
    return versions.get_version_history(context, cohort_id)


@router.delete("/published", status_code=204)
def serve_latest_version(context: ContextDependency, admin: AdminAccount, cohort_id: str) -> None:
    """Serve clients the latest version, which changes with every answer. They can still request a published one."""
    versions.serve_latest_version(context, admin, cohort_id)


@router.get("/comparison")
def compare_versions(
    context: ContextDependency,
    admin: AdminAccount,
    cohort_id: str,
    before: VersionNumber,
    after: Annotated[VersionNumber | None, Query(description="By default, the latest.")] = None,
) -> VersionComparison:
    """Return the differences in data, settings and risks between the versions `before` and `after`."""
    return comparison.compare_versions(context, admin, cohort_id, before, after)
