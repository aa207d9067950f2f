from dataclasses import replace

import nibabel
import numpy as np
import pytest
from nilearn.maskers import NiftiLabelsMasker

from nearkin.core.errors import InputError
from nearkin.imaging.atlas import Atlas, build_atlas, compute_region_means
from nearkin.imaging.features import compute_scan_features
from nearkin.imaging.label_table import parse_region_names
from nearkin.imaging.parcellation import build_default_atlas
from nearkin.imaging.synthetic import SyntheticPatient, generate_synthetic_patients, generate_synthetic_scans
from nearkin.imaging.template import load_template
from nearkin.imaging.volume import Volume, build_grid_affine

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")


def compute_nilearn_means(labels, scan):
    return NiftiLabelsMasker(labels, standardize=None, reports=False).fit_transform(scan).ravel()


@pytest.mark.parametrize(
    "affine", [build_grid_affine(3, (-90.2, -126.2, -72.2)), build_grid_affine((-3, 4, 3), (90.3, -140.1, -80.4))]
)
def test_region_means_match_nilearn(affine, write_scan, read_paths):
    atlas = build_default_atlas()
    path = write_scan(np.random.default_rng(0).random((61, 73, 61), np.float32), affine)
    expected = compute_nilearn_means(nibabel.Nifti1Image(atlas.regions, atlas.affine), path)
    np.testing.assert_allclose(compute_region_means(read_paths(path), atlas), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("image", "table", "name"),
    [
        ("cerebra/CerebrA.nii.gz", "cerebra/CerebrA.txt", "Left Cuneus"),
        ("cerebra/CerebrA.nii.gz", "cerebra/CerebrA_LabelDetails.csv", "Left Cuneus"),
        (
            "harvard_oxford/HarvardOxfordsub-maxprob-thr25_1mm.nii.gz",
            "harvard_oxford/HarvardOxfordsub-maxprob.csv",
            "Left Thalamus",
        ),
    ],
)
def test_real_atlases_match_nilearn_and_preserve_laterality(image, table, name, mri_directory, read_paths):
    atlas = build_atlas(read_paths(mri_directory / "atlases" / image), (mri_directory / "atlases" / table).read_bytes())
    scan = min((mri_directory / "ixi/mni_gm_3mm").iterdir())
    np.testing.assert_allclose(
        compute_region_means(read_paths(scan), atlas),
        compute_nilearn_means(mri_directory / "atlases" / image, scan),
        atol=1e-5,
    )
    points, regions = atlas.samples
    assert points[regions == atlas.names.index(name) + 1, 0].mean() < 0


def test_default_atlas_covers_tissue_with_correct_laterality(tmp_path):
    build_default_atlas().save_files(tmp_path)
    atlas, mni = Atlas.from_directory(tmp_path), load_template()
    assert len(set(atlas.names)) == 150
    assert np.bincount(atlas.regions.ravel())[1:].min() * 8 > 2000  # cubic millimetres
    for tissue in (mni.gray, mni.white):
        assert (atlas.regions[tissue > 0.5] > 0).mean() > 0.97
    sides = compute_region_means(Volume(mni.coordinates[0].astype(np.float32), mni.affine), atlas)
    assert ["Left" if side < 0 else "Right" for side in sides] == [name.split()[0] for name in atlas.names]


@pytest.mark.parametrize(
    ("point", "name"),
    [
        ((-26, -22, -16), "Left medial temporal grey"),
        ((12, -18, 8), "Right deep grey"),
        ((-24, 28, 16), "Left frontal white"),
        ((10, -90, 2), "Right occipital"),
        ((-30, -66, -40), "Left cerebellar"),
        ((-58, -20, -12), "Left temporal"),
        ((44, -54, 48), "Right parietal"),
    ],
)
def test_default_atlas_names_landmark_regions(point, name):
    atlas = build_default_atlas()
    index = np.linalg.solve(atlas.affine, [*point, 1])[:3].round().astype(int)
    assert atlas.names[atlas.regions[tuple(index)] - 1].startswith(name)


def test_region_mean_is_nan_outside_scan(synthetic_scans):
    scan, atlas = synthetic_scans["T1"], build_default_atlas()
    cropped_scan = Volume(scan.voxels[:, :, 40:], scan.affine @ build_grid_affine(1, (0, 0, 40)))
    means = dict(zip(atlas.names, compute_region_means(cropped_scan, atlas), strict=True))
    assert np.isnan(means["Left cerebellar white"])
    assert means["Left parietal white 1"] > 0


@pytest.mark.parametrize(
    "table",
    [
        "0,null\n3,Left cortex\n17,Pons\n",
        "\ufeffMy atlas\r\nName;Label\r\n\r\nPons;17\r\nLeft cortex;3\r\n",
        "index\tabbreviation\tname\n3\tLC\tLeft cortex\n17\tP\tPons\n",
        "# colours\n 3  Left_cortex  205 62 78 0\n17  Pons  220 216 20 0\n",
        "3 Left cortex\n17 Pons",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_parse_region_names_supports_common_formats(table, encoding):
    assert parse_region_names(table.encode(encoding), [3, 17]) == ("Left cortex", "Pons")


@pytest.mark.parametrize(
    ("table", "message"),
    [(b"1,A\n3,B", r"no name .*\[2\]"), (b"1,2,A\n2,1,B", "Several columns"), (b"", "needs a column")],
)
def test_parse_region_names_rejects_invalid_tables(table, message):
    with pytest.raises(InputError, match=message):
        parse_region_names(table, [1, 2])


def test_build_atlas_requires_integer_labels_in_template_space():
    mni = load_template()
    with pytest.raises(InputError, match="whole numbers"):
        build_atlas(Volume(mni.gray, mni.affine), b"1,Brain")
    with pytest.raises(InputError, match="MNI space"):
        build_atlas(Volume(mni.brain.astype(np.float32), build_grid_affine(2, 0)), b"1,Brain")


@pytest.mark.parametrize(("modality", "factor"), [("T1", 37.0), ("GM", 255.0)])
def test_scan_features_are_invariant_to_intensity_scale(modality, factor):
    scan = Volume(load_template().gray / load_template().gray.max(), load_template().affine)
    first, second = (
        compute_scan_features(replace(scan, voxels=scan.voxels * scale), modality, build_default_atlas(), np.eye(4))
        for scale in (1, factor)
    )
    np.testing.assert_allclose(first, second, rtol=1e-4)


def test_scan_features_preserve_global_gray_matter_loss():
    mni = load_template()
    original, atrophied = (
        compute_scan_features(Volume(mni.gray * fraction, mni.affine), "GM", build_default_atlas(), np.eye(4))
        for fraction in (1, 0.8)
    )
    np.testing.assert_allclose(atrophied, 0.8 * original, rtol=1e-4)


def test_scan_features_reflect_synthetic_atrophy_and_lesions():
    atlas = build_default_atlas()

    def compute_mean_feature(atrophy, lesion_load, modality, region_keyword):
        scan = dict(generate_synthetic_scans(SyntheticPatient({}, atrophy, lesion_load, seed=3)))[modality]
        return compute_scan_features(scan, modality, atlas, np.eye(4))[
            [region_keyword in name for name in atlas.names]
        ].mean()

    assert compute_mean_feature(1, 0, "T1", "ventricle") < 0.8 * compute_mean_feature(0, 0, "T1", "ventricle")
    assert compute_mean_feature(0, 1, "FLAIR", "white") > 1.03 * compute_mean_feature(0, 0, "FLAIR", "white")
    assert generate_synthetic_patients(5) == generate_synthetic_patients(5)
