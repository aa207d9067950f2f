"""Reader for DICOM series, as single-frame or enhanced multi-frame files."""

import struct
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

import numpy as np
import pydicom
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.filereader import read_dataset, read_preamble
from pydicom.uid import DeflatedExplicitVRLittleEndian

from nearkin.core.errors import InputError
from nearkin.imaging.limits import check_voxel_count
from nearkin.imaging.uploads import UploadedFile, build_truncation_error
from nearkin.imaging.volume import Matrix, Volume, normalize_volume

_POSITION_TOLERANCE_MM = 0.01  # frames closer than this along the slice normal are the same slice
_DICOM_TO_WORLD = np.diag([-1.0, -1.0, 1.0, 1.0])  # converts DICOM's LPS coordinates to RAS
_PARSING_ERRORS = (
    AttributeError,
    BytesLengthException,
    InvalidDicomError,
    LookupError,
    NotImplementedError,
    OSError,
    StopIteration,
    TypeError,
    ValueError,
    struct.error,
    zlib.error,
)


@dataclass(frozen=True)
class SeriesLabel:
    """The `SeriesInstanceUID` and `SeriesDescription` of a DICOM file."""

    uid: str
    description: str


@dataclass(frozen=True, eq=False)
class _Frame:
    file: UploadedFile
    index: int
    instance_number: int
    shape: tuple[int, int]
    origin: Matrix  # (3,) position of the first pixel
    steps: Matrix  # (2, 3) displacement in mm between adjacent rows, and between adjacent columns
    slope: float
    intercept: float


def read_series_label(file: UploadedFile) -> SeriesLabel | None:
    """Return the series of `file`, or None if it has no image, as for DICOMDIR or a structured report."""
    with _open_dataset(file, read_pixels=False) as dataset:
        if "Rows" not in dataset:
            sop_class = dataset.file_meta.get("MediaStorageSOPClassUID")
            if not dataset or not sop_class or "Image Storage" in sop_class.name:
                raise build_truncation_error(file.name)
            return None
        return SeriesLabel(str(dataset.get("SeriesInstanceUID", "")), str(dataset.get("SeriesDescription", "")))


def read_series(name: str, files: Sequence[UploadedFile]) -> Volume:
    """Stack the frames of a series into a volume, by position along the slice normal.

    If time points or echoes repeat a position, the lowest instance number is kept. Raise `InputError` for a single
    slice, mixed geometry or uneven spacing.
    """
    frames = sorted((frame for file in files for frame in _read_frames(file)), key=lambda frame: frame.instance_number)
    first_frame = frames[0]
    if any(
        frame.shape != first_frame.shape or not np.allclose(frame.steps, first_frame.steps, atol=1e-3)
        for frame in frames
    ):
        raise InputError(f"{name} mixes slices of different sizes or directions, as a localiser does. Leave it out.")
    stack = _select_slice_frames(frames)
    if len(stack) < 2:
        raise InputError(f"{name} is a single slice, not a volume. Upload the whole series in one zip.")
    check_voxel_count(name, (*first_frame.shape, len(stack)))
    origins = np.array([frame.origin for frame in stack])
    step = (origins[-1] - origins[0]) / (len(stack) - 1)
    if np.linalg.norm(np.diff(origins, axis=0) - step, axis=1).max() > 0.1 * np.linalg.norm(step):
        raise InputError(f"{name} has unevenly spaced slices, so some are probably missing. Export the series again.")

    voxels = np.empty((len(stack), *first_frame.shape), np.float32)
    slices_by_file: dict[UploadedFile, list[int]] = {}
    for slice_index, frame in enumerate(stack):
        slices_by_file.setdefault(frame.file, []).append(slice_index)
    for file, slice_indices in slices_by_file.items():
        with _open_dataset(file, read_pixels=True) as dataset:
            pixels = _decode_pixels(file, dataset).reshape(-1, *first_frame.shape)
            for slice_index in slice_indices:
                voxels[slice_index] = (
                    pixels[stack[slice_index].index] * stack[slice_index].slope + stack[slice_index].intercept
                )
    affine = np.eye(4)
    affine[:3] = np.column_stack([step, *first_frame.steps, origins[0]])
    return normalize_volume(name, voxels, _DICOM_TO_WORLD @ affine, oriented=True)


