"""The R package praznik, on a CSV file of integers whose last column is the outcome."""

from pathlib import Path
from typing import NamedTuple

from benchmarks.harness.timing import Timing, run_command, time_within_budget

SCRIPT = """table <- read.csv(commandArgs(TRUE)[1], colClasses = "integer")
cat(praznik::JMI(table[-ncol(table)], table$outcome, as.integer(commandArgs(TRUE)[2]))$selection - 1)"""


class PeerSelection(NamedTuple):
    timing: Timing
    columns: list[int]


def time_in_memory(rscript: Path, file: Path, factor_count: int, run_count: int) -> dict[str, PeerSelection]:
    """Return the selection and timing by criterion. Reading the file and creating R factors are not timed."""
    selections = {}
    for line in (
        run_command([rscript, Path(__file__).with_suffix(".R"), file, str(factor_count), str(run_count)])
        .decode()
        .splitlines()
    ):
        (name, *columns), seconds = (part.split() for part in line.split("|"))
        selections[name] = PeerSelection(Timing(list(map(float, seconds))), list(map(int, columns)))
    return selections


def time_whole_process(rscript: Path, file: Path, factor_count: int) -> PeerSelection:
    """Return the JMI selection, timed from starting R to its output."""
    timing, output = time_within_budget(
        lambda: run_command([rscript, "-e", SCRIPT.replace("\n", "; "), file, str(factor_count)])
    )
    return PeerSelection(timing, list(map(int, output.split())))
