"""PNG rendering of display volume slices. This hot path is one memory-mapped read, a resize and an encode."""

import io
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nearkin.core.errors import InputError
from nearkin.imaging.frame import DEFAULT_WHITE, VIEWS, Plane

_DEFAULT_WINDOW = [min(255, round(level * 255 / DEFAULT_WHITE)) for level in range(256)]


@dataclass(frozen=True, eq=False)
class DisplayVolume:
    """8-bit intensities `levels` (x, y, z) on an axis-aligned grid that covers the display frame.

    `origin` is the position of voxel (0, 0, 0) relative to the frame's center, and `spacing` the voxel size, in pixels.
    """

    levels: NDArray[np.uint8]
    origin: tuple[float, ...]
    spacing: tuple[float, ...]
    oriented: bool

    def save_files(self, directory: Path) -> None:
        """Write the voxels and geometry to the existing `directory`."""
        np.save(directory / "display.npy", self.levels)
        geometry = {"origin": self.origin, "spacing": self.spacing, "oriented": self.oriented}
        (directory / "display.json").write_text(json.dumps(geometry))

    @classmethod
    def from_directory(cls, directory: Path) -> DisplayVolume:
        """Memory-map the volume that `save_files` wrote to `directory`."""
        geometry = json.loads((directory / "display.json").read_text())
        levels = np.asarray(np.load(directory / "display.npy", mmap_mode="r"))
        return cls(levels, tuple(geometry["origin"]), tuple(geometry["spacing"]), geometry["oriented"])

    def get_side_labels(self, plane: Plane) -> tuple[str, str, str, str] | None:
        """Return the labels for the image's left, right, top and bottom, or None if the orientation is unreliable."""
        return VIEWS[plane].sides if self.oriented else None

    def render_slice(self, plane: Plane, position: float) -> Image.Image:
        """Return a slice in radiological convention, with white at `DEFAULT_WHITE`.

        `position` increases towards superior, anterior or right. Raise `InputError` unless it is between 0 and 1.
        """
        if not 0 <= position <= 1:
            raise InputError(f"The position is {position}, but must lie between 0 and 1.")
        view = VIEWS[plane]
        layers = np.moveaxis(self.levels, view.through_axis, 0)
        depth = self._get_voxel_index(view.through_axis, (position - 0.5) * view.steps)
        lower_index, fraction = divmod(round(depth, 2), 1)
        image = Image.fromarray(np.ascontiguousarray(layers[int(lower_index)].T))
        if fraction:
            image = Image.blend(image, Image.fromarray(np.ascontiguousarray(layers[int(lower_index) + 1].T)), fraction)
        # Pixel centers are at integer mm, so a 1 mm scan is not interpolated. Pillow's box refers to pixel edges.
        width, height = view.size
        left, right = (self._get_voxel_index(view.across_axis, edge - 0.5) + 0.5 for edge in (-width / 2, width / 2))
        top, bottom = (self._get_voxel_index(view.down_axis, edge - 0.5) + 0.5 for edge in (-height / 2, height / 2))
        image = image.resize(view.size, Image.Resampling.BICUBIC, box=(left, top, right, bottom))
        return image.transpose(Image.Transpose.ROTATE_180)

    def render_png(self, plane: Plane, position: float) -> bytes:
        """Return a slice as PNG, with the default intensity window applied."""
        return encode_png(self.render_slice(plane, position).point(_DEFAULT_WINDOW))

    def _get_voxel_index(self, axis: int, pixels_from_center: float) -> float:
        return (pixels_from_center - self.origin[axis]) / self.spacing[axis]


def render_strip_png(displays: Sequence[DisplayVolume], plane: Plane, position: float) -> bytes:
    """Return one PNG of the same slice of all `displays`, stacked vertically, with white at `DEFAULT_WHITE`."""
    return encode_png(
        Image.fromarray(np.vstack([np.asarray(display.render_slice(plane, position)) for display in displays]))
    )


def encode_png(image: Image.Image) -> bytes:
    """Return `image` as PNG bytes, compressed for speed."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1, compress_type=zlib.Z_RLE)  # run-length is smaller and faster on scans
    return buffer.getvalue()
