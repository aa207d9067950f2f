"""False positive and detection rates of the leakage test, and preview times of real tables.

python -m benchmarks.tables DIRECTORY

DIRECTORY holds cohorts/ (tidy, with patient_id and outcome), as-found/diabetic_data.csv.gz and selection/.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness.options import create_parser
from benchmarks.harness.servers import run_temporary_server
from benchmarks.harness.timing import time_within_budget
from nearkin.tables.io.reader import read_table
from nearkin.tables.parsing.dataset import Dataset, append_numeric_columns, prepare_dataset
from nearkin.tables.screening.leakage import find_leaks
from tests.support import assert_success

KNOWN_COUNTS = (20, 30, 40, 60, 100, 200, None)
DRAW_COUNT = 100


def find_excluded_columns(dataset: Dataset, known_count: int | None, rng: np.random.Generator) -> set[str]:
    labels = dataset.labels.copy()
    labels[rng.permutation(len(labels))[known_count or len(labels) :]] = -1
    return {leak.column for leak in find_leaks(replace(dataset, labels=labels)) if leak.suspected_leakage}


def measure_leakage_detection(directory: Path) -> None:
    rng = np.random.default_rng(0)
    cohorts = []
    for path in sorted((directory / "cohorts").glob("*.csv")):
        dataset = prepare_dataset(read_table(path.read_bytes()), "patient_id", ["outcome"])
        cohorts.append(append_numeric_columns(dataset, pl.DataFrame({"planted": dataset.labels[:, 0]})))
    for known_count in KNOWN_COUNTS:
        exclusions = [
            find_excluded_columns(dataset, known_count, rng)
            for dataset in cohorts
            for _ in range(DRAW_COUNT if known_count else 1)
        ]
        false_positive_count, detection_rate = (
            sum(bool(names - {"planted"}) for names in exclusions),
            np.mean(["planted" in names for names in exclusions]),
        )
        print(
            f"{known_count or 'all'} known: honest column held out in {false_positive_count} of "
            f"{len(exclusions)} draws, copy in {detection_rate:.0%}"
        )


def measure_previews(directory: Path) -> None:
    with run_temporary_server() as server:
        for file in (directory / "selection/test_leukemia_s3.csv", directory / "as-found/diabetic_data.csv.gz"):
            timing, response = time_within_budget(
                partial(server.admin.post, "/previews", files={"file": (file.name, file.read_bytes())})
            )
            preview = assert_success(response)
            print(f"Preview of {preview['rows']:,} × {len(preview['columns']):,}: {timing}")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("folder", type=Path)
    directory = parser.parse_args().directory
    measure_leakage_detection(directory)
    measure_previews(directory)


if __name__ == "__main__":
    main()
