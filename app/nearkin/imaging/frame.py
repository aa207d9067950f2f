"""The coordinate frame shared by all displayed scans, so that their slices correspond. Its axes are RAS."""

from dataclasses import dataclass
from typing import Literal

Plane = Literal["axial", "coronal", "sagittal"]

FRAME_SIZE = (192, 232, 192)  # pixels; one pixel is 1 mm for a head-sized scan
FRAME_CENTER = (0.0, -18.0, 10.0)  # in MNI millimetres

# The 8-bit level at the top of the default window. It is below 255 to leave headroom for windowing in the browser.
DEFAULT_WHITE = 191


@dataclass(frozen=True)
class PlaneView:
    """The axes of an anatomical plane, in radiological convention.

    Slice positions 0 and 1 are `steps` pixels apart along `through_axis`, symmetric about the frame's center.
    """

    through_axis: int
    across_axis: int
    down_axis: int
    steps: int
    sides: tuple[str, str, str, str]  # orientation labels at the image's left, right, top and bottom

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of a slice, in pixels."""
        return FRAME_SIZE[self.across_axis], FRAME_SIZE[self.down_axis]


VIEWS: dict[Plane, PlaneView] = {
    "axial": PlaneView(2, 0, 1, 160, ("R", "L", "A", "P")),
    "coronal": PlaneView(1, 0, 2, 180, ("R", "L", "S", "I")),
    "sagittal": PlaneView(0, 1, 2, 160, ("A", "P", "S", "I")),
}
