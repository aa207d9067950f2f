"""Readers for NIfTI-1, NIfTI-2, Analyze and MGH, which detect the format by content and validate headers first."""

import gzip
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, cast

import nibabel
import numpy as np
from nibabel.freesurfer.mghformat import MGHError, MGHHeader
from nibabel.spatialimages import HeaderDataError
from numpy.typing import NDArray

from nearkin.core.errors import InputError
from nearkin.imaging.limits import check_file_size, check_voxel_count
from nearkin.imaging.uploads import UploadedFile, build_truncation_error
from nearkin.imaging.volume import Matrix, Volume, normalize_volume

_MILLIMETERS_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns
_TEMPLATE_CODES = (3, 4)  # Talairach and MNI
_MGH_VERSION = b"\0\0\0\1"
_MGH_ORIENTATION_FLAG = slice(28, 30)


def read_image(header_file: UploadedFile, voxel_file: UploadedFile | None = None) -> Volume:
    """Return the volume in a single file or a .hdr/.img pair, or the first volume of a 4D series.

    Raise `InputError` for a damaged or unsupported file, and `LimitError` above the size limits.
    """
    name = header_file.name
    with _open_decompressed(header_file) as stream:
        header_bytes = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    try:
        header = _parse_header(name, header_bytes)
        if voxel_file is None and not (isinstance(header, MGHHeader) or _get_magic_bytes(header) in (b"n+1", b"n+2")):
            raise InputError(f"{name} is only the header of a pair. Upload it with its .img file, in one zip.")
        affine, oriented, claims_template = _read_geometry(header, header_bytes)
        voxels = _read_first_volume(header, voxel_file or header_file)
    except (HeaderDataError, MGHError, KeyError, ValueError, OverflowError) as error:
        raise InputError(f"{name} has a damaged header. Export it again.") from error
    return normalize_volume(name, voxels, affine, oriented=oriented, claims_template=claims_template)


@contextmanager
def _open_decompressed(file: UploadedFile) -> Iterator[IO[bytes]]:
    with file.open_stream() as stream:
        is_gzip = stream.read(2) == b"\x1f\x8b"
        stream.seek(0)
        yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if is_gzip else stream


def _parse_header(name: str, header_bytes: bytes) -> Any:
    """Parse only the fixed-size header, since extensions contain free text and may declare any size."""
    declared_sizes = {int.from_bytes(header_bytes[:4], "little"), int.from_bytes(header_bytes[:4], "big")}
    header_class: Any
    if header_bytes.startswith(_MGH_VERSION):
        header_class = MGHHeader
    elif nibabel.Nifti2Header.sizeof_hdr in declared_sizes:
        header_class = nibabel.Nifti2Header
    elif nibabel.Nifti1Header.sizeof_hdr in declared_sizes:
        header_class = (
            nibabel.Nifti1Header if nibabel.Nifti1Header.may_contain_header(header_bytes) else nibabel.Spm2AnalyzeHeader
        )
    else:
        raise InputError(f"{name} is not a NIfTI, Analyze, MGZ or DICOM file.")
    if len(header_bytes) < header_class.template_dtype.itemsize:
        raise build_truncation_error(name)
    return header_class(header_bytes[: header_class.template_dtype.itemsize])


def _get_magic_bytes(header: Any) -> bytes:
    return bytes(header["magic"].item()) if isinstance(header, nibabel.Nifti1Header) else b""


def _read_geometry(header: Any, header_bytes: bytes) -> tuple[Matrix, bool, bool]:
    """Return the affine in mm, and the `oriented` and `claims_template` flags of `Volume`."""
    affine = np.array(header.get_best_affine(), dtype=np.float64)
    if isinstance(header, MGHHeader):
        # nibabel overwrites this flag when it fills in a default orientation.
        return affine, int.from_bytes(header_bytes[_MGH_ORIENTATION_FLAG], "big", signed=True) > 0, False
    if not isinstance(header, nibabel.Nifti1Header):
        return affine, False, False
    affine[:3] *= _MILLIMETERS_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    sform_code, qform_code = int(header["sform_code"]), int(header["qform_code"])
    # If the sform and qform have opposite handedness, left and right are ambiguous.
    is_mirrored = sform_code and qform_code and np.linalg.det(affine) * np.linalg.det(header.get_qform()) < 0
    return affine, bool(sform_code or qform_code) and not is_mirrored, (sform_code or qform_code) in _TEMPLATE_CODES


def _read_first_volume(header: Any, file: UploadedFile) -> NDArray[Any]:
    shape = [int(size) for size in header.get_data_shape()]
    dtype, offset = header.get_data_dtype(), int(header.get_data_offset())
    if _get_magic_bytes(header) in (b"n+1", b"n+2"):
        offset = max(offset, header.single_vox_offset)  # some writers leave it at zero
    if not shape or min(shape) < 1 or offset < 0:
        raise HeaderDataError
    if dtype.kind not in "iuf":
        raise InputError(f"{file.name} holds colour or complex voxels. Upload a grey-scale magnitude image.")
    check_voxel_count(file.name, shape[:3])
    end = offset + math.prod(shape) * dtype.itemsize
    check_file_size(file.name, end)
    with _open_decompressed(file) as stream:
        stream.seek(offset)
        volume_bytes = stream.read(math.prod(shape[:3]) * dtype.itemsize)
        if len(shape) > 3 and math.prod(shape[3:]) > 1:
            stream.seek(end - 1)
            is_complete = bool(stream.read(1))
        else:
            is_complete = len(volume_bytes) == end - offset
        stream.read(2**20)  # reaching the end of a compressed file verifies its checksum
    if not is_complete:
        raise build_truncation_error(file.name)
    voxels = np.frombuffer(volume_bytes, dtype).reshape(shape[:3], order="F")
    slope, intercept = header.get_slope_inter()
    return voxels if slope in (None, 1) and not intercept else voxels * np.float32(slope) + np.float32(intercept or 0)
