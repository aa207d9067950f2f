"""Registration quality control: automatic checks, and an overlay image for an admin to inspect."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from nearkin.imaging.display import compute_default_window
from nearkin.imaging.frame import FRAME_CENTER, FRAME_SIZE, VIEWS, PlaneView
from nearkin.imaging.registration import align_volume, compute_mean_displacement_mm, refine_alignment
from nearkin.imaging.slices import encode_png
from nearkin.imaging.template import load_template
from nearkin.imaging.volume import Matrix, Volume, build_grid_affine

# Tolerated mean displacement from the best fit. MNI template variants differ by up to 4 mm; regions are 25 mm wide.
MAX_DISTANCE_MM = 7.0
MIN_ANATOMY_CORRELATION = 0.4  # threshold on `AlignmentFit.anatomy_correlation`
MIN_COVERAGE = 0.8  # threshold on `AlignmentFit.coverage`

AlignmentMode = Literal["keep", "refine", "search"]

_BRAIN_OUTLINE_COLOR, _WHITE_MATTER_COLOR = (255, 140, 0), (70, 190, 255)


@dataclass(frozen=True, eq=False)
class Registration:
    """A (4, 4) affine from the template to a scan. `problem` describes a failed quality check, or is None."""

    template_to_scan: Matrix
    problem: str | None


def register_scan(volume: Volume, alignment: AlignmentMode) -> Registration:
    """Return the registration of `volume` to the template, with the result of its quality checks.

    The `alignment` "search" registers from any position. "keep" and "refine" expect a scan in MNI space, and report a
    problem otherwise; "refine" also corrects the few millimeters of difference between MNI template variants.
    """
    is_search = alignment == "search"
    if is_search:
        fit = best_fit = align_volume(volume)
    else:
        fit, best_fit = refine_alignment(volume, np.eye(4))
    distance = compute_mean_displacement_mm(fit.template_to_scan, best_fit.template_to_scan)
    problem = None
    if fit.coverage < MIN_COVERAGE:
        summary = "It is too small a part of the head" if is_search else "It is not aligned, or not the whole head"
        problem = f"{summary}: it covers {fit.coverage:.0%} of the template's brain."
    elif distance > MAX_DISTANCE_MM:
        problem = f"It is not aligned: it lies about {distance:.0f} mm from the template."
    elif fit.anatomy_correlation < MIN_ANATOMY_CORRELATION:
        summary = "It failed to align" if is_search else "It is not aligned"
        problem = (
            f"{summary}: its anatomy matches the template's by {fit.anatomy_correlation:.2f}, where "
            f"{MIN_ANATOMY_CORRELATION} is needed."
        )
    elif not volume.oriented:
        problem = "Its file does not say reliably which side is left, so left and right regions may be swapped."
    return Registration((best_fit if alignment == "refine" and not problem else fit).template_to_scan, problem)


def render_overlay_png(volume: Volume, template_to_scan: Matrix) -> bytes:
    """Return a PNG of three planes of the registered scan, with the template's brain and white matter contours."""
    black, white = compute_default_window(volume)
    mni = load_template()
    outlines = {_WHITE_MATTER_COLOR: mni.white, _BRAIN_OUTLINE_COLOR: mni.brain.astype(np.float32)}
    canvas = Image.new("RGB", (sum(view.size[0] for view in VIEWS.values()), max(FRAME_SIZE)))
    x_offset = 0
    for view in VIEWS.values():
        intensities = np.clip((_sample_plane(volume, template_to_scan, view, black) - black) / (white - black), 0, 1)
        pixels = np.repeat((intensities * 255).astype(np.uint8)[..., None], 3, axis=2)
        for color, tissue in outlines.items():
            tissue_mask = _sample_plane(Volume(tissue, mni.affine), np.eye(4), view, 0) > 0.5
            pixels[tissue_mask & ~ndimage.binary_erosion(tissue_mask)] = color
        canvas.paste(Image.fromarray(pixels), (x_offset, (canvas.height - view.size[1]) // 2))
        if x_offset:
            ImageDraw.Draw(canvas).line((x_offset, 0, x_offset, canvas.height), fill=(90, 90, 90))
        if volume.oriented:
            ImageDraw.Draw(canvas).text((x_offset + 10, 6), view.sides[0])
            ImageDraw.Draw(canvas).text((x_offset + view.size[0] - 16, 6), view.sides[1])
        x_offset += view.size[0]
    return encode_png(canvas)


def _sample_plane(volume: Volume, template_to_scan: Matrix, view: PlaneView, fill_value: float) -> Matrix:
    """Return a central slice (height, width). The sagittal slice is 10 mm off the midline, which shows little."""
    shape = list(FRAME_SIZE)
    shape[view.through_axis] = 1
    origin = FRAME_CENTER - np.array(shape) // 2 + np.array([10 * (view.through_axis == 0), 0, 0])
    values = volume.resample_voxels(template_to_scan @ build_grid_affine(1, origin), tuple(shape), fill_value)
    return np.asarray(values.squeeze().T[::-1, ::-1], np.float64)
