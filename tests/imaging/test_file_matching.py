import nibabel
import numpy as np
import pytest

from nearkin.core.errors import InputError
from nearkin.imaging.file_matching import PatientIdMatcher, detect_modality, get_natural_sort_key, normalize_modality
from nearkin.imaging.reading import match_scans
from nearkin.imaging.uploads import open_upload

MATCHER = PatientIdMatcher(["P1", "P10", "P1-2", "2", "17", "IXI012-HH-1211", "sub-07", "ab", "AB"])


@pytest.mark.parametrize(
    ("name", "expected_id"),
    [
        ("P1_T1.nii.gz", "P1"),
        ("p10.nii", "P10"),
        ("P1-2_T1.nii", "P1-2"),
        ("all.zip/P10/flair.nii", "P10"),
        ("IXI012-HH-1211_gm.nii.gz", "IXI012-HH-1211"),
        ("sub-17/ses-2/anat/sub-17_ses-2_run-2_T1w.nii.gz", "17"),
        ("sub-07/anat/sub-07_T1w.nii.gz", "sub-07"),
        ("sub-P1-2_T1w.nii", "P1-2"),
        ("batch 2/T1_17.nii", "17"),
        ("Patient 17/t1.nii", "17"),
        ("AB.nii", "AB"),
    ],
)
def test_match_patient_id_finds_id_in_path(name, expected_id):
    assert MATCHER.match_patient_id(name) == expected_id


@pytest.mark.parametrize(
    "name", ["P100_T1.nii", "XP1.nii", "99_visit_2.nii", "batch 2/99.nii", "sub-99_ses-2_T1w.nii", "2/sub-99.nii"]
)
def test_match_patient_id_rejects_unknown_id(name):
    with pytest.raises(InputError, match="no id"):
        MATCHER.match_patient_id(name)


@pytest.mark.parametrize("name", ["P1_vs_P10.nii", "P1/P10_T1.nii", "Ab.nii", "P1/sub-17_T1w.nii"])
def test_match_patient_id_rejects_ambiguous_path(name):
    with pytest.raises(InputError, match="several patients"):
        MATCHER.match_patient_id(name)


@pytest.mark.parametrize(
    ("name", "modality"),
    [
        ("sub-1_T1w.nii.gz", "T1"),
        ("sub-1_T1w_label-GM_probseg.nii", "GM"),
        ("sub-1_ce-gad_T1w.nii", "T1c"),
        ("P1 T2_FLAIR.nii", "FLAIR"),
        ("T1/P1_flair.nii", "FLAIR"),
        ("grey matter/P1.nii", "GM"),
        ("PT10.nii", None),
    ],
)
def test_detect_modality_parses_path(name, modality):
    assert detect_modality(name) == modality


def test_sort_key_gives_natural_order():
    names = ["P1_baseline.nii", "P1_next.nii", "P1_visit2.nii", "P1_visit10.nii", "derivatives/P1_a.nii"]
    assert sorted(set(names), key=get_natural_sort_key) == names


def test_detect_modality_ignores_patient_id():
    assert detect_modality("GM-4/GM-4_T1.nii", "GM-4") == "T1"


def test_normalize_modality_returns_canonical_name():
    assert [normalize_modality(label) for label in ("t1w", "flair", "Gray", "asl")] == ["T1", "FLAIR", "GM", "ASL"]
    with pytest.raises(InputError, match="cannot name a modality"):
        normalize_modality("a/b")


@pytest.mark.parametrize("as_zip", [True, False])
def test_match_scans_matches_bids_directory_and_reports_skipped_files(as_zip, random_voxels, write_zip, tmp_path):
    def encode_scan(level):
        return nibabel.Nifti1Image(random_voxels + level, np.eye(4)).to_bytes()

    members = {
        "sub-01/ses-10/anat/sub-01_ses-10_T1w.nii": encode_scan(1),
        "sub-01/ses-2/anat/sub-01_ses-2_T1w.nii": encode_scan(0),
        "sub-01/ses-2/anat/sub-01_ses-2_T1w.json": b"{}",
        "sub-01/ses-2/anat/sub-01_ses-2_FLAIR.NII": encode_scan(2),
        "derivatives/sub-01/sub-01_T1w_mask.nii": encode_scan(3),
        "sub-02/anat/sub-02_T1w.nii": encode_scan(4),
        "__MACOSX/sub-01/._sub-01_T1w.nii": b"",
        "notes.docx": b"text",
    }
    for name, content in members.items():
        (tmp_path / "bids" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "bids" / name).write_bytes(content)
    with open_upload(
        {"bids.zip": write_zip(members)} if as_zip else {name: tmp_path / "bids" / name for name in members}
    ) as files:
        result = match_scans(files, ["01"])
        levels = {
            (scan.patient_id, scan.modality): (scan.read_volume().voxels - random_voxels).max() for scan in result.scans
        }
    assert levels == {("01", "T1"): 0, ("01", "FLAIR"): 2}
    reasons = {file.name.rpartition("/")[2]: file.reason for file in result.skipped_files}
    expected = {"ses-10": "comes first", "mask": "mask", "sub-02": "no id", "notes": "not a NIfTI"}
    assert len(reasons) == len(expected)
    assert all(any(key in name and message in reasons[name] for name in reasons) for key, message in expected.items())
