"""Functions that are translated one by one still call each other as Python's do."""

from __future__ import annotations

import numpy as np
import pytest

from ppl.native.library import native
from ppl.routines.abi import Doubles, inline, routine
from ppl.routines.structs import Struct


class Series(Struct):
    values: Doubles
    count: int


class ShiftedSeries(Series):
    shift: int


def is_within(x: float, low: float, high: float) -> bool:
    return low <= x <= high


@inline
def extremes(series: Series, absolute: bool) -> tuple[float, float]:
    low = high = series.values[0]
    for k in range(series.count):
        value = abs(series.values[k]) if absolute else series.values[k]
        low, high = min(low, value), max(high, value)
    return low, high


@routine
def shifted_range(series: ShiftedSeries) -> float:
    """It passes a subclass for its base, an integer for a float, and arguments by name."""
    low, high = extremes(series, False)
    if is_within(series.shift, high=high, low=low):
        return high - low
    return extremes(series, True)[1] + series.shift


@pytest.mark.parametrize(("shift", "expected"), [(1, 6.5), (3, 7.0)])
def test_arguments_and_results_pass_between_functions(shift, expected):
    series = ShiftedSeries(values=np.array([0.5, -4, 2.5]), count=3, shift=shift)
    assert native(shifted_range)(series) == shifted_range(series) == expected
