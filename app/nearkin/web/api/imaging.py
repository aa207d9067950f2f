"""REST routes for scan uploads, slices, the atlas, and scoring from scans."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Form, Query, Response, UploadFile
from pydantic import BaseModel, Json

from nearkin.db.models.imaging import ScanDecision
from nearkin.imaging.frame import Plane
from nearkin.imaging.limits import MAX_LABEL_TABLE_BYTES
from nearkin.imaging.slices import render_strip_png
from nearkin.services import audit
from nearkin.services.imaging import catalog, storage, summary, uploads
from nearkin.services.imaging.catalog import ScanView
from nearkin.services.imaging.summary import ScanJobStatus, ScanSummary
from nearkin.services.imaging.uploads import NamedStream, UploadReport
from nearkin.services.predictions.risks import ScoringResult
from nearkin.web.dependencies import AdminAccount, AnnotatorAccount, ContextDependency, RiskReaderAccount, ServedVersion

router = APIRouter(prefix="/cohorts/{cohort_id}", tags=["Scans"])

SlicePosition = Annotated[float, Query(ge=0, le=1, description="Increases towards the top, the front or the right.")]
SLICE_CACHE_CONTROL = "private, max-age=600"

_DECISION_ACTIONS = {
    ScanDecision.none: "undo scan decision",
    ScanDecision.align: "align scan",
    ScanDecision.accept: "accept scan",
    ScanDecision.leave_out: "leave scan out",
}


class PngResponse(Response):
    """A response with the PNG media type."""

    media_type = "image/png"


class UploadedAtlas(BaseModel):
    """The id and region names of an uploaded atlas."""

    id: str
    regions: tuple[str, ...]


def _list_named_streams(files: list[UploadFile]) -> list[NamedStream]:
    return [(file.filename or "The file", file.file) for file in files]


@router.put("/patients/{patient_id:path}/scans/{modality}")
def put_scan(
    context: ContextDependency, _: AdminAccount, cohort_id: str, patient_id: str, modality: str, file: list[UploadFile]
) -> ScanView:
    """Add or replace one scan. Send a header and image pair or a DICOM series as a zip, or repeat `file`."""
    with uploads.spool_files(context, _list_named_streams(file)) as files:
        return storage.import_scan(context, cohort_id, patient_id, modality, files)


@router.get("/patients/{patient_id:path}/scans/{modality}/slice.png", response_class=PngResponse)
def get_patient_slice(
    context: ContextDependency,
    _: AdminAccount,
    cohort_id: str,
    patient_id: str,
    modality: str,
    plane: Plane = "axial",
    position: SlicePosition = 0.5,
) -> PngResponse:
    """Return a slice with a card's default display settings: the patient's left is on the image's right.

    The header `Scan-Sides` labels the image's left, right, top and bottom, or is `unknown`.
    """
    key = catalog.get_patient_key(context, cohort_id, patient_id)
    [display], _revision = catalog.load_displays(context, cohort_id, [(key, modality)])
    return PngResponse(
        display.render_png(plane, position),
        headers={"Scan-Sides": ",".join(display.get_side_labels(plane) or ["unknown"])},
    )


@router.get("/cards/slices.png", response_class=PngResponse)
def get_card_slices(
    context: ContextDependency,
    _: AnnotatorAccount,
    cohort_id: str,
    scan: Annotated[
        list[str], Query(min_length=1, max_length=32, description="ALIAS:MODALITY, repeated for each card.")
    ],
    plane: Plane = "axial",
    position: SlicePosition = 0.5,
    revision: Annotated[str | None, Query(description="The scans' revisions, joined by commas.")] = None,
) -> PngResponse:
    """Return the slices of several cards, stacked vertically in one image. The default window is 0 to 191."""
    aliases, _colons, modalities = zip(*(item.partition(":") for item in scan), strict=True)
    keys = catalog.resolve_aliases(context, cohort_id, aliases)
    displays, current_revision = catalog.load_displays(context, cohort_id, list(zip(keys, modalities, strict=True)))
    headers = {"Cache-Control": SLICE_CACHE_CONTROL} if revision == current_revision else None
    return PngResponse(render_strip_png(displays, plane, position), headers=headers)


@router.post("/scans/uploads", status_code=202)
def upload_scans(
    context: ContextDependency,
    _: AdminAccount,
    cohort_id: str,
    file: list[UploadFile],
    modality: Annotated[str | None, Form(description="The modality of files whose names specify none.")] = None,
    replace: Annotated[bool, Form(description="Replace scans that patients already have.")] = False,
    more: Annotated[bool, Form(description="More files follow, in a request that `continues` this one.")] = False,
    continues: Annotated[str | None, Form(description="The id of an upload that was sent with `more`.")] = None,
) -> UploadReport:
    """Upload zips and up to 1,000 files, which a job matches to patients by name. Poll until `state` is `done`."""
    return uploads.receive_upload(
        context,
        cohort_id,
        _list_named_streams(file),
        modality=modality,
        replace=replace,
        upload_id=continues,
        has_more=more,
    )


@router.get("/scans/uploads/{upload_id}")
def get_upload_report(context: ContextDependency, _: AdminAccount, cohort_id: str, upload_id: str) -> UploadReport:
    """Return the state and results of a scan upload."""
    return uploads.get_upload_report(context, cohort_id, upload_id)


@router.delete("/scans/uploads/{upload_id}", status_code=204)
def discard_upload(context: ContextDependency, _: AdminAccount, cohort_id: str, upload_id: str) -> None:
    """Cancel an upload, or delete its report. Scans that it has already stored are kept."""
    uploads.discard_upload(context, cohort_id, upload_id)


@router.get("/scans")
def list_scans(context: ContextDependency, _: AdminAccount, cohort_id: str) -> ScanSummary:
    """List every scan with its usage, and the reports of uploads."""
    return summary.get_scan_summary(context, cohort_id)


@router.get("/scans/progress")
def get_scan_progress(context: ContextDependency, _: AdminAccount, cohort_id: str) -> ScanJobStatus:
    """Return the status of the cohort's background scan processing."""
    return summary.get_job_status(context, cohort_id)


