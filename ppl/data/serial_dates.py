"""Numbers that tell the time otherwise than in days since 1970-01-01, as a year does.

A spreadsheet's serial numbers count days from 1899-12-30. Alone, such a column cannot be told
from any other count. Beside dates it can.
"""

from __future__ import annotations

import numpy as np

from ppl.data.supplied import Supplied
from ppl.errors import DataError

SERIAL_OF_1970 = 25_569  # the serial number of 1970-01-01
DAYS_A_YEAR = 365.25
YEARS = (1900, 2100)  # numbers between these may be years
EPOCH = "a date counts days since 1970-01-01"


def mistaken_for_days(numbers: np.ndarray, days: np.ndarray) -> str | None:
    """What else the numbers may be, if as that they lie nearer to some dates than as days."""
    numbers = numbers[np.isfinite(numbers)]
    if not numbers.size or np.isnan(days).all():
        return None
    middle = np.median(numbers)
    readings: dict[str | None, float] = {None: middle}
    readings["a spreadsheet's serial numbers"] = middle - SERIAL_OF_1970
    for meaning, unit in (
        ("years", 1),
        ("years and months", 100),
        ("dates with no hyphens", 10**4),
    ):
        if YEARS[0] * unit <= numbers.min() and numbers.max() <= YEARS[1] * unit:
            readings[meaning] = (middle / unit - 1970) * DAYS_A_YEAR
    return min(readings, key=lambda meaning: abs(readings[meaning] - np.nanmedian(days)))


def require_one_epoch(one: Supplied | None, other: Supplied | None) -> None:
    """Numbers that stand in for dates, or are set against them, must count the same days."""
    if one is None or other is None or one.is_dates == other.is_dates:
        return
    dates, numbers = (one, other) if one.is_dates else (other, one)
    if numbers.is_numeric and (meaning := mistaken_for_days(numbers.numbers(), dates.numbers())):
        subject = "it" if numbers.name == dates.name else f"`{numbers.name}`"
        raise DataError(
            f"`{dates.name}` holds dates in {dates.origin}, but in {numbers.origin} {subject} "
            f"holds numbers such as {np.nanmin(numbers.numbers()):.10g}, which may be {meaning}",
            notes=[EPOCH],
            hint="write both as year-month-day, such as 2024-03-31",
        )
