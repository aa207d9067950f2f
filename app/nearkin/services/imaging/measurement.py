"""Registration and region means of stored scans. Both are cached in the scan's row until they are outdated."""

import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sqlalchemy import update

from nearkin.core import cluster
from nearkin.core.errors import ConflictError, InputError
from nearkin.db.models.accounts import Account
from nearkin.db.models.imaging import Scan, ScanDecision
from nearkin.imaging.atlas import Atlas, build_atlas
from nearkin.imaging.display import load_scan, prepare_display
from nearkin.imaging.features import compute_scan_features
from nearkin.imaging.parcellation import build_default_atlas
from nearkin.imaging.reading import read_scan
from nearkin.imaging.registration_check import AlignmentMode, Registration, register_scan, render_overlay_png
from nearkin.imaging.settings import ScanSettings
from nearkin.imaging.slices import DisplayVolume
from nearkin.imaging.volume import Matrix, Volume
from nearkin.services.cohorts import cohorts
from nearkin.services.context import AppContext
from nearkin.services.imaging import catalog, directories

BUILT_IN_ATLAS_ID = "built-in"
STORAGE_DTYPE = "<f8"


def load_atlas(context: AppContext, cohort_id: str, settings: ScanSettings) -> Atlas:
    """Return the cohort's atlas.

    The built-in one is copied on first use, so that a release cannot change its regions.
    """
    directory = directories.get_atlas_directory(context, cohort_id, settings.atlas or BUILT_IN_ATLAS_ID)
    if not directory.exists():
        if settings.atlas:
            raise InputError("The atlas that the settings name was not uploaded to this cohort. Upload it.")
        _save_atlas(context, build_default_atlas(), directory)
    return Atlas.from_directory(directory)


def upload_atlas(
    context: AppContext, admin: Account, cohort_id: str, files: Mapping[str, Path], label_table: bytes
) -> tuple[str, tuple[str, ...]]:
    """Store an atlas and select it in the cohort's settings. Return its id and its region names."""
    atlas, atlas_id = build_atlas(read_scan(files), label_table), secrets.token_hex(8)
    _save_atlas(context, atlas, directories.get_atlas_directory(context, cohort_id, atlas_id))
    scan_settings = cohorts.get_settings(context, cohort_id).scans.model_dump() | {"atlas": atlas_id}
    cohorts.update_settings(context, admin, cohort_id, {"scans": scan_settings})
    return atlas_id, atlas.names


def get_alignment_mode(settings: ScanSettings) -> AlignmentMode:
    """Return the registration mode for `settings`.

    An uploaded atlas may be in the scans' own MNI template, so scans are then not refined towards the built-in one.
    """
    if settings.align:
        return "search"
    return "keep" if settings.atlas else "refine"


@dataclass(frozen=True)
class _MeasurementTask:
    """The outdated computations for one scan. It holds the voxels, since Dask workers have no data directory."""

    scan_id: str
    volume: Volume
    modality: str
    alignment: AlignmentMode | Matrix  # the registration mode, or the existing transform
    compute_means: bool


@dataclass(frozen=True)
class _ScanMeasurement:
    scan_id: str
    registration: Registration | None
    aligned_display: DisplayVolume | None
    means: Matrix | None


def update_scan_features(
    context: AppContext,
    scans: Sequence[Scan],
    settings: ScanSettings,
    atlas: Atlas,
    feature_modalities: Collection[str],
) -> Iterator[Scan]:
    """Update and yield each of `scans` that is outdated, and commit its row.

    A scan whose modality is not in `feature_modalities` is only registered.
    """
    atlas_id, scan_by_id = settings.atlas or BUILT_IN_ATLAS_ID, {scan.id: scan for scan in scans}
    tasks = (_build_task(context, scan, settings, scan.modality in feature_modalities) for scan in scans)
    for measurement in cluster.map_distributed(_measure_scan, filter(None, tasks), atlas):
        scan = scan_by_id[measurement.scan_id]
        if registration := measurement.registration:
            scan.alignment, scan.problem = _get_scan_alignment_mode(scan, settings), registration.problem
            scan.atlas = scan.region_means = None
            scan.template_to_scan = registration.template_to_scan.astype(STORAGE_DTYPE).tobytes()
            scan.has_aligned_display = measurement.aligned_display is not None
        if measurement.aligned_display:
            with _ignore_replaced_scan(context, scan):
                _save_aligned_display(context, scan, measurement.aligned_display)
        if measurement.means is not None:
            scan.atlas, scan.region_means = atlas_id, measurement.means.astype(STORAGE_DTYPE).tobytes()
        computed_fields = ("alignment", "template_to_scan", "problem", "has_aligned_display", "atlas", "region_means")
        with context.sessions.begin() as session:
            session.execute(
                update(Scan).filter_by(id=scan.id).values({name: getattr(scan, name) for name in computed_fields})
            )
        yield scan


