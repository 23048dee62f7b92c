"""A spreadsheet's serial numbers, which count days from 1899-12-30 and not from 1970-01-01.

Alone, such a column cannot be told from any other count. Beside the same input as dates it can.
"""

from __future__ import annotations

import numpy as np

from ppl.data.supplied import Supplied
from ppl.errors import DataError

SERIAL_OF_1970 = 25_569  # the serial number of 1970-01-01


def require_one_epoch(one: Supplied | None, other: Supplied | None) -> None:
    """Numbers that stand in for dates are refused if they lie nearer to them as serial numbers."""
    if one is None or other is None or one.is_dates == other.is_dates:
        return
    dates, numbers = (one, other) if one.is_dates else (other, one)
    if not numbers.is_numeric or np.isnan(numbers.numbers()).all():
        return
    gap = np.nanmedian(numbers.numbers()) - np.nanmedian(dates.numbers())
    if abs(gap - SERIAL_OF_1970) < abs(gap):
        raise DataError(
            f"`{dates.name}` holds dates in {dates.origin}, but in {numbers.origin} it holds "
            f"numbers such as {np.nanmin(numbers.numbers()):g}, which may be a spreadsheet's "
            "serial numbers",
            notes=["a date counts days since 1970-01-01, and a serial number since 1899-12-30"],
            hint="write both as year-month-day, such as 2024-03-31",
        )
