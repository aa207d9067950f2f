"""The geometry of the charts that templates/charts.html draws as inline SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

DEFAULT_WIDTH = 520
MARGIN_LEFT, MARGIN_RIGHT, MARGIN_TOP, MARGIN_BOTTOM = 56, 14, 10, 44
COLOR_COUNT = 9


@dataclass(frozen=True)
class Series:
    """One data series. `low` and `high` bound a shaded band. `links` and `tooltips` have one item for each point."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    style: Literal["line", "dashed", "guide", "segments", "points", "bars"] = "line"
    low: Sequence[float] | None = None
    high: Sequence[float] | None = None
    links: Sequence[str] | None = None
    tooltips: Sequence[str] | None = None
    color: int | None = None  # index in the palette, from 1; by default, assigned in order


@dataclass(frozen=True)
class Axis:
    """Axis options. The range fits the data unless `limits` is set. An axis without a `label` is not drawn."""

    label: str = ""
    limits: tuple[float, float] | None = None
    percent: bool = False
    integer_ticks: bool = False


class AxisScale:
    """A linear map from data values to pixels between `start` and `end`, with ticks at multiples of 1, 2 or 5."""

    def __init__(self, axis: Axis, values: Iterable[float], start: float, end: float) -> None:
        finite_values = [value for value in values if math.isfinite(value)] or [0.0]
        low, high = axis.limits or (min(finite_values), max(finite_values))
        if high - low < 1e-9:
            low, high = (0, low) if low > 0 else (low, low + 1)  # a constant AUC of 1 must not extend the axis to 2
        raw_step = (high - low) / 5
        magnitude = 10.0 ** math.floor(math.log10(raw_step))
        step = next(magnitude * multiple for multiple in (1, 2, 5, 10) if magnitude * multiple >= raw_step * (1 - 1e-9))
        step = max(step, 1) if axis.integer_ticks else step
        if axis.label and not axis.limits:
            low, high = math.floor(low / step + 1e-9) * step, math.ceil(high / step - 1e-9) * step
        self.axis, self.low, self.high, self.start, self.end = axis, low, high, start, end
        ticks = [index * step for index in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]
        self.ticks = [(self(tick), self._format_tick(tick)) for tick in ticks] if axis.label else []

    def __call__(self, value: float) -> float:
        fraction = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return round(self.start + fraction * (self.end - self.start), 1)

    def _format_tick(self, tick: float) -> str:
        return f"{100 * tick:.6g}%" if self.axis.percent else f"{tick:,.6g}"


class Plot:
    """The scales and SVG coordinates of one chart. All sizes are in pixels."""

    def __init__(
        self, x: Axis, y: Axis, series: Sequence[Series], height: int = 300, width: int = DEFAULT_WIDTH
    ) -> None:
        self.series, self.width, self.height = series, width, height
        xs = [value for item in series for value in item.x]
        ys = [value for item in series for part in (item.y, item.low, item.high) if part is not None for value in part]
        for bars in (item for item in series if item.style == "bars" and len(item.x)):
            xs += [bars.x[0] - _get_bar_spacing(bars) / 2, bars.x[-1] + _get_bar_spacing(bars) / 2]
            ys.append(0)
        self.x = AxisScale(x, xs, MARGIN_LEFT if y.label else MARGIN_RIGHT, width - MARGIN_RIGHT)
        self.y = AxisScale(y, ys, height - (MARGIN_BOTTOM if x.label else MARGIN_TOP), MARGIN_TOP)

    def get_color(self, series: Series) -> int:
        """Return the palette index of `series`, from 1 to `COLOR_COUNT`, or 0 for guides and segments."""
        colored_ids = [id(item) for item in self.series if item.style not in ("guide", "segments")]
        return series.color or (colored_ids.index(id(series)) % COLOR_COUNT + 1 if id(series) in colored_ids else 0)

    def format_points(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        """Return an SVG `points` attribute, omitting points whose y value is not finite."""
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in zip(xs, ys, strict=True) if math.isfinite(y))

    def format_segments(self, series: Series) -> str:
        """Return SVG path data that joins the first point to the second, the third to the fourth, and so on."""
        return "".join(
            "ML"[index % 2] + point for index, point in enumerate(self.format_points(series.x, series.y).split())
        )

    def format_band(self, series: Series) -> str:
        """Return the SVG `points` attribute of the polygon between `series.low` and `series.high`."""
        assert series.low is not None
        assert series.high is not None
        return f"{self.format_points(series.x, series.low)} {self.format_points(series.x[::-1], series.high[::-1])}"

    def compute_bars(self, series: Series) -> list[tuple[float, float, float, float]]:
        """Return the left, top, width and height of each bar, in pixels."""
        half_width = 0.45 * _get_bar_spacing(series)
        return [
            (self.x(x - half_width), self.y(y), self.x(x + half_width) - self.x(x - half_width), self.y(0) - self.y(y))
            for x, y in zip(series.x, series.y, strict=True)
        ]


def _get_bar_spacing(series: Series) -> float:
    return series.x[1] - series.x[0] if len(series.x) > 1 else 1
