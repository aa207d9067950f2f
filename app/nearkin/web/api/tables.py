"""REST routes for a cohort's table: previews, the import plan, row updates and erasure."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Form, Query, Response, UploadFile
from pydantic import FailFast

from nearkin.services.annotation import stale_answers
from nearkin.services.annotation.stale_answers import StaleAnswerList
from nearkin.services.cohorts import editing, tables
from nearkin.services.cohorts.table_updates import TableUpdateResult
from nearkin.services.cohorts.tables import PatientRow
from nearkin.services.lifecycle import erasure
from nearkin.services.lifecycle.erasure import ErasureResult
from nearkin.tables.io.reader import read_table
from nearkin.tables.preview import TablePreview
from nearkin.tables.schema.limits import MAX_BYTES
from nearkin.tables.schema.plan import ImportPlan, parse_plan
from nearkin.web.dependencies import AdminAccount, ContextDependency
from nearkin.web.preconditions import TABLE_ETAG, ExpectedVersions, set_etag

router = APIRouter(tags=["Tables"])

MAX_RECORDS = 50_000  # rows in one JSON update

PlanField = Annotated[str, Form(description="JSON: an import plan.")]
DryRun = Annotated[bool, Query(description="Report what would change, and store nothing.")]


def read_upload_bytes(file: UploadFile) -> bytes:
    """Return the file's content, truncated to one byte over `MAX_BYTES` so that the reader rejects it."""
    return file.file.read(MAX_BYTES + 1)


def update_table_etag[Result: TableUpdateResult](response: Response, result: Result) -> Result:
    """Return `result`, after setting the `ETag` to its model version if it stored a change."""
    if result.model_version is not None:
        set_etag(response, result.model_version)
    return result


@router.post("/previews")
def preview_file(
    _: AdminAccount,
    file: UploadFile,
    plan: PlanField = "{}",
    guess: Annotated[bool, Form(description="Infer the id and outcome columns if the plan names none.")] = True,
) -> TablePreview:
    """Preview the import of a file under `plan`. Nothing is stored."""
    return tables.preview_file(read_upload_bytes(file), parse_plan(plan), guess)


@router.get("/cohorts/{cohort_id}/preview", dependencies=TABLE_ETAG)
def preview_cohort(context: ContextDependency, _: AdminAccount, cohort_id: str) -> TablePreview:
    """Preview the cohort's stored rows under its current plan, with all data warnings."""
    return tables.preview_stored_table(context, cohort_id, None)


@router.post("/cohorts/{cohort_id}/preview")
def preview_plan(context: ContextDependency, _: AdminAccount, cohort_id: str, plan: ImportPlan) -> TablePreview:
    """Preview the cohort's stored rows under another plan. Nothing is changed."""
    return tables.preview_stored_table(context, cohort_id, plan)


@router.get("/cohorts/{cohort_id}/plan", response_model_exclude_defaults=True, dependencies=TABLE_ETAG)
def get_plan(context: ContextDependency, _: AdminAccount, cohort_id: str) -> ImportPlan:
    """Return the cohort's import plan, omitting fields that have their default values."""
    return tables.get_plan(context, cohort_id)


@router.put("/cohorts/{cohort_id}/plan")
def update_plan(
    context: ContextDependency,
    admin: AdminAccount,
    cohort_id: str,
    plan: ImportPlan,
    expected_versions: ExpectedVersions,
    response: Response,
) -> TableUpdateResult:
    """Parse the stored rows under this plan, and rebuild. No answer is deleted. The sheet and header cannot change."""
    return update_table_etag(response, editing.update_plan(context, admin, cohort_id, plan, expected_versions))


@router.get("/cohorts/{cohort_id}/row", dependencies=TABLE_ETAG)
def get_row(context: ContextDependency, _: AdminAccount, cohort_id: str, patient_id: str | None = None) -> PatientRow:
    """Return every stored value in one patient's row. Without `patient_id`, return an empty row for a new patient."""
    return tables.get_patient_row(context, cohort_id, patient_id)


@router.post("/cohorts/{cohort_id}/rows", dependencies=TABLE_ETAG)
def update_patients(
    context: ContextDependency,
    admin: AdminAccount,
    cohort_id: str,
    patients: Annotated[list[dict[str, Any]], FailFast(), Body(embed=True, min_length=1, max_length=MAX_RECORDS)],
    expected_versions: ExpectedVersions,
    response: Response,
    dry_run: DryRun = False,
    only_new: Annotated[bool, Query(description="Reject ids that already exist, so as never to overwrite.")] = False,
) -> TableUpdateResult:
    """Add patients, correct values or record outcomes. Send the id and the columns to set; `null` clears a value.

    A new id requires every column. A recorded outcome is served immediately, and other changes after the queued build.
    """
    result = editing.update_patients(
        context, admin, cohort_id, patients, dry_run=dry_run, only_new=only_new, expected_versions=expected_versions
    )
    return update_table_etag(response, result)


@router.post("/cohorts/{cohort_id}/rows/file", dependencies=TABLE_ETAG)
def update_patients_from_file(
    context: ContextDependency,
    admin: AdminAccount,
    cohort_id: str,
    file: UploadFile,
    expected_versions: ExpectedVersions,
    response: Response,
    blanks: Annotated[Literal["keep", "clear"], Form(description="A blank cell's effect on a stored value.")] = "keep",
    sheet: Annotated[str | None, Form()] = None,
    dry_run: DryRun = False,
) -> TableUpdateResult:
    """Add or update patients from a table that has the id column and any of the other columns."""
    table = read_table(read_upload_bytes(file), sheet)
    result = editing.update_patients(
        context,
        admin,
        cohort_id,
        table,
        clear_blanks=blanks == "clear",
        dry_run=dry_run,
        expected_versions=expected_versions,
    )
    return update_table_etag(response, result)


@router.post("/cohorts/{cohort_id}/erasures")
def erase_patient(
    context: ContextDependency,
    admin: AdminAccount,
    cohort_id: str,
    patient_id: Annotated[str, Body(description="In the body, so that no proxy's log keeps it.")],
    whole_person: Annotated[bool, Body(description="With a group column, erase this person's other rows too.")] = True,
) -> ErasureResult:
    """Permanently remove a patient from all stored data. The cohort is unavailable until it has been rebuilt."""
    return erasure.erase_patient(context, admin, cohort_id, patient_id, whole_person)


@router.get("/cohorts/{cohort_id}/outdated-answers")
def list_stale_answers(
    context: ContextDependency, _: AdminAccount, cohort_id: str, limit: Annotated[int, Query(ge=0, le=100_000)] = 200
) -> StaleAnswerList:
    """List the answers that no longer fully apply to the current build, with the reason for each."""
    return stale_answers.list_stale_answers(context, cohort_id, limit)