def _get_scan_alignment_mode(scan: Scan, settings: ScanSettings) -> AlignmentMode:
    return "search" if scan.decision is ScanDecision.align else get_alignment_mode(settings)


def _build_task(
    context: AppContext, scan: Scan, settings: ScanSettings, compute_means: bool
) -> _MeasurementTask | None:
    # An accepted scan keeps the registration that the admin reviewed.
    needs_registration = (
        scan.alignment != _get_scan_alignment_mode(scan, settings) and scan.decision is not ScanDecision.accept
    )
    if needs_registration or (compute_means and scan.atlas != (settings.atlas or BUILT_IN_ATLAS_ID)):
        with _ignore_replaced_scan(context, scan):
            alignment = (
                _get_scan_alignment_mode(scan, settings) if needs_registration else _get_template_transform(scan)
            )
            return _MeasurementTask(
                scan.id,
                load_scan(directories.get_scan_directory(context, scan)),
                scan.modality,
                alignment,
                compute_means,
            )
    return None


def _measure_scan(task: _MeasurementTask, atlas: Atlas) -> _ScanMeasurement:
    registration = aligned_display = None
    if isinstance(template_to_scan := task.alignment, str):
        registration = register_scan(task.volume, template_to_scan)
        if template_to_scan == "search" and not registration.problem:
            aligned_display = prepare_display(task.volume, registration.template_to_scan)
        template_to_scan = registration.template_to_scan
    means = compute_scan_features(task.volume, task.modality, atlas, template_to_scan) if task.compute_means else None
    return _ScanMeasurement(task.scan_id, registration, aligned_display, means)


@contextmanager
def _ignore_replaced_scan(context: AppContext, scan: Scan) -> Iterator[None]:
    """Suppress `FileNotFoundError` if `scan` was concurrently replaced or deleted, which queued another build."""
    try:
        yield
    except FileNotFoundError:
        with context.sessions() as session:
            if session.get(Scan, scan.id):
                raise
        scan.region_means = None


def get_usable_means(scan: Scan) -> Matrix | None:
    """Return the means, of shape (region_count,), or None if the scan is excluded, or flagged and not accepted."""
    if scan.region_means is None or scan.decision is ScanDecision.leave_out:
        return None
    return (
        np.frombuffer(scan.region_means, STORAGE_DTYPE)
        if not scan.problem or scan.decision is ScanDecision.accept
        else None
    )


def render_overlay(context: AppContext, cohort_id: str, scan_id: str) -> bytes:
    """Return a PNG of the scan overlaid with the template. Raises `ConflictError` if it is not registered."""
    with context.sessions() as session:
        scan = catalog.get_scan(session, cohort_id, scan_id)
    return render_overlay_png(load_scan(directories.get_scan_directory(context, scan)), _get_template_transform(scan))


def _get_template_transform(scan: Scan) -> Matrix:
    if scan.template_to_scan is None:
        raise ConflictError("This scan has not been checked against the template: it is neither aligned nor used.")
    return np.frombuffer(scan.template_to_scan, STORAGE_DTYPE).reshape(4, 4)


def _save_atlas(context: AppContext, atlas: Atlas, directory: Path) -> None:
    temporary_directory = directory.with_name(secrets.token_hex(8))
    atlas.save_files(temporary_directory)
    directories.sync_directory(context, temporary_directory)
    temporary_directory.rename(directory)
    directories.sync_directory(context, directory)


def _save_aligned_display(context: AppContext, scan: Scan, display: DisplayVolume) -> None:
    directory = directories.get_aligned_directory(context, scan)
    directories.remove_directory(directory)  # unlinked and not overwritten, since a server may have it mapped
    directory.mkdir()
    display.save_files(directory)
    directories.sync_directory(context, directory)
