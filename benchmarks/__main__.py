"""Times each feature through each interface, at a usual size and at ten times that, beside its peer in the same run.

All data is synthetic. The table goes to standard output, and progress to standard error. Pages need Chromium.
The exit status is 1 if a feature could not be measured.
"""

import importlib
import sys
import traceback
from pathlib import Path

from benchmarks.features import FEATURE_NAMES
from benchmarks.harness.fixture import SCALES, BenchmarkFixture
from benchmarks.harness.options import create_parser
from benchmarks.harness.report import BenchmarkReport


def main() -> None:
    parser = create_parser(__doc__, "python -m benchmarks")
    parser.add_argument("features", nargs="*", metavar="FEATURE", help=f"all by default: {', '.join(FEATURE_NAMES)}")
    parser.add_argument("--fraction", type=float, default=1, help="shrinks every size; goals are judged only at 1")
    parser.add_argument("--scale", type=int, choices=SCALES, help="only the usual size, or only ten times that")
    parser.add_argument("--rscript", type=Path, help="an Rscript that has praznik, the peer for factors")
    parser.add_argument("--wide", type=Path, help="for factors, a real wide CSV: the outcome, then integer columns")
    options = parser.parse_args()
    if unknown_names := set(options.features) - set(FEATURE_NAMES):
        parser.error(f"there is no feature {min(unknown_names)!r}. Choose from: {', '.join(FEATURE_NAMES)}")
    if not 0 < options.fraction <= 1:
        parser.error(f"--fraction is {options.fraction:g}. Give a number above 0 and at most 1")

    names = [name for name in FEATURE_NAMES if name in (options.features or FEATURE_NAMES)]
    report, failed_features = BenchmarkReport(evaluates_goals=options.fraction == 1), []
    for scale in [options.scale] if options.scale else SCALES:
        with BenchmarkFixture(scale, options.fraction, options.rscript, options.wide) as fixture:
            for name in names:
                try:
                    fixture.wait_for_all_jobs()
                    for row in importlib.import_module(f"benchmarks.features.{name}").measure_feature(fixture):
                        print(report.add_measurement(name, scale, row), file=sys.stderr)
                except Exception:  # one broken feature should not cost the figures of all the others
                    traceback.print_exc()
                    failed_features.append(f"{name} (×{scale})")
    print(report.to_markdown())
    if failed_features:
        sys.exit(f"Could not measure: {', '.join(failed_features)}")


if __name__ == "__main__":
    main()
