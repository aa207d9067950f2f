"""Peak memory and time of `nearkin factors` on a synthetic file of many rows.

python -m benchmarks.factors_streaming [--rows 10000000]

The file and the command's temporary files need about 7 GB under TMPDIR at the default size.
"""

import json
import multiprocessing
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.harness import synthetic
from benchmarks.harness.cohorts import COLUMN_OPTIONS
from benchmarks.harness.options import create_parser
from tests.support import NEARKIN_EXECUTABLE


def write_table(path: Path, row_count: int) -> None:
    """Write a synthetic CSV file of `row_count` rows in chunks."""
    with path.open("wb") as file:
        for index, chunk in enumerate(synthetic.iter_mixed_chunks(row_count)):
            chunk.write_csv(file, include_header=index == 0)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    row_count = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table.csv"
        # In a process of its own, since a child's peak memory starts from its parent's.
        writer = multiprocessing.get_context("spawn").Process(target=write_table, args=(path, row_count))
        writer.start()
        writer.join()
        start = time.perf_counter()
        with subprocess.Popen(
            [NEARKIN_EXECUTABLE, "factors", path, *COLUMN_OPTIONS], stdout=subprocess.PIPE
        ) as command:
            factors = json.load(command.stdout)
            _, _, usage = os.wait4(command.pid, 0)
        print(
            f"{row_count:,} rows, {path.stat().st_size / 1e9:.1f} GB: {time.perf_counter() - start:.0f} s "
            f"({usage.ru_utime + usage.ru_stime:.0f} s of CPU), peak memory {usage.ru_maxrss * 1024 / 1e6:.0f} MB. "
            f"The planted factors come first: "
            f"{synthetic.INFORMATIVE_COLUMNS.issubset(factor['feature'] for factor in factors[:3])}"
        )


if __name__ == "__main__":
    main()
