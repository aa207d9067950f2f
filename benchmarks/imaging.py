"""Imaging on real scans, against peer libraries.

python -m benchmarks.imaging DIRECTORY

DIRECTORY holds ixi/ (cohort.csv, mni_gm_3mm/, mni_t1_3mm/, native/, misaligned/) and atlases/cerebra/.
SimpleITK, if installed, is the peer for registration.
"""

import importlib.util
import tempfile
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedShuffleSplit

from benchmarks.features.scans import compare_with_nilearn, measure_upload_and_scoring, read_volume
from benchmarks.harness.options import create_parser
from benchmarks.harness.servers import run_temporary_server
from benchmarks.harness.timing import time_calls
from nearkin.core.types import UNKNOWN_LABEL
from nearkin.imaging.registration_check import register_scan
from nearkin.imaging.template import load_template
from nearkin.imaging.volume import Matrix, Volume, save_volume
from nearkin.model.active_model import ActiveModel
from nearkin.pipeline.prediction import build_training_data
from nearkin.pipeline.settings import CohortSettings
from nearkin.tables.parsing.dataset import Dataset


def compare_region_means(directory: Path) -> None:
    files, cerebra = sorted((directory / "ixi/mni_gm_3mm").iterdir()), directory / "atlases/cerebra"
    print(compare_with_nilearn(files, cerebra / "CerebrA.nii.gz", cerebra / "CerebrA.txt"))


def count_flags(directory: Path) -> None:
    for name in ("mni_gm_3mm", "mni_t1_3mm", "misaligned"):
        flags = [
            bool(register_scan(read_volume(path), "refine").problem) for path in (directory / "ixi" / name).iterdir()
        ]
        print(f"Flagged in {name}: {sum(flags)} of {len(flags)}")


def align_with_simpleitk(scan: Volume) -> Matrix:
    """Return SimpleITK's affine registration: initialized by centers of mass, on mutual information at three
    resolutions.
    """
    import SimpleITK as sitk

    with tempfile.TemporaryDirectory() as directory:
        save_volume(Volume(load_template().t1, load_template().affine), Path(directory, "fixed.nii"))
        save_volume(scan, Path(directory, "moving.nii"))
        fixed_image, moving_image = (
            sitk.ReadImage(f"{directory}/{name}.nii", sitk.sitkFloat32) for name in ("fixed", "moving")
        )
    transform = sitk.AffineTransform(
        sitk.CenteredTransformInitializer(fixed_image, moving_image, sitk.AffineTransform(3))
    )
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(0.1, 1)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(2.0, 0.01, 200, gradientMagnitudeTolerance=1e-8)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel([4, 2, 1])
    method.SetSmoothingSigmasPerLevel([4, 2, 0])
    method.SetInitialTransform(transform, inPlace=True)
    method.Execute(fixed_image, moving_image)
    matrix, flip = np.eye(4), np.diag([-1, -1, 1, 1])
    matrix[:3] = np.column_stack([np.reshape(transform.GetMatrix(), (3, 3)), transform.TransformPoint((0, 0, 0))])
    return flip @ matrix @ flip


def compare_alignment(directory: Path) -> None:
    methods = {"Nearkin": lambda scan: register_scan(scan, "search").template_to_scan}
    if importlib.util.find_spec("SimpleITK"):
        methods["SimpleITK"] = align_with_simpleitk
    brain = Volume(load_template().brain.astype(np.float32), load_template().affine)
    for name, method in methods.items():
        correlations, times = [], []
        for path in sorted((directory / "ixi/native").iterdir()):
            scan, reference = read_volume(path), read_volume(directory / "ixi/mni_t1_3mm" / path.name)
            timing, template_to_scan = time_calls(partial(method, scan))
            brain_mask = brain.resample_voxels(reference.affine, reference.voxels.shape) > 0.5
            aligned_voxels = scan.resample_voxels(template_to_scan @ reference.affine, reference.voxels.shape)
            correlations.append(np.corrcoef(aligned_voxels[brain_mask], reference.voxels[brain_mask])[0, 1])
            times += timing.seconds
        print(f"Alignment by {name}: median {np.median(times):.2f} s, slowest {max(times):.2f} s")
        print(f"  correlation lowest {min(correlations):.3f}, mean {np.mean(correlations):.3f}")


def build_dataset_from_scans(directory: Path) -> Dataset:
    table = pl.read_csv(directory / "ixi/cohort.csv", columns=["patient_id", "outcome"], infer_schema=False)
    with run_temporary_server() as server:
        cohort_id, files = (
            server.build_cohort(table.write_csv().encode()),
            sorted((directory / "ixi/mni_gm_3mm").iterdir()),
        )
        print(*measure_upload_and_scoring(server, f"/cohorts/{cohort_id}", files), sep="\n")
        with server.context.get_cohort_cache(cohort_id).read_state() as state:
            return state.patients.dataset


def compare_risks(directory: Path) -> None:
    """Compare risks from the region means over ten splits, each with a different third of the outcomes known."""
    dataset = build_dataset_from_scans(directory)
    true_labels, settings, scores = dataset.labels[:, 0], CohortSettings(), []
    for train_rows, test_rows in StratifiedShuffleSplit(10, train_size=1 / 3, random_state=0).split(
        true_labels, true_labels
    ):
        labels = dataset.labels.copy()
        labels[test_rows] = UNKNOWN_LABEL
        training_data = build_training_data(replace(dataset, labels=labels), settings)
        nearkin_risks = ActiveModel.build(training_data, settings).inference.predict_risks()[0].risks[test_rows, 1]
        peer = LogisticRegressionCV(scoring="neg_log_loss").fit(
            training_data.features[train_rows], true_labels[train_rows]
        )
        peer_scores = peer.decision_function(training_data.features[test_rows])
        scores.append([roc_auc_score(true_labels[test_rows], risks) for risks in (nearkin_risks, peer_scores)])
    print("Mean AUC of 10 splits: {:.3f}, cross-validated logistic regression {:.3f}".format(*np.mean(scores, axis=0)))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("folder", type=Path)
    directory = parser.parse_args().directory
    warnings.simplefilter("ignore")
    for measure in (compare_region_means, compare_alignment, count_flags, compare_risks):
        measure(directory)


if __name__ == "__main__":
    main()
