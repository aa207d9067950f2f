import gzip
import zipfile

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearkin.core.errors import InputError, LimitError
from nearkin.imaging import limits
from nearkin.imaging.display import load_scan, store_scan
from nearkin.imaging.reading import read_scan

AFFINE = np.array([[2.0, 0, 0, -7], [0, 3, 0, 5], [0, 0, 4, 11], [0, 0, 0, 1]])


@pytest.mark.parametrize(
    ("name", "image_class"),
    [
        ("a.nii", nibabel.Nifti1Image),
        ("a.nii.gz", nibabel.Nifti1Image),
        ("a.nii.gz", nibabel.Nifti2Image),
        ("a.mgz", nibabel.MGHImage),
        ("a.hdr", nibabel.Nifti1Pair),
    ],
)
def test_read_scan_gives_same_volume_for_all_formats(
    name, image_class, random_voxels, write_scan, read_paths, tmp_path
):
    write_scan(random_voxels, AFFINE, name, image_class)
    volume = read_paths(*tmp_path.iterdir())
    np.testing.assert_array_equal(volume.voxels, random_voxels)
    np.testing.assert_allclose(volume.affine, AFFINE, atol=1e-5)
    assert volume.oriented


def test_read_scan_detects_format_by_content(random_voxels, write_scan):
    assert read_scan({"blob": write_scan(random_voxels, AFFINE, "a.nii.gz")}).voxels.shape == random_voxels.shape


def test_read_scan_applies_scaling_byte_order_and_units(random_voxels, read_paths, tmp_path):
    image = nibabel.Nifti1Image(
        random_voxels / 7, np.diag([0.002, 0.002, 0.002, 1]), nibabel.Nifti1Header(endianness=">")
    )
    image.set_data_dtype(np.int16)
    image.header.set_xyzt_units("meter")
    image.to_filename(tmp_path / "a.nii")
    volume = read_paths(tmp_path / "a.nii")
    np.testing.assert_allclose(volume.voxels, random_voxels / 7, atol=0.01)
    np.testing.assert_allclose(volume.spacing, 2, rtol=1e-6)


def test_read_scan_returns_first_volume_of_4d_series(random_voxels, write_scan, read_paths):
    np.testing.assert_array_equal(
        read_paths(write_scan(np.stack([random_voxels, random_voxels * 2], axis=3), AFFINE)).voxels, random_voxels
    )


def test_read_scan_replaces_nan_with_zero(random_voxels, write_scan, read_paths):
    voxels = np.where(random_voxels > 500, np.nan, random_voxels).astype(np.float32)
    np.testing.assert_array_equal(read_paths(write_scan(voxels, AFFINE)).voxels, np.nan_to_num(voxels))


def test_analyze_orientation_is_unreliable(random_voxels, write_scan, read_paths, tmp_path):
    write_scan(random_voxels, AFFINE, "a.hdr", nibabel.AnalyzeImage)
    assert not read_paths(*tmp_path.iterdir()).oriented


@pytest.mark.parametrize(("qform", "codes"), [(AFFINE, (0, 0)), (AFFINE @ np.diag([-1, 1, 1, 1]), (1, 1))])
def test_missing_or_mirrored_forms_stay_unreliable_after_storage(qform, codes, random_voxels, read_paths, tmp_path):
    image = nibabel.Nifti1Image(random_voxels, None)
    image.header.set_qform(qform, codes[0])
    image.header.set_sform(AFFINE, codes[1])
    image.to_filename(tmp_path / "a.nii")
    store_scan(read_paths(tmp_path / "a.nii"), tmp_path / "stored")
    assert not load_scan(tmp_path / "stored").oriented


def test_mgh_orientation_is_unreliable_without_flag(random_voxels, write_scan, read_paths):
    path = write_scan(random_voxels, AFFINE, "a.mgh", nibabel.MGHImage)
    path.write_bytes(path.read_bytes()[:28] + b"\0\0" + path.read_bytes()[30:])
    assert not read_paths(path).oriented


def test_store_scan_removes_header_text(random_voxels, read_paths, tmp_path):
    image = nibabel.Nifti1Image(random_voxels, AFFINE)
    for field in ("descrip", "aux_file", "db_name", "intent_name"):
        image.header[field] = b"Doe 1950-01-02"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"Doe 1950-01-02"))
    image.to_filename(tmp_path / "Doe.nii")
    store_scan(read_paths(tmp_path / "Doe.nii"), tmp_path / "stored")
    for path in (tmp_path / "stored").iterdir():
        assert b"Doe" not in (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())
    np.testing.assert_array_equal(load_scan(tmp_path / "stored").voxels, random_voxels)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mgz"])
