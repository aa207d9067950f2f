"""Queries for a cohort's scans and their display volumes."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from nearkin.core.errors import ConflictError, NotFoundError
from nearkin.db import cohort_log
from nearkin.db.models.cohorts import EntryKind
from nearkin.db.models.imaging import Scan
from nearkin.imaging.file_matching import normalize_modality
from nearkin.imaging.slices import DisplayVolume
from nearkin.services.context import AppContext
from nearkin.services.imaging import directories
from nearkin.services.state.patients import CohortPatients
from nearkin.services.state.replay import load_patients


class ScanView(BaseModel):
    """What a viewer needs to request and label a scan's slices."""

    modality: str
    oriented: bool = Field(description="False if the file did not say reliably which side is left: label no sides.")
    revision: str = Field(description="Changes whenever the slices do.")


def build_scan_view(scan: Scan) -> ScanView:
    """Return the view of `scan`, whose `revision` changes when the scan is replaced or aligned."""
    return ScanView(modality=scan.modality, oriented=scan.oriented, revision=scan.id + "a" * scan.has_aligned_display)


def list_scans_by_patient(session: Session, cohort_id: str, keys: Iterable[int]) -> dict[int, list[ScanView]]:
    """Return the scans of each of `keys`, ordered by modality. A patient with none has an empty list."""
    views: dict[int, list[ScanView]] = {key: [] for key in keys}
    query = select(Scan).where(Scan.cohort_id == cohort_id, Scan.patient_key.in_(views))
    for scan in session.scalars(query.order_by(Scan.modality)):
        views[scan.patient_key].append(build_scan_view(scan))
    return views


def list_patient_scans(context: AppContext, cohort_id: str, key: int) -> list[ScanView]:
    """Return the scans of the patient with `key`, ordered by modality."""
    with context.sessions() as session:
        return list_scans_by_patient(session, cohort_id, [key])[key]


def list_cohort_scans(session: Session, cohort_id: str) -> list[Scan]:
    """Return all of the cohort's scans, ordered by patient key and modality."""
    return list(session.scalars(select(Scan).filter_by(cohort_id=cohort_id).order_by(Scan.patient_key, Scan.modality)))


def find_scan(session: Session, cohort_id: str, key: int, modality: str) -> Scan | None:
    """Return the patient's scan of `modality`, or None."""
    return session.scalar(select(Scan).filter_by(cohort_id=cohort_id, patient_key=key, modality=modality))


def get_scan(session: Session, cohort_id: str, scan_id: str) -> Scan:
    """Return the scan. Raises `NotFoundError` unless it belongs to `cohort_id`."""
    scan = session.get(Scan, scan_id)
    if scan is None or scan.cohort_id != cohort_id:
        raise NotFoundError("The cohort has no such scan. It may have been replaced or deleted.")
    return scan


def load_enrolled_patients(session: Session, cohort_id: str) -> CohortPatients:
    """Return the patients of the latest table, who can have scans before a build includes them."""
    return load_patients(session, cohort_log.get_latest_entry(session, cohort_id, EntryKind.table))


def get_patient_key(context: AppContext, cohort_id: str, patient_id: str) -> int:
    """Return the key of `patient_id` from the build or else the latest table, or raise `NotFoundError`."""
    with suppress(ConflictError, NotFoundError), context.get_cohort_cache(cohort_id).read_state() as state:
        return state.patients.keys[state.patients.get_position(patient_id)]
    with context.sessions() as session:
        patients = load_enrolled_patients(session, cohort_id)
    return patients.keys[patients.get_position(patient_id)]


def resolve_aliases(context: AppContext, cohort_id: str, aliases: Sequence[str]) -> list[int]:
    """Return the patient key of each of `aliases`. Raises `NotFoundError` for an unknown one."""
    with context.get_cohort_cache(cohort_id).read_state() as state:
        patients = state.patients
    if unknown_aliases := [alias for alias in aliases if alias not in patients.position_by_alias]:
        raise NotFoundError(f"The cohort has no card {unknown_aliases[0]!r}.")
    return [patients.keys[patients.position_by_alias[alias]] for alias in aliases]


def load_displays(
    context: AppContext, cohort_id: str, requested_scans: Sequence[tuple[int, str]]
) -> tuple[list[DisplayVolume], str]:
    """Return the display volume of each (key, modality), and their revisions joined by commas."""
    with context.sessions() as session:
        query = select(Scan).where(
            Scan.cohort_id == cohort_id, Scan.patient_key.in_({key for key, _ in requested_scans})
        )
        scan_by_key = {(scan.patient_key, scan.modality): scan for scan in session.scalars(query)}
    scans = []
    for key, modality in requested_scans:
        if (scan := scan_by_key.get((key, normalize_modality(modality)))) is None:
            raise NotFoundError(f"The patient has no {modality} scan.")
        scans.append(scan)
    try:
        display_volumes = [
            DisplayVolume.from_directory(directories.get_display_directory(context, scan)) for scan in scans
        ]
    except FileNotFoundError:
        raise NotFoundError("The scan's files are gone. It may just have been replaced or deleted.") from None
    return display_volumes, ",".join(build_scan_view(scan).revision for scan in scans)
