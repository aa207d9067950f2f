"""Size limits for imaging input. Each is checked from headers, before the data is decompressed."""

import math
from collections.abc import Sequence

from nearkin.core.errors import LimitError

MAX_VOXELS = 512**3
MAX_FILE_BYTES = 2 * 2**30
MAX_UPLOAD_BYTES = 50 * 2**30
MAX_FILES = 200_000
MAX_FIELD_OF_VIEW_MM = 2500
MAX_REGIONS = 2000
MAX_LABEL_TABLE_BYTES = 2**20


def check_voxel_count(name: str, shape: Sequence[int]) -> None:
    """Raise `LimitError` if `shape` has more than `MAX_VOXELS` voxels."""
    if math.prod(shape) > MAX_VOXELS:
        raise LimitError(
            f"{name} has {' × '.join(map(str, shape))} voxels, and the limit is {MAX_VOXELS:,} (512³). "
            "Crop it or lower its resolution."
        )


def check_file_size(name: str, unpacked_bytes: int) -> None:
    """Raise `LimitError` if `unpacked_bytes` exceeds `MAX_FILE_BYTES`."""
    if unpacked_bytes > MAX_FILE_BYTES:
        raise LimitError(
            f"{name} unpacks to {unpacked_bytes / 2**30:.1f} GiB, and the limit for one file is "
            f"{MAX_FILE_BYTES / 2**30:g} GiB. Upload a single volume, not the whole series."
        )


def check_upload_size(file_count: int, unpacked_bytes: int) -> None:
    """Raise `LimitError` if an upload exceeds `MAX_FILES` or `MAX_UPLOAD_BYTES`."""
    if file_count > MAX_FILES:
        raise LimitError(f"The upload holds {file_count:,} files, and the limit is {MAX_FILES:,}. Send it in parts.")
    if unpacked_bytes > MAX_UPLOAD_BYTES:
        raise LimitError(
            f"The upload unpacks to {unpacked_bytes / 2**30:.1f} GiB, and the limit is "
            f"{MAX_UPLOAD_BYTES / 2**30:g} GiB. Send it in parts."
        )
