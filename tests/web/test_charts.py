import pytest

from nearkin.web.charts import Axis, AxisScale


@pytest.mark.parametrize("percent", [False, True])
@pytest.mark.parametrize("ends", [(0.973, 0.996), (0.9243, 0.9249), (0, 0.02), (0, 1)])
def test_tick_labels_match_positions_in_narrow_ranges(ends, percent):
    scale = AxisScale(Axis("AUC", percent=percent), ends, 0, 500)
    assert len(scale.ticks) >= 3
    for position, label in scale.ticks:
        assert scale(float(label.removesuffix("%")) / (100 if percent else 1)) == position


def test_axis_of_constant_series_ends_at_its_value():
    scale = AxisScale(Axis("AUC"), [1.0, 1.0], 0, 100)
    assert (scale.low, scale.high) == (0, 1)