@pytest.mark.parametrize("volume_count", [1, 3])
@pytest.mark.parametrize("fraction", [0.15, 0.6, 0.95])
def test_read_scan_rejects_truncated_file(name, volume_count, fraction, random_voxels, write_scan, read_paths):
    voxels = np.stack([random_voxels + k for k in range(volume_count)], axis=3).squeeze()
    path = write_scan(voxels, AFFINE, name, nibabel.MGHImage if "mgz" in name else nibabel.Nifti1Image)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name} is truncated"):
        read_paths(path)


def test_read_scan_rejects_invalid_checksum(random_voxels, write_scan, read_paths):
    path = write_scan(random_voxels, AFFINE, "a.nii.gz")
    path.write_bytes(path.read_bytes()[:-8] + bytes(4) + path.read_bytes()[-4:])
    with pytest.raises(InputError, match="damaged"):
        read_paths(path)


@pytest.mark.parametrize("shape", [(2000, 2000, 2000), (256, 256, 256, 1000)])
def test_read_scan_rejects_oversized_header_shape(shape, read_paths, tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    (tmp_path / "a.nii").write_bytes(header.binaryblock)
    with pytest.raises(LimitError, match="limit"):
        read_paths(tmp_path / "a.nii")


@pytest.mark.parametrize(
    ("voxels", "message"),
    [(np.zeros((4, 4, 4)), "blank"), (np.eye(4), "single slice"), (np.ones((4, 4, 4), complex), "complex")],
)
def test_read_scan_rejects_invalid_voxels(voxels, message, write_scan, read_paths):
    with pytest.raises(InputError, match=message):
        read_paths(write_scan(voxels, AFFINE))


@pytest.mark.parametrize(("name", "missing"), [("a.hdr", r"\.img"), ("a.img", r"\.hdr")])
def test_read_scan_rejects_incomplete_pair(name, missing, random_voxels, write_scan, read_paths, tmp_path):
    write_scan(random_voxels, AFFINE, "a.hdr", nibabel.AnalyzeImage)
    with pytest.raises(InputError, match=missing):
        read_paths(tmp_path / name)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=150, deadline=None, derandomize=True)
@given(byte_changes=st.dictionaries(st.integers(0, 347), st.integers(0, 255), max_size=12))
def test_read_scan_returns_volume_or_input_error_for_corrupt_header(byte_changes, tmp_path_factory):
    content = bytearray(nibabel.Nifti1Image(np.arange(64, dtype=np.int16).reshape(4, 4, 4), AFFINE).to_bytes())
    for index, value in byte_changes.items():
        content[index] = value
    path = tmp_path_factory.getbasetemp() / "damaged.nii"
    path.write_bytes(content)
    try:
        is_handled = np.isfinite(read_scan({"damaged.nii": path}).voxels).all()
    except InputError as error:
        is_handled = "damaged.nii" in str(error)
    assert is_handled


@pytest.mark.parametrize(("limit", "value"), [("MAX_FILES", 2), ("MAX_UPLOAD_BYTES", 2500), ("MAX_FILE_BYTES", 999)])
def test_zip_limits_are_checked_before_decompression(limit, value, write_zip, read_paths, monkeypatch):
    path = write_zip({f"{number}.nii": bytes(1000) for number in range(3)})
    monkeypatch.setattr(limits, limit, value)
    monkeypatch.delattr(zipfile.ZipExtFile, "_read1")
    with pytest.raises(LimitError, match="limit"):
        read_paths(path)


def test_read_scan_rejects_truncated_zip(write_zip, read_paths):
    path = write_zip({"a.nii": bytes(1000)})
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=r"upload\.zip is truncated"):
        read_paths(path)


def test_zip_member_paths_create_no_files(random_voxels, write_zip, read_paths, tmp_path):
    path = write_zip({str(tmp_path / "inner/../escaped.nii"): nibabel.Nifti1Image(random_voxels, AFFINE).to_bytes()})
    assert read_paths(path).voxels.shape == random_voxels.shape
    assert list(tmp_path.iterdir()) == [path]
