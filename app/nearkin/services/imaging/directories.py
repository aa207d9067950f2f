"""The directories of a cohort's scans, atlases and pending uploads. No path contains user-supplied text."""

import os
import shutil
from pathlib import Path

from nearkin.db.models.imaging import Scan
from nearkin.services.cohorts import cohorts
from nearkin.services.context import AppContext


def get_patient_directory(context: AppContext, cohort_id: str, key: int) -> Path:
    """Return the directory that holds all scans of the patient with `key`."""
    return cohorts.get_cohort_directory(context, cohort_id) / "scans" / str(key)


def get_scan_directory(context: AppContext, scan: Scan) -> Path:
    """Return the directory of the stored volume and its unaligned display volume."""
    return get_patient_directory(context, scan.cohort_id, scan.patient_key) / scan.id


def get_aligned_directory(context: AppContext, scan: Scan) -> Path:
    """Return the directory of the display volume that is resampled to the template."""
    return get_scan_directory(context, scan) / "aligned"


def get_display_directory(context: AppContext, scan: Scan) -> Path:
    """Return the directory of the display volume that cards show: the aligned one if it exists."""
    return get_aligned_directory(context, scan) if scan.has_aligned_display else get_scan_directory(context, scan)


def get_atlas_directory(context: AppContext, cohort_id: str, atlas_id: str) -> Path:
    """Return the directory of the cohort's copy of the atlas."""
    return cohorts.get_cohort_directory(context, cohort_id) / "atlases" / atlas_id


def get_uploads_directory(context: AppContext, cohort_id: str) -> Path:
    """Return the directory that holds one subdirectory per pending upload."""
    return cohorts.get_cohort_directory(context, cohort_id) / "uploads"


def sync_directory(context: AppContext, directory: Path, files: list[Path] | None = None) -> None:
    """Fsync `files` (by default all), `directory` and its parents, so that a later commit refers to durable files."""
    parents = [parent for parent in directory.parents if parent.is_relative_to(context.settings.data_dir)]
    for path in [*(directory.iterdir() if files is None else files), directory, *parents]:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_directory(directory: Path) -> None:
    """Delete `directory` recursively, if it exists."""
    if directory.exists():
        shutil.rmtree(directory)
