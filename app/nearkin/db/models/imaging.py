"""Models of scans and their uploads. Voxel data is stored in files in the cohort's directory."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from nearkin.db.models.base import Base, build_cohort_foreign_key, get_utc_now


class ScanDecision(StrEnum):
    """An admin's decision on one scan, which overrides the cohort's settings."""

    none = "none"
    align = "align"
    accept = "accept"  # use its registration, although it was flagged
    leave_out = "leave_out"


class Scan(Base):
    """One patient's scan of one modality, with its cached registration and region means."""

    __tablename__ = "scans"
    __table_args__ = (UniqueConstraint("cohort_id", "patient_key", "modality"),)

    id: Mapped[str] = mapped_column(primary_key=True)  # its directory name; a replacement gets a new id
    cohort_id: Mapped[str] = build_cohort_foreign_key()
    patient_key: Mapped[int]
    modality: Mapped[str]
    oriented: Mapped[bool]
    upload_id: Mapped[str | None]
    decision: Mapped[ScanDecision] = mapped_column(default=ScanDecision.none)
    # Cached results of the last build.
    alignment: Mapped[str | None]
    template_to_scan: Mapped[bytes | None]  # 4 × 4 little-endian doubles
    problem: Mapped[str | None]
    has_aligned_display: Mapped[bool] = mapped_column("turned", default=False)  # from a second display volume
    atlas: Mapped[str | None]
    region_means: Mapped[bytes | None] = mapped_column("means")  # little-endian doubles, by region of `atlas`


class UploadState(StrEnum):
    """The processing stage of a scan upload."""

    receiving = "receiving"
    waiting = "waiting"
    done = "done"


class ScanUpload(Base):
    """Uploaded files awaiting import as scans and, afterwards, the import report."""

    __tablename__ = "scan_uploads"

    id: Mapped[str] = mapped_column(primary_key=True)
    cohort_id: Mapped[str] = build_cohort_foreign_key()
    state: Mapped[UploadState]
    modality: Mapped[str]  # for files whose names give none
    replace: Mapped[bool]
    synthetic: Mapped[bool] = mapped_column(default=False)  # the demo's, which has no files: its scans are generated
    files: Mapped[dict[str, Any]]  # the uploaded name of each file, by stored name
    report: Mapped[dict[str, Any]] = mapped_column(default=dict)
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
