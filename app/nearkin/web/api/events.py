"""REST routes for cohorts that are built from health record events."""

from collections.abc import Iterator
from typing import IO, Annotated, Any

from fastapi import APIRouter, Body, Query, Response, UploadFile
from pydantic import BaseModel, ConfigDict, FailFast, Field

from nearkin.core.errors import NotFoundError
from nearkin.core.string_types import NameText
from nearkin.events.design.code_search import CodeMatch
from nearkin.events.design.design import EventSelection, StudyDesign
from nearkin.events.features.scoring_input import RawPatient
from nearkin.events.readers.layout import RecordLayout
from nearkin.services.cohorts.cohorts import CohortSummary
from nearkin.services.events import appending, planning, scoring, uploads
from nearkin.services.events import summary as summary_service
from nearkin.services.events.appending import EventUpdateResult
from nearkin.services.events.planning import DesignPreview, EventUploadView
from nearkin.services.events.scoring import EventScoringResult
from nearkin.services.events.summary import EventSummary
from nearkin.services.sources import FEATURE_SOURCES
from nearkin.web.api.tables import DryRun, update_table_etag
from nearkin.web.dependencies import AdminAccount, ContextDependency, RiskReaderAccount, ServedVersion
from nearkin.web.preconditions import TABLE_ETAG, ExpectedVersions

router = APIRouter(tags=["Events"])


class DesignPreviewRequest(BaseModel):
    """A study design and an event selection to preview."""

    model_config = ConfigDict(extra="forbid")

    design: StudyDesign | None = Field(None, description="If null, the upload's suggested design is used.")
    events: EventSelection | None = Field(
        None, description="The format of a cohort's `settings.events`. If null, the upload's suggestion is used."
    )


class EventCohortRequest(BaseModel):
    """The name, study design and settings of a cohort to build from an upload."""

    model_config = ConfigDict(extra="forbid")

    name: NameText
    design: StudyDesign | None = Field(None, description="If null, the upload's suggested design is used.")
    settings: dict[str, Any] = Field({}, description="The cohort's settings. The observation window is in `events`.")


def _iter_named_streams(files: list[UploadFile]) -> Iterator[tuple[str, IO[bytes]]]:
    return ((file.filename or "", file.file) for file in files)


@router.post("/event-uploads", status_code=201)
def upload_records(context: ContextDependency, _: AdminAccount, file: list[UploadFile]) -> EventUploadView:
    """Upload event tables, OMOP or MEDS files: repeat `file`, or send one zip.

    The upload is deleted when a cohort is created from it, or after two idle hours.
    """
    return planning.build_upload_view(uploads.receive_upload(context, _iter_named_streams(file)))


@router.put("/event-uploads/{upload_id}/layout")
def update_layout(context: ContextDependency, _: AdminAccount, upload_id: str, layout: RecordLayout) -> EventUploadView:
    """Parse the upload's files again with the given layout."""
    return planning.update_layout(context, upload_id, layout)


@router.get("/event-uploads/{upload_id}/codes")
def find_codes(
    context: ContextDependency,
    _: AdminAccount,
    upload_id: str,
    search: Annotated[str, Query(min_length=1, max_length=200)],
) -> list[CodeMatch]:
    """Return the codes, ancestors and groups whose name or code contains every word of `search`."""
    return planning.find_codes(context, upload_id, search)


@router.post("/event-uploads/{upload_id}/preview")
def preview_design(
    context: ContextDependency, _: AdminAccount, upload_id: str, preview_request: DesignPreviewRequest
) -> DesignPreview:
    """Return the exclusions of each step, the cases and controls, and the window's contents. Nothing is stored."""
    return planning.preview_design(context, upload_id, preview_request.design, preview_request.events)


@router.post("/event-uploads/{upload_id}/cohort", status_code=202)
def create_cohort_from_events(
    context: ContextDependency, admin: AdminAccount, upload_id: str, cohort: EventCohortRequest
) -> CohortSummary:
    """Store the patients and their events before the index date, delete the upload, and build in the background."""
    return planning.create_cohort(context, admin, upload_id, cohort.name, cohort.design, cohort.settings)


@router.delete("/event-uploads/{upload_id}", status_code=204)
def discard_upload(context: ContextDependency, _: AdminAccount, upload_id: str) -> None:
    """Delete the upload and its files without creating a cohort."""
    with uploads.open_upload(context, upload_id) as upload:
        upload.delete_files()


@router.get("/cohorts/{cohort_id}/events")
def describe_events(context: ContextDependency, _: AdminAccount, cohort_id: str) -> EventSummary:
    """Return the cohort's study design, its exclusions, and the codes that the last build used and omitted."""
    if (summary := summary_service.get_event_summary(context, cohort_id)) is None:
        raise NotFoundError("This cohort was not made from events.")
    return summary


@router.post("/cohorts/{cohort_id}/events", status_code=202, dependencies=TABLE_ETAG)
def add_records(
    context: ContextDependency,
    admin: AdminAccount,
    cohort_id: str,
    file: list[UploadFile],
    expected_versions: ExpectedVersions,
    response: Response,
    dry_run: DryRun = False,
) -> EventUpdateResult:
    """Import files in the cohort's original layout, under the same design. Send each patient's complete record.

    New patients are added. For an existing patient, the events are replaced and the outcome is recorded.
    """
    result = appending.add_records(
        context, admin, cohort_id, _iter_named_streams(file), dry_run=dry_run, expected_versions=expected_versions
    )
    return update_table_etag(response, result)


@router.post("/cohorts/{cohort_id}/score/events")
def score_from_events(
    context: ContextDependency,
    _: RiskReaderAccount,
    version: ServedVersion,
    cohort_id: str,
    patients: Annotated[list[RawPatient], FailFast(), Body(embed=True, min_length=1)],
) -> EventScoringResult:
    """Return the risks of patients outside the cohort from their raw events, in request order. Nothing is stored."""
    return scoring.score_patients(context, cohort_id, patients, version, FEATURE_SOURCES)
