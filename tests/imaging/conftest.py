import io
import zipfile

import nibabel
import numpy as np
import pytest
from PIL import Image

from nearkin.imaging.display import prepare_display
from nearkin.imaging.reading import read_scan
from nearkin.imaging.synthetic import SyntheticPatient, generate_synthetic_scans
from tests.support import REAL_DATA_DIRECTORY


@pytest.fixture(scope="session")
def mri_directory():
    directory = REAL_DATA_DIRECTORY / "mri"
    if not directory.is_dir():
        pytest.skip("the real scans are not beside the checkout")
    return directory


@pytest.fixture(scope="session")
def read_paths():
    return lambda *paths: read_scan({path.name: path for path in paths})


@pytest.fixture(scope="session")
def render_pixels():
    def render_slice(volume, plane="axial", position=0.5):
        return np.asarray(Image.open(io.BytesIO(prepare_display(volume).render_png(plane, position))))

    return render_slice


@pytest.fixture
def write_scan(tmp_path):
    def write_image(voxels, affine, name="scan.nii", image_class=nibabel.Nifti1Image):
        image_class(voxels, affine).to_filename(tmp_path / name)
        return tmp_path / name

    return write_image


@pytest.fixture
def write_zip(tmp_path):
    def write_archive(members, name="upload.zip", method=zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(tmp_path / name, "w", method) as archive:
            for member, content in members.items():
                archive.writestr(member, content)
        return tmp_path / name

    return write_archive


@pytest.fixture
def random_voxels():
    return np.random.default_rng(0).integers(1, 1000, (7, 8, 9)).astype(np.int16)


@pytest.fixture(scope="session")
def synthetic_scans():
    """Return a synthetic patient's T1 and FLAIR, in template space."""
    return dict(generate_synthetic_scans(SyntheticPatient({}, atrophy=0.5, lesion_load=0.5, seed=1)))
