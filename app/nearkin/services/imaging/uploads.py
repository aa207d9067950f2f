"""Batch uploads of scans, whose files stay on disk until the job has read them."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import IO

from pydantic import BaseModel, Field
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from nearkin.core.errors import ConflictError, InputError, NotFoundError
from nearkin.db import cohort_log
from nearkin.db.models.base import get_utc_now
from nearkin.db.models.cohorts import Cohort
from nearkin.db.models.imaging import ScanUpload, UploadState
from nearkin.imaging.file_matching import DEFAULT_MODALITY, normalize_modality
from nearkin.imaging.limits import check_upload_size
from nearkin.services import jobs
from nearkin.services.context import AppContext
from nearkin.services.imaging import directories
from nearkin.services.state.patients import CohortPatients

NamedStream = tuple[str, IO[bytes]]

UNFINISHED_UPLOAD_TIMEOUT = timedelta(hours=6)  # idle time after which an unfinished upload is deleted
_TEMPORARY_PREFIX = "incoming-scans-"


class SkippedUploadFile(BaseModel):
    """A file that gave no scan."""

    name: str
    reason: str


class UploadReport(BaseModel):
    """The state and result of a batch upload."""

    id: str
    state: UploadState
    created_at: datetime
    stored: int = Field(0, description="How many scans were stored.")
    left_out_count: int = 0
    left_out: list[SkippedUploadFile] = Field(
        [], description="The first 1,000 files that gave no scan, each with its reason."
    )
    error: str | None = Field(None, description="Why the whole upload could not be read.")


def build_upload_report(upload: ScanUpload) -> UploadReport:
    """Return the report of `upload`, whose counts are 0 until the job has read it."""
    return UploadReport(id=upload.id, state=upload.state, created_at=upload.created_at, **upload.report)


def get_upload_report(context: AppContext, cohort_id: str, upload_id: str) -> UploadReport:
    """Return the report of `upload_id`. Raises `NotFoundError` if the cohort has no such upload."""
    with context.sessions() as session:
        return build_upload_report(_get_upload(session, cohort_id, upload_id))


def list_uploads(session: Session, cohort_id: str) -> list[ScanUpload]:
    """Return the cohort's uploads, oldest first."""
    return list(session.scalars(select(ScanUpload).filter_by(cohort_id=cohort_id).order_by(ScanUpload.created_at)))


def receive_upload(
    context: AppContext,
    cohort_id: str,
    streams: Sequence[NamedStream],
    *,
    modality: str | None,
    replace: bool,
    upload_id: str | None,
    has_more: bool,
) -> UploadReport:
    """Store `streams` as a new upload or as part of `upload_id`, and queue the job unless `has_more`."""
    upload = ScanUpload(id=secrets.token_hex(8), cohort_id=cohort_id, state=UploadState.receiving, files={})
    upload.modality, upload.replace = normalize_modality(modality or DEFAULT_MODALITY), replace
    if upload_id:
        with context.sessions() as session:
            upload = _get_upload(session, cohort_id, upload_id)
    directory = directories.get_uploads_directory(context, cohort_id) / upload.id
    paths = _write_streams(streams, directory)
    try:
        directories.sync_directory(context, directory, list(paths.values()))
        with context.sessions.begin() as session:
            cohort = cohort_log.lock_cohort(session, cohort_id)
            upload = _get_upload(session, cohort_id, upload_id) if upload_id else session.merge(upload)
            if upload.state is not UploadState.receiving:
                raise ConflictError("That upload has been finished. Start a new one.")
            _require_unique_names([*upload.files.values(), *paths])
            upload.files = upload.files | {path.name: name for name, path in paths.items()}
            check_upload_size(len(upload.files), 0)
            if not has_more:
                _enqueue_upload(session, cohort, upload)
            session.flush()
    except BaseException:
        for path in paths.values():
            path.unlink(missing_ok=True)
        raise
    return build_upload_report(upload)


def enqueue_synthetic_upload(session: Session, cohort: Cohort, _: CohortPatients) -> None:
    """Queue an upload for which the job generates the demo's synthetic scans."""
    upload = ScanUpload(id=secrets.token_hex(8), cohort_id=cohort.id, modality=DEFAULT_MODALITY, replace=False)
    upload.synthetic, upload.files = True, {}
    _enqueue_upload(session, cohort, upload)
    session.add(upload)


def discard_upload(context: AppContext, cohort_id: str, upload_id: str) -> None:
    """Stop an upload, or dismiss its report. Scans that it has already stored are kept."""
    with context.sessions.begin() as session:
        cohort = cohort_log.lock_cohort(session, cohort_id)
        upload = _get_upload(session, cohort_id, upload_id)
        session.delete(upload)
        if upload.state is UploadState.waiting:
            jobs.cancel_job(session, cohort, jobs.JobKind.scans)
            if any(other_upload.state is UploadState.waiting for other_upload in list_uploads(session, cohort_id)):
                jobs.enqueue_job(session, cohort, jobs.JobKind.scans)
    directories.remove_directory(directories.get_uploads_directory(context, cohort_id) / upload.id)


def delete_expired_uploads(context: AppContext) -> None:
    """Delete the files of completed, abandoned and interrupted uploads, whose headers may identify patients."""
    data_directory = context.settings.data_dir
    for directory in [
        *data_directory.glob(str(directories.get_uploads_directory(context, "*").relative_to(data_directory) / "*")),
        *data_directory.glob(f"{_TEMPORARY_PREFIX}*"),
    ]:
        with suppress(FileNotFoundError), context.sessions.begin() as session:
            upload = session.get(ScanUpload, directory.name)
            state = upload.state if upload else UploadState.receiving
            is_expired = (
                get_utc_now().timestamp() - directory.stat().st_mtime > UNFINISHED_UPLOAD_TIMEOUT.total_seconds()
            )
            if state is UploadState.done or (state is UploadState.receiving and is_expired):
                directories.remove_directory(directory)
                session.execute(delete(ScanUpload).filter_by(id=directory.name, state=UploadState.receiving))


@contextmanager
def spool_files(context: AppContext, streams: Sequence[NamedStream]) -> Iterator[dict[str, Path]]:
    """Yield the temporary path of each of `streams` by its uploaded name, and delete the files on exit."""
    with tempfile.TemporaryDirectory(prefix=_TEMPORARY_PREFIX, dir=context.settings.data_dir) as directory:
        yield _write_streams(streams, Path(directory))


def _write_streams(streams: Sequence[NamedStream], directory: Path) -> dict[str, Path]:
    _require_unique_names([name for name, _ in streams])
    directory.mkdir(parents=True, exist_ok=True)
    paths = {name: directory / secrets.token_hex(8) for name, _ in streams}
    for name, stream in streams:
        with paths[name].open("wb") as file:
            shutil.copyfileobj(stream, file)
    return paths


def _require_unique_names(names: list[str]) -> None:
    unique_names: set[str] = set()
    for name in names:
        if name in unique_names:
            raise InputError(f"Two files are called {name!r}. Send them in a zip or folder that keeps them apart.")
        unique_names.add(name)


def _enqueue_upload(session: Session, cohort: Cohort, upload: ScanUpload) -> None:
    upload.state = UploadState.waiting
    jobs.enqueue_job(session, cohort, jobs.JobKind.scans)


def _get_upload(session: Session, cohort_id: str, upload_id: str) -> ScanUpload:
    upload = session.get(ScanUpload, upload_id)
    if upload is None or upload.cohort_id != cohort_id:
        raise NotFoundError("The cohort has no such upload. It may have been cancelled.")
    return upload
