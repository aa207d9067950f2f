import io

import numpy as np
import pytest
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from scipy.spatial.transform import Rotation

from nearkin.core.errors import InputError
from nearkin.imaging.reading import match_scans
from nearkin.imaging.uploads import open_upload

AXIAL = np.array([[1.0, 0, 0], [0, 1, 0]])
SAGITTAL = np.array([[0.0, 1, 0], [0, 0, -1]])
OBLIQUE = Rotation.from_euler("xyz", [20, -10, 15], degrees=True).apply(AXIAL)
ROW_SPACING, COLUMN_SPACING, SLICE_SPACING = 2.0, 3.0, 5.0


def compute_intensity(left, back, up):
    """Return a linear ramp with a different slope per axis, so that any axis swap or flip is detected."""
    return 3000 + 7 * left + 3 * back + 11 * up


def build_dataset(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def generate_slices(directions=AXIAL, slice_count=6, **tags):
    rows, columns = np.indices((8, 10))
    series = uid.generate_uid()
    for number in range(slice_count):
        corner = np.array([-20.0, -10, 5]) + number * SLICE_SPACING * np.cross(*directions)
        points = (
            corner + columns[..., None] * COLUMN_SPACING * directions[0] + rows[..., None] * ROW_SPACING * directions[1]
        )
        dataset = build_dataset(
            SOPClassUID=uid.MRImageStorage,
            SeriesInstanceUID=series,
            PatientName="Doe^Jane",
            InstanceNumber=slice_count - number,
            ImagePositionPatient=corner.round(5).tolist(),
            ImageOrientationPatient=directions.ravel().round(7).tolist(),
            PixelSpacing=[ROW_SPACING, COLUMN_SPACING],
            RescaleSlope=0.1,
            RescaleIntercept=-50,
        )
        dataset.update(tags)
        dataset.file_meta = FileMetaDataset()
        stored = ((compute_intensity(*np.moveaxis(points, 2, 0)) + 50) * 10).round().astype(np.uint16)
        dataset.set_pixel_data(stored, "MONOCHROME2", 16)
        yield dataset


def encode_files(datasets, pattern="IM{}"):
    files = {}
    for number, dataset in enumerate(datasets):
        buffer = io.BytesIO()
        dataset.save_as(buffer, enforce_file_format=True)
        files[pattern.format(number * 7 % 23)] = buffer.getvalue()  # names are not in slice order
    return files


def assert_geometry_preserved(volume):
    right, front, up = volume.affine[:3, :3] @ np.indices(volume.voxels.shape).reshape(3, -1) + volume.affine[:3, 3:]
    np.testing.assert_allclose(volume.voxels.ravel(), compute_intensity(-right, -front, up), atol=0.06)
    assert volume.voxels.size == 8 * 10 * 6
    assert volume.oriented


@pytest.mark.parametrize("directions", [AXIAL, SAGITTAL, OBLIQUE])
def test_read_series_preserves_geometry(directions, write_zip, read_paths):
    assert_geometry_preserved(read_paths(write_zip(encode_files(generate_slices(directions)))))


def test_read_series_decodes_compressed_pixels(write_zip, read_paths):
    series = list(generate_slices())
    for dataset in series:
        dataset.compress(uid.RLELossless)
    assert_geometry_preserved(read_paths(write_zip(encode_files(series))))


def test_read_series_supports_enhanced_multi_frame(read_paths, tmp_path):
    series = list(generate_slices(OBLIQUE))
    multi_frame = series[0]
    multi_frame.PerFrameFunctionalGroupsSequence = [
        build_dataset(PlanePositionSequence=[build_dataset(ImagePositionPatient=frame.ImagePositionPatient)])
        for frame in series
    ]
    multi_frame.SharedFunctionalGroupsSequence = [
        build_dataset(
            PlaneOrientationSequence=[build_dataset(ImageOrientationPatient=multi_frame.ImageOrientationPatient)]
        )
    ]
    multi_frame.set_pixel_data(np.array([frame.pixel_array for frame in series]), "MONOCHROME2", 16)
    del multi_frame.ImagePositionPatient, multi_frame.ImageOrientationPatient
    multi_frame.save_as(tmp_path / "whole.dcm", enforce_file_format=True)
    assert_geometry_preserved(read_paths(tmp_path / "whole.dcm"))


def test_read_series_keeps_first_instance_at_repeated_position(write_zip, read_paths):
    later_slices = generate_slices(SeriesInstanceUID="1.2", InstanceNumber=99, RescaleSlope=5)
    assert_geometry_preserved(
        read_paths(write_zip(encode_files([*later_slices, *generate_slices(SeriesInstanceUID="1.2")])))
    )


@pytest.mark.parametrize(
    ("series", "message"),
    [
        (lambda: [frame for frame in generate_slices() if frame.InstanceNumber != 3], "missing"),
        (lambda: generate_slices(slice_count=1), "single slice"),
        (lambda: generate_slices(BurnedInAnnotation="YES"), "burnt"),
        (lambda: generate_slices(ImagePositionPatient=None), "where its slice lies"),
        (
            lambda: [*generate_slices(SeriesInstanceUID="1.2"), *generate_slices(SAGITTAL, SeriesInstanceUID="1.2")],
            "localiser",
        ),
        (lambda: [*generate_slices(), *generate_slices()], "2 scans"),
    ],
)
def test_read_scan_rejects_invalid_series(series, message, write_zip, read_paths):
    with pytest.raises(InputError, match=message):
        read_paths(write_zip(encode_files(series())))


@pytest.mark.parametrize("name", ["IM0", "IM7"])
@pytest.mark.parametrize("length", [100, 200, 450, -20])
def test_read_scan_rejects_series_with_truncated_slice(name, length, write_zip, read_paths):
    files = encode_files(generate_slices())
    files[name] = files[name][:length]
    with pytest.raises(InputError, match=f"{name} is truncated"):
        read_paths(write_zip(files))


def test_match_scans_uses_series_path_and_description(write_zip):
    files = (
        encode_files(generate_slices(SeriesDescription="t2_tirm_tra_dark-fluid Doe"), "1/a/{}.dcm")
        | encode_files(generate_slices(), "7/T1/IM-0001-{}.dcm")
        | encode_files(generate_slices(), "flat/P3_T2_{}.dcm")
    )
    with open_upload({"all.zip": write_zip(files)}) as upload:
        result = match_scans(upload, ["1", "7", "14", "P3"])
    assert [(scan.patient_id, scan.modality) for scan in result.scans] == [("1", "FLAIR"), ("7", "T1"), ("P3", "T2")]
    assert not result.skipped_files
