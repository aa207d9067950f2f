"""Wall-clock timing and peak memory."""

import math
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import psutil

Command = Sequence[str | Path]

SAMPLING_BUDGET_SECONDS = 4


@dataclass(frozen=True)
class Timing:
    """The seconds of each run. A run that was stopped early is a lower bound."""

    seconds: Sequence[float]
    timed_out: bool = False

    @property
    def median(self) -> float:
        return float(np.median(self.seconds))

    @property
    def p95(self) -> float:
        return float(np.percentile(self.seconds, 95))

    def __str__(self) -> str:
        p95_text = f", p95 {format_duration(self.p95)}" if len(self.seconds) > 1 else ""
        return f"{'over ' if self.timed_out else ''}{format_duration(self.median)}{p95_text}"


def format_duration(seconds: float) -> str:
    number, unit = (seconds, "s") if seconds >= 1 else (1000 * seconds, "ms")
    return f"{number:.{2 if number < 10 else 1 if number < 100 else 0}f} {unit}"


def time_calls[Result](
    function: Callable[[], Result], run_count: int = 1, budget_seconds: float = math.inf
) -> tuple[Timing, Result]:
    """Return the timing of up to `run_count` calls, and the last result. No call starts after `budget_seconds`."""
    seconds: list[float] = []
    while True:
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
        if len(seconds) >= run_count or sum(seconds) > budget_seconds:
            return Timing(seconds), result


def time_within_budget[Result](function: Callable[[], Result], run_count: int = 3) -> tuple[Timing, Result]:
    """Return what `time_calls` does, repeating `function` only while it is quick."""
    return time_calls(function, run_count, SAMPLING_BUDGET_SECONDS)


def run_command(command: Command, timeout: float | None = None, environment: Mapping[str, str] | None = None) -> bytes:
    """Return the standard output of `command`. Its standard error is shown only if it fails."""
    process = subprocess.run(command, capture_output=True, timeout=timeout, env=environment)
    if process.returncode:
        raise RuntimeError(f"{command[0]} exited with {process.returncode}: {process.stderr.decode()}")
    return process.stdout


class MemoryMonitor:
    """The peak total memory of some processes, sampled ten times a second within the `with` block."""

    def __init__(self, processes: list[psutil.Process]) -> None:
        self.peak_gigabytes, self._processes, self._stop_event = 0.0, processes, threading.Event()
        self._thread = threading.Thread(target=self._poll_memory)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join()

    def __str__(self) -> str:
        return f"{self.peak_gigabytes:.2f} GB"

    def _poll_memory(self) -> None:
        while not self._stop_event.is_set():
            resident_bytes = sum(process.memory_info().rss for process in self._processes)
            self.peak_gigabytes = max(self.peak_gigabytes, resident_bytes / 1e9)
            self._stop_event.wait(0.1)
