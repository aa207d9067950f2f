"""The benchmark command gives a well-formed table, and judges what it measured rightly. Nothing here is timed."""

import importlib
import pkgutil
import subprocess
import sys

import pytest

import benchmarks
from benchmarks.features import FEATURE_NAMES
from benchmarks.harness.report import COLUMNS, BenchmarkReport, Goal, Measurement, PeerTiming
from benchmarks.harness.timing import Timing
from tests.support import PROJECT_ROOT


def parse_table_rows(markdown):
    header, rule, *rows = (line[2:-2].split(" | ") for line in markdown.split("\n\n")[0].splitlines())
    assert (tuple(header), set(rule)) == (COLUMNS, {"---"})
    return [dict(zip(header, row, strict=True)) for row in rows]


def build_measurement(seconds, task="Work", **fields):
    return Measurement(task, "REST", "Some", Timing(seconds), **fields)


def test_small_run_prints_table_with_peers_and_checks():
    command = [sys.executable, "-m", "benchmarks", "fhir", "scoring", "--fraction", "0.01", "--scale", "1"]
    process = subprocess.run(command, cwd=PROJECT_ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    scoring, _, search, _ = rows = parse_table_rows(process.stdout)
    assert [table_row["Feature"] for table_row in rows] == ["scoring", "scoring", "fhir", "fhir"]
    assert scoring["Peer"] == "LabelSpreading.predict_proba"
    assert float(scoring["Ratio"]) > 0
    assert scoring["Check"].startswith("AUC 0.")
    assert (search["Size"], search["Check"], search["Result"]) == ("300 × 30", "1 in the bundle", "")


def test_benchmarks_import_and_all_features_are_listed():
    modules = [module.name for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")]
    features = {name for name in modules if hasattr(importlib.import_module(name), "measure_feature")}
    assert features == {f"benchmarks.features.{name}" for name in FEATURE_NAMES}


@pytest.mark.parametrize(
    ("measured", "result"),
    [
        (build_measurement([0.01] * 10, goal=Goal(max_seconds=0.05)), "met"),
        (build_measurement([0.01] * 9 + [1], goal=Goal(max_seconds=0.05)), "missed"),
        (build_measurement([0.01], goal=Goal(max_seconds=0.05), check_passed=False), "missed"),
        (build_measurement([1], goal=Goal(min_speedup=2), peer=PeerTiming("Peer", Timing([2.1]))), "met"),
        (build_measurement([1], goal=Goal(min_speedup=2), peer=PeerTiming("Peer", Timing([1.9]))), "missed"),
        (build_measurement([1], goal=Goal(min_speedup=2)), ""),
        (build_measurement([1], check_passed=False), "check failed"),
    ],
)
def test_goal_requires_time_limit_passed_check_and_full_size(measured, result):
    for evaluates_goals, expected in ((True, result), (False, "" if measured.check_passed else "check failed")):
        report = BenchmarkReport(evaluates_goals)
        report.add_measurement("risk", 1, measured)
        assert parse_table_rows(report.to_markdown())[0]["Result"] == expected


def test_summary_lists_worst_ratio_first_and_superlinear_growth():
    report = BenchmarkReport(evaluates_goals=True)
    for scale, linear, quadratic in ((1, 1, 1), (10, 10, 100)):
        report.add_measurement(
            "risk", scale, build_measurement([linear], "Linear", peer=PeerTiming("Peer", Timing([20])))
        )
        report.add_measurement(
            "risk", scale, build_measurement([quadratic], "Quadratic", peer=PeerTiming("Peer", Timing([50])))
        )
    *_, ratios, _, growth = report.to_markdown().split("\n\n")
    assert [table_row["Work"] for table_row in parse_table_rows(report.to_markdown())] == [
        "Linear",
        "Linear",
        "Quadratic",
        "Quadratic",
    ]
    assert ratios.splitlines()[0] == "- risk: Quadratic (REST, Some): 2.00"
    assert growth == "- risk: Quadratic (REST, Some): 100.0 times, from 1.00 s"