@router.put("/scans/atlas")
def upload_atlas(
    context: ContextDependency, admin: AdminAccount, cohort_id: str, file: UploadFile, labels: UploadFile
) -> UploadedAtlas:
    """Set the atlas for region means: a label image in MNI space, and a table of its labels and their names."""
    from nearkin.services.imaging import measurement

    with uploads.spool_files(context, _list_named_streams([file])) as files:
        table = labels.file.read(MAX_LABEL_TABLE_BYTES + 1)
        atlas_id, regions = measurement.upload_atlas(context, admin, cohort_id, files, table)
    return UploadedAtlas(id=atlas_id, regions=regions)


@router.get("/scans/{scan_id}/overlay.png", response_class=PngResponse)
def get_scan_overlay(context: ContextDependency, _: AdminAccount, cohort_id: str, scan_id: str) -> PngResponse:
    """Return the registered scan under the outlines of the template's brain (orange) and white matter (blue)."""
    from nearkin.services.imaging import measurement

    return PngResponse(measurement.render_overlay(context, cohort_id, scan_id))


@router.patch("/scans/{scan_id}", status_code=204)
def set_scan_decision(
    context: ContextDependency,
    _: AdminAccount,
    cohort_id: str,
    scan_id: str,
    decision: Annotated[ScanDecision, Body(embed=True)],
) -> None:
    """Register the scan, accept it despite its flag, or exclude it from the features. `none` clears the decision."""
    audit.update_audit_record(action=_DECISION_ACTIONS[decision])
    storage.set_scan_decision(context, cohort_id, scan_id, decision)


@router.delete("/scans/{scan_id}", status_code=204)
def delete_scan(context: ContextDependency, _: AdminAccount, cohort_id: str, scan_id: str) -> None:
    """Delete one scan and its files."""
    storage.delete_scan(context, cohort_id, scan_id)


@router.post("/score/scans")
def score_from_scans(
    context: ContextDependency,
    _: RiskReaderAccount,
    version: ServedVersion,
    cohort_id: str,
    file: list[UploadFile],
    modality: Annotated[
        list[str] | None, Form(description="One for each file, unless the file names specify it.")
    ] = None,
    patient: Annotated[Json[dict[str, Any]] | None, Form(description="JSON: the table's columns, if any.")] = None,
) -> ScoringResult:
    """Return the risks of one patient outside the cohort. Nothing is stored.

    A scan that fails the registration quality check is rejected.
    """
    from nearkin.services.imaging import scoring

    with uploads.spool_files(context, _list_named_streams(file)) as files:
        return scoring.score_patient(context, cohort_id, files, modality or [], patient or {}, version)
