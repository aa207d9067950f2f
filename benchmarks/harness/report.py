"""The benchmark report: one Markdown table, and the measurements with the worst ratios."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from benchmarks.features import FEATURE_NAMES
from benchmarks.harness.timing import Timing, format_duration

COLUMNS = ("Feature", "Work", "Interface", "Size", "Nearkin", "Peer", "Peer's time", "Ratio", "Check", "Goal", "Result")
LEGEND = "Times are medians by the clock, with p95 where repeated. The ratio is Nearkin's time over the peer's."
SPEEDUP_LABELS = {2: "half", 3: "a third of", 5: "a fifth of"}
MAX_LISTED_RATIOS = 5


class PeerTiming(NamedTuple):
    """The name and timing of the tool that Nearkin is compared with."""

    name: str
    timing: Timing


@dataclass(frozen=True)
class Goal:
    """A target: at least `min_speedup` times the peer's speed, or at most `max_seconds` at p95."""

    min_speedup: int | None = None
    max_seconds: float = 0
    extra_condition: str = ""

    def format_goal(self, timing: Timing) -> str:
        if self.min_speedup:
            text = f"At most {SPEEDUP_LABELS[self.min_speedup]} the peer's time"
        else:
            limit = f"{self.max_seconds:g} s" if self.max_seconds >= 1 else f"{1000 * self.max_seconds:g} ms"
            text = f"p95 at most {limit}" if len(timing.seconds) > 1 else f"At most {limit}"
        return f"{text}, {self.extra_condition}" if self.extra_condition else text


@dataclass(frozen=True)
class Measurement:
    """One row of the report. `check` describes the result, and `check_passed` is whether it was correct.

    It is compared with the measurement of the same `task` and `interface` at the other size.
    """

    task: str
    interface: Literal["page", "REST", "command", "library"]
    size: str
    timing: Timing
    peer: PeerTiming | None = None
    goal: Goal | None = None
    check: str = ""
    check_passed: bool = True

    def __str__(self) -> str:
        peer = f"{self.peer.name} {self.peer.timing}" if self.peer else ""
        return ". ".join(filter(None, [f"{self.task}, {self.size}: {self.timing}", peer, self.check]))

    @property
    def ratio(self) -> float | None:
        return self.timing.median / self.peer.timing.median if self.peer else None

    @property
    def meets_goal(self) -> bool | None:
        """Whether the goal is met. None if there is no goal, or if its peer was not run."""
        if self.goal is None:
            return None
        if self.goal.min_speedup is None:
            return self.check_passed and self.timing.p95 <= self.goal.max_seconds
        return None if self.ratio is None else self.check_passed and self.ratio * self.goal.min_speedup <= 1


class ReportEntry(NamedTuple):
    feature: str
    scale: int
    measurement: Measurement

    def __str__(self) -> str:
        return (
            f"{self.feature}: {self.measurement.task} "
            f"({', '.join(filter(None, [self.measurement.interface, self.measurement.size]))})"
        )

    @property
    def key(self) -> tuple[str, str, str]:
        return self.feature, self.measurement.task, self.measurement.interface


@dataclass
class BenchmarkReport:
    """The measurements of one run. Goals apply at full size, so a reduced run sets `evaluates_goals` to False."""

    evaluates_goals: bool
    entries: list[ReportEntry] = field(default_factory=list)

    def add_measurement(self, feature: str, scale: int, row: Measurement) -> str:
        """Add `row`, and return its line of the table."""
        self.entries.append(ReportEntry(feature, scale, row))
        return self._format_line(self.entries[-1])

    def to_markdown(self) -> str:
        keys = [entry.key for entry in self.entries]
        entries = sorted(self.entries, key=lambda entry: (FEATURE_NAMES.index(entry.feature), keys.index(entry.key)))
        table = [
            _format_table_row(COLUMNS),
            _format_table_row("---" for _ in COLUMNS),
            *map(self._format_line, entries),
        ]
        failures = [
            f"{entry}: {result}"
            for entry in entries
            if (result := self._format_result(entry.measurement)) not in ("met", "")
        ]
        peer_entries = sorted(
            (entry for entry in entries if entry.measurement.peer), key=lambda entry: -(entry.measurement.ratio or 0)
        )
        lists = {
            "Missed goals and failed checks": failures,
            "The worst ratios": [
                f"{entry}: {_format_ratio(entry.measurement)}" for entry in peer_entries[:MAX_LISTED_RATIOS]
            ],
            "Grew more than tenfold with ten times the size": self._list_superlinear_entries(),
        }
        sections = (f"{title}:\n\n- " + "\n- ".join(items or ["None"]) for title, items in lists.items())
        legend = LEGEND if self.evaluates_goals else f"{LEGEND} The sizes were reduced, so no goal is judged."
        return "\n\n".join(["\n".join(table), legend, *sections])

    def _format_line(self, entry: ReportEntry) -> str:
        row = entry.measurement
        peer = (row.peer.name, row.peer.timing, _format_ratio(row)) if row.peer else ("", "", "")
        result_cells = row.check, row.goal.format_goal(row.timing) if row.goal else "", self._format_result(row)
        return _format_table_row([entry.feature, row.task, row.interface, row.size, row.timing, *peer, *result_cells])

    def _format_result(self, row: Measurement) -> str:
        if self.evaluates_goals and row.meets_goal is not None:
            return "met" if row.meets_goal else "missed"
        return "" if row.check_passed else "check failed"

    def _list_superlinear_entries(self) -> list[str]:
        base_medians = {entry.key: entry.measurement.timing.median for entry in self.entries if entry.scale == 1}
        growths = [
            (entry.measurement.timing.median / base_medians[entry.key], entry)
            for entry in self.entries
            if entry.key in base_medians
        ]
        return [
            f"{entry}: {growth:.1f} times, from {format_duration(base_medians[entry.key])}"
            for growth, entry in sorted(growths, key=lambda pair: -pair[0])
            if growth > 10
        ]


def _format_ratio(row: Measurement) -> str:
    return f"{'under ' if row.peer and row.peer.timing.timed_out else ''}{row.ratio:.2f}"


def _format_table_row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"