def _select_slice_frames(frames: list[_Frame]) -> list[_Frame]:
    """Return the first of `frames` at each position, sorted along the slice normal."""
    normal = np.cross(*frames[0].steps)
    depths = np.array([frame.origin @ normal for frame in frames]) / max(float(np.linalg.norm(normal)), 1e-12)
    order = np.argsort(depths)
    depth_groups = np.split(order, np.flatnonzero(np.diff(depths[order]) > _POSITION_TOLERANCE_MM) + 1)
    return [frames[group.min()] for group in depth_groups]


@contextmanager
def _open_dataset(file: UploadedFile, *, read_pixels: bool) -> Iterator[pydicom.Dataset]:
    # pydicom parses values lazily, and its warnings quote them, which could log patient data.
    with file.open_stream() as raw_stream, warnings.catch_warnings(action="ignore"):
        stream = cast(BinaryIO, raw_stream)
        try:
            read_preamble(stream, force=False)
            meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
            if meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:  # its decompressed size is undeclared
                raise InputError(f"{file.name} is deflated DICOM. Export the series uncompressed.")
            stream.seek(0)
            yield pydicom.dcmread(stream, stop_before_pixels=not read_pixels)
        except _PARSING_ERRORS as error:
            raise build_truncation_error(file.name) from error


def _read_frames(file: UploadedFile) -> list[_Frame]:
    with _open_dataset(file, read_pixels=False) as dataset:
        if "Rows" not in dataset:
            raise build_truncation_error(file.name)
        if dataset.get("BurnedInAnnotation") == "YES":
            raise InputError(f"{file.name} has text burnt into its pixels, which may name the patient. Leave it out.")
        if "MOSAIC" in dataset.get("ImageType", ()) or dataset.get("SamplesPerPixel", 1) != 1:
            raise InputError(f"{file.name} is a mosaic or a colour image. Convert it to grey-scale NIfTI first.")
        frame_count = int(dataset.get("NumberOfFrames") or 1)
        check_voxel_count(file.name, (dataset.Rows, dataset.Columns, frame_count))
        if frame_count > 1 and len(dataset.get("PerFrameFunctionalGroupsSequence", ())) != frame_count:
            raise InputError(f"{file.name} does not say where each of its frames lies. Convert it to NIfTI first.")
        return [_parse_frame(file, dataset, index) for index in range(frame_count)]


def _parse_frame(file: UploadedFile, dataset: pydicom.Dataset, index: int) -> _Frame:
    def get_attribute(group: str, keyword: str) -> Any:
        """Return `keyword` from the per-frame or shared functional `group`, or else from the top level."""
        for sequence, item in (("PerFrameFunctionalGroupsSequence", index), ("SharedFunctionalGroupsSequence", 0)):
            if dataset.get(sequence) and group in dataset[sequence][item]:
                return dataset[sequence][item][group][0].get(keyword)
        return dataset.get(keyword)

    origin = get_attribute("PlanePositionSequence", "ImagePositionPatient")
    directions = get_attribute("PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = get_attribute("PixelMeasuresSequence", "PixelSpacing")
    if not (origin and directions and spacing):
        raise InputError(f"{file.name} does not say where its slice lies. Export the original series.")
    row_direction, column_direction = np.array(directions, float).reshape(2, 3)
    return _Frame(
        file,
        index,
        instance_number=int(dataset.get("InstanceNumber") or 0),
        shape=(int(dataset.Rows), int(dataset.Columns)),
        origin=np.array(origin, float).reshape(3),
        steps=np.array([column_direction * float(spacing[0]), row_direction * float(spacing[1])]),
        slope=float(get_attribute("PixelValueTransformationSequence", "RescaleSlope") or 1),
        intercept=float(get_attribute("PixelValueTransformationSequence", "RescaleIntercept") or 0),
    )


def _decode_pixels(file: UploadedFile, dataset: pydicom.Dataset) -> Any:
    try:
        return dataset.pixel_array
    except RuntimeError as error:
        raise InputError(
            f"{file.name} is compressed as {dataset.file_meta.TransferSyntaxUID.name}, and could not be decoded. "
            "Export the series uncompressed, or install nearkin[dicom-jpeg]."
        ) from error
