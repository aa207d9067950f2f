"""REST routes for cohorts and their settings."""

from typing import Annotated

from fastapi import APIRouter, Body, Form, Response, UploadFile
from pydantic import BaseModel, ConfigDict, Field, Json

from nearkin.core.string_types import NameText
from nearkin.pipeline.settings import CohortSettings, parse_settings
from nearkin.services.cohorts import cohorts, tables
from nearkin.services.cohorts.cohorts import CohortSummary
from nearkin.services.cohorts.tables import CreatedCohort
from nearkin.tables.schema.plan import parse_plan
from nearkin.tables.schema.schema import ColumnKind
from nearkin.web.api.tables import PlanField, read_upload_bytes
from nearkin.web.dependencies import AdminAccount, ContextDependency, MemberAccount
from nearkin.web.preconditions import ExpectedVersions, set_etag

router = APIRouter(tags=["Cohorts"])


class SettingsChanges(BaseModel):
    """A partial update: any of the cohort's settings, and its name."""

    model_config = ConfigDict(extra="allow")

    name: NameText | None = Field(None, description="Renames the cohort in the same transaction.")


@router.post("/cohorts", status_code=202)
def create_cohort(
    context: ContextDependency,
    admin: AdminAccount,
    file: UploadFile,
    name: Annotated[NameText, Form()],
    id_column: Annotated[str | None, Form(description="If there is none, rows are numbered from 1.")] = None,
    outcome: Annotated[
        list[str] | None, Form(description="An outcome column; repeatable. An empty cell is an unknown outcome.")
    ] = None,
    ignore: Annotated[list[str] | None, Form(description="A column to exclude; repeatable.")] = None,
    confirm: Annotated[
        list[str] | None, Form(description="A column to keep even if leakage is suspected; repeatable.")
    ] = None,
    kinds: Annotated[
        Json[dict[str, ColumnKind]] | None, Form(description="JSON: column types that override the inferred ones.")
    ] = None,
    sheet: Annotated[str | None, Form(description="The sheet to read, if the file is a workbook.")] = None,
    plan: PlanField = "{}",
    settings: Annotated[str, Form(description="JSON: the cohort's initial settings.")] = "{}",
) -> CreatedCohort:
    """Validate the table, and build the cohort in the background. Poll it until its `status` is `ready`.

    Anything that `plan` and the other fields do not specify is inferred from the table.
    """
    import_plan = parse_plan(plan).apply_overrides(id_column=id_column, outcomes=outcome, sheet=sheet)
    for column, kind in (kinds or {}).items():
        import_plan = import_plan.update_columns([column], role=kind)
    import_plan = import_plan.update_columns(ignore or (), role="ignored").update_columns(confirm or (), confirmed=True)
    return tables.create_cohort_from_file(
        context, admin, name, read_upload_bytes(file), import_plan, parse_settings(settings)
    )


@router.get("/cohorts")
def list_cohorts(context: ContextDependency, account: MemberAccount) -> list[CohortSummary]:
    """List the cohorts that the caller can access."""
    return cohorts.list_accessible_cohorts(context, account)


@router.get("/cohorts/{cohort_id}")
def get_cohort(context: ContextDependency, _: MemberAccount, cohort_id: str) -> CohortSummary:
    """Return the cohort's summary, with its status and the progress of any build."""
    return cohorts.get_summary(context, cohort_id)


@router.patch("/cohorts/{cohort_id}")
def rename_cohort(
    context: ContextDependency, _: AdminAccount, cohort_id: str, name: Annotated[NameText, Body(embed=True)]
) -> CohortSummary:
    """Set the cohort's name, and return its summary."""
    cohorts.rename_cohort(context, cohort_id, name)
    return cohorts.get_summary(context, cohort_id)


@router.delete("/cohorts/{cohort_id}", status_code=204)
def delete_cohort(context: ContextDependency, _: AdminAccount, cohort_id: str) -> None:
    """Delete the cohort with its patients, answers and scans. This cannot be undone."""
    cohorts.delete_cohort(context, cohort_id)


@router.get("/cohorts/{cohort_id}/settings")
def get_settings(context: ContextDependency, _: AdminAccount, cohort_id: str, response: Response) -> CohortSettings:
    """Return the cohort's settings, with an `ETag` that an update can send as `If-Match`."""
    settings = cohorts.get_settings(context, cohort_id)
    set_etag(response, cohorts.hash_settings(settings))
    return settings


@router.patch("/cohorts/{cohort_id}/settings")
def update_settings(
    context: ContextDependency,
    admin: AdminAccount,
    cohort_id: str,
    changes: SettingsChanges,
    expected_versions: ExpectedVersions,
    response: Response,
) -> CohortSettings:
    """Update the given settings atomically. If the model depends on one, it is rebuilt with all answers kept."""
    settings = cohorts.update_settings(
        context, admin, cohort_id, changes.model_extra or {}, name=changes.name, expected_versions=expected_versions
    )
    set_etag(response, cohorts.hash_settings(settings))
    return settings


@router.post("/cohorts/{cohort_id}/rebuild", status_code=202)
def rebuild_cohort(context: ContextDependency, _: AdminAccount, cohort_id: str) -> CohortSummary:
    """Rebuild the model from the log. The cohort remains available; `progress` is null when the build ends."""
    cohorts.rebuild_cohort(context, cohort_id)
    return cohorts.get_summary(context, cohort_id)
