"""Small synthetic scans as files, for tests of the server and the pages."""

import io
import zipfile
from functools import cache

import nibabel
import numpy as np
import pandas as pd

from nearkin.imaging.template import load_template
from nearkin.imaging.volume import Volume, build_grid_affine


def encode_nifti(voxels, affine):
    image = nibabel.Nifti1Image(voxels, affine)
    image.header["descrip"] = b"Jane Doe"
    return image.to_bytes()


@cache
def _load_coarse_gray_matter():
    return Volume(load_template().gray, load_template().affine).downsample_voxels(4)


def generate_gray_matter_scan(number, shift_mm=0):
    """Return a 4 mm NIfTI map in template space. An odd `number` is a case, with less gray matter."""
    gray_matter = _load_coarse_gray_matter()
    level = (0.7 if number % 2 else 0.95) + np.random.default_rng(number).normal(0, 0.05, gray_matter.voxels.shape)
    return encode_nifti(
        (gray_matter.voxels * level).astype(np.float32), build_grid_affine(1, (0, shift_mm, 0)) @ gray_matter.affine
    )


def build_outcome_table(patient_count=10, known_count=6):
    outcomes = [("ill" if number % 2 else "well") if number < known_count else None for number in range(patient_count)]
    return pd.DataFrame({"patient_id": [f"P{number}" for number in range(patient_count)], "outcome": outcomes})


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_hemisphere_atlas():
    """Return the bytes of a two-region label image and of its label table."""
    gray_matter = _load_coarse_gray_matter()
    labels = np.where(np.arange(len(gray_matter.voxels)) < len(gray_matter.voxels) // 2, 5, 9)[:, None, None]
    return encode_nifti(
        (labels * (gray_matter.voxels > 0.3)).astype(np.int16), gray_matter.affine
    ), b"label,name\n5,Left half\n9,Right half\n"
