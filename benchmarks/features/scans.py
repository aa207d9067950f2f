"""An imaging cohort: upload, scoring and slices, and region means against nilearn."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from nilearn.maskers import NiftiLabelsMasker

from benchmarks.harness import synthetic
from benchmarks.harness.browser import open_signed_in_tab
from benchmarks.harness.fixture import BenchmarkFixture
from benchmarks.harness.report import Measurement, PeerTiming
from benchmarks.harness.servers import RunningServer
from benchmarks.harness.timing import time_calls, time_within_budget
from nearkin.imaging.atlas import build_atlas, compute_region_means
from nearkin.imaging.parcellation import build_default_atlas
from nearkin.imaging.reading import read_scan
from nearkin.imaging.volume import Matrix, Volume
from tests.imaging.samples import build_zip
from tests.support import assert_success

TOLERANCE = 1e-5


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    server, directory = fixture.server, fixture.directory / "scans"
    directory.mkdir()
    table, files = synthetic.generate_gray_matter_scans(directory, fixture.scale_count(20, min_count=9))
    atlas, names_file = build_default_atlas(), directory / "names.csv"
    atlas.save_files(directory)
    names_file.write_text("label,name\n" + "".join(f"{n},Region {n}\n" for n in range(1, len(atlas.names) + 1)))
    yield compare_with_nilearn(files, directory / "atlas.nii.gz", names_file)

    path, size = f"/cohorts/{server.build_cohort(table.write_csv().encode())}", f"{len(files)} at 3 mm"
    yield from measure_upload_and_scoring(server, path, files)
    slice_path = f"{path}/patients/{table['patient_id'][0]}/scans/GM/slice.png"
    positions = iter(np.linspace(0.2, 0.8, 50))
    timing, _ = time_calls(
        lambda: server.admin.get(slice_path, params={"position": next(positions)}).raise_for_status(), 50
    )
    yield Measurement("One slice", "REST", size, timing)
    with open_signed_in_tab(server) as tab:
        yield Measurement("The Scans tab", "page", size, tab.time_page_load(f"{path}/scans", ".gallery"))


def read_volume(file: Path) -> Volume:
    return read_scan({file.name: file})


def compare_with_nilearn(files: list[Path], atlas_file: Path, names_file: Path) -> Measurement:
    """Time region means for both libraries, including reading the scans and the atlas."""

    def compute_means() -> Matrix:
        atlas = build_atlas(read_volume(atlas_file), names_file.read_bytes())
        return np.array([compute_region_means(read_volume(file), atlas) for file in files])

    timing, means = time_within_budget(compute_means)
    masker = NiftiLabelsMasker(atlas_file, standardize=None, reports=False)
    peer_timing, expected = time_within_budget(lambda: masker.fit_transform(files))
    difference = np.abs(means - expected).max()
    peer, check = PeerTiming("nilearn", peer_timing), f"They differ by {difference:.0e} at most"
    return Measurement(
        "Region means", "library", f"{len(files)} at 3 mm", timing, peer, None, check, difference < TOLERANCE
    )


def measure_upload_and_scoring(server: RunningServer, path: str, files: list[Path]) -> Iterator[Measurement]:
    admin, size = server.admin, f"{len(files)} at 3 mm"
    archive = build_zip({file.name: file.read_bytes() for file in files})

    def upload_scans() -> None:
        assert_success(admin.post(f"{path}/scans/uploads", files={"file": ("scans.zip", archive)}))
        server.wait_for_job(f"{path}/scans/progress")

    timing, _ = time_calls(upload_scans)
    measured_count = sum(scan["use"] == "measured" for scan in assert_success(admin.get(f"{path}/scans"))["scans"])
    yield Measurement(
        "From a zip to risks",
        "REST",
        size,
        timing,
        check=f"{measured_count} measured",
        check_passed=measured_count == len(files),
    )
    scan = {"file": (files[0].name, files[0].read_bytes())}
    timing, _ = time_within_budget(lambda: assert_success(admin.post(f"{path}/score/scans", files=scan)))
    yield Measurement("Score a patient from a scan", "REST", size, timing)
