"""Grouping of uploaded files into scans and matching of scans to patients, with reasons for skipped files."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from nearkin.core.errors import InputError
from nearkin.imaging import file_matching
from nearkin.imaging.formats import read_image
from nearkin.imaging.uploads import UploadedFile, open_upload
from nearkin.imaging.volume import Volume

_SINGLE_FILE_SUFFIXES = (".nii", ".nii.gz", ".mgz", ".mgh", ".mgh.gz")
_HEADER_SUFFIXES = (".hdr", ".hdr.gz")
_VOXEL_FILE_SUFFIXES = (".img", ".img.gz")
_SIDECAR_SUFFIXES = (".json", ".tsv", ".bval", ".bvec", ".mat", "readme", "readme.md", "changes", "license")


@dataclass(frozen=True)
class SkippedFile:
    """An uploaded file that is not imported, and the reason to show the admin."""

    name: str
    reason: str


@dataclass(frozen=True)
class MatchedScan:
    """A scan with its patient and modality, whose voxels are read lazily.

    `read_volume` is valid only while the upload is open, and raises `InputError` for a damaged scan.
    """

    patient_id: str
    modality: str
    name: str
    read_volume: Callable[[], Volume]


@dataclass(frozen=True)
class ScanMatchResult:
    """The matched scans and the skipped files of an upload."""

    scans: list[MatchedScan] = field(default_factory=list)
    skipped_files: list[SkippedFile] = field(default_factory=list)


@dataclass(frozen=True)
class _UnmatchedScan:
    name: str
    read_volume: Callable[[], Volume]
    description: str = ""  # DICOM free text, used to detect the modality and never displayed


def read_scan(paths: Mapping[str, Path]) -> Volume:
    """Return the volume of an upload with one scan: a file, a .hdr/.img pair or a DICOM series, optionally zipped.

    `paths` maps uploaded names to local files. Raise `InputError` if they contain no scan, or several.
    """
    with open_upload(paths) as files:
        if len(files) == 1 and not _is_dicom(files[0]) and not files[0].name.lower().endswith(_VOXEL_FILE_SUFFIXES):
            return read_image(files[0])  # detect the format by content, regardless of the extension
        scans, skipped_files = _group_files(files)
        if len(scans) > 1:
            names = ", ".join(scan.name for scan in scans[:3])
            raise InputError(f"The upload holds {len(scans)} scans (such as {names}). Send one at a time here.")
        if not scans:
            cause = (
                f"{skipped_files[0].name}: {skipped_files[0].reason}"
                if skipped_files
                else "Send NIfTI, Analyze, MGZ or DICOM."
            )
            raise InputError(f"The upload holds no scan. {cause}")
        return scans[0].read_volume()


def match_scans(
    files: Sequence[UploadedFile], patient_ids: Iterable[str], modality: str = file_matching.DEFAULT_MODALITY
) -> ScanMatchResult:
    """Assign a patient and a modality to each scan in `files` from its path, without reading voxels.

    `modality` is the default for scans that indicate none. Among scans of one patient and modality, the first by name
    is kept, since a later visit could leak the outcome.
    """
    match_patient_id = file_matching.PatientIdMatcher(patient_ids).match_patient_id
    scans, skipped_files = _group_files(files)
    matched_scans: dict[tuple[str, str], MatchedScan] = {}
    for scan in sorted(scans, key=lambda scan: file_matching.get_natural_sort_key(scan.name)):
        try:
            patient_id = match_patient_id(scan.name)
        except InputError as error:
            skipped_files.append(SkippedFile(scan.name, str(error)))
            continue
        scan_modality = (
            file_matching.detect_modality(scan.description)
            or file_matching.detect_modality(scan.name, patient_id)
            or modality
        )
        if file_matching.is_mask(scan.name, patient_id):
            skipped_files.append(SkippedFile(scan.name, "Its name says that it is a mask or segmentation, not a scan."))
        elif previous_scan := matched_scans.get((patient_id, scan_modality)):
            skipped_files.append(
                SkippedFile(
                    scan.name, f"{previous_scan.name} comes first by name, and is this patient's {scan_modality}."
                )
            )
        else:
            matched_scans[patient_id, scan_modality] = MatchedScan(
                patient_id, scan_modality, scan.name, scan.read_volume
            )
    return ScanMatchResult(list(matched_scans.values()), skipped_files)


def _group_files(files: Sequence[UploadedFile]) -> tuple[list[_UnmatchedScan], list[SkippedFile]]:
    scans, skipped_files, dicom_files = [], [], []
    headers, voxel_files = _index_by_stem(files, _HEADER_SUFFIXES), _index_by_stem(files, _VOXEL_FILE_SUFFIXES)
    for file in files:
        name, stem = file.name.lower(), file_matching.strip_extension(file.name)
        try:
            if name.endswith(_SINGLE_FILE_SUFFIXES):
                scans.append(_UnmatchedScan(file.name, partial(read_image, file)))
            elif name.endswith(_HEADER_SUFFIXES):
                scans.append(_UnmatchedScan(file.name, partial(read_image, file, voxel_files.get(stem))))
            elif name.endswith(_SIDECAR_SUFFIXES) or (name.endswith(_VOXEL_FILE_SUFFIXES) and stem in headers):
                continue
            elif _is_dicom(file):
                dicom_files.append(file)
            elif name.endswith(_VOXEL_FILE_SUFFIXES):
                raise InputError("Its .hdr file is missing. Upload the two together, in one zip.")
            elif name.endswith(".zip"):
                raise InputError("A zip inside a zip is not opened. Upload it by itself.")
            else:
                raise InputError("It is not a NIfTI, Analyze, MGZ or DICOM file.")
        except InputError as error:
            skipped_files.append(SkippedFile(file.name, str(error)))
    return scans + (_group_dicom_series(dicom_files, skipped_files) if dicom_files else []), skipped_files


def _index_by_stem(files: Sequence[UploadedFile], extensions: tuple[str, ...]) -> dict[str, UploadedFile]:
    return {file_matching.strip_extension(file.name): file for file in files if file.name.lower().endswith(extensions)}


def _is_dicom(file: UploadedFile) -> bool:
    """Return whether `file` is DICOM. One truncated within the preamble counts, so that its series is rejected."""
    with file.open_stream() as stream:
        head_bytes = stream.read(132)
    return (
        head_bytes[128:] == b"DICM"
        or file.name.lower().endswith(".dcm")
        or (0 < len(head_bytes) < 132 and not any(head_bytes))
    )


def _group_dicom_series(files: list[UploadedFile], skipped_files: list[SkippedFile]) -> list[_UnmatchedScan]:
    from nearkin.imaging import dicom

    files_by_series: dict[tuple[str, dicom.SeriesLabel], list[UploadedFile]] = defaultdict(list)
    damaged_files: dict[str, list[UploadedFile]] = defaultdict(list)
    for file in files:
        directory = file.name.rpartition("/")[0]
        try:
            if label := dicom.read_series_label(file):
                files_by_series[directory, label].append(file)
            elif not file.name.upper().endswith("DICOMDIR"):
                skipped_files.append(SkippedFile(file.name, "It is a DICOM file with no image in it."))
        except InputError as error:
            damaged_files[directory].append(file)
            skipped_files.append(SkippedFile(file.name, str(error)))
    series_counts = Counter(directory for directory, _ in files_by_series)
    scans = []
    for (directory, label), series in files_by_series.items():
        name = _derive_series_name(series)
        has_modality_name = series_counts[directory] == 1 and file_matching.detect_modality(name.rpartition("/")[2])
        # A damaged file may belong to any series in its directory, so include it to make each of them fail.
        read_volume = partial(dicom.read_series, name, damaged_files[directory][:1] + series)
        scans.append(_UnmatchedScan(name, read_volume, "" if has_modality_name else label.description))
    return scans


def _derive_series_name(files: list[UploadedFile]) -> str:
    """Return the common path prefix of `files` in whole words: P1/FLAIR, or P1_T1 for P1_T1_001.dcm and so on."""
    if len(files) == 1:
        return files[0].name
    common_prefix = os.path.commonprefix([file.name for file in files])  # noqa: RUF071 (a character-wise prefix)
    directory, _, name_prefix = common_prefix.rpartition("/")
    words = re.sub(r"[\W_]*[^\W_]*$", "", name_prefix)
    # Drop scanner-generated names (IM-0001-0001, 1.3.12.2.1107), whose numbers could be mistaken for patient ids.
    if re.fullmatch(r"(im|img|image|mr|slice)?[\d\W_]*", words, re.IGNORECASE) and not words.isdigit():
        words = ""
    return "/".join(filter(None, [directory, words])) or "The DICOM series"
