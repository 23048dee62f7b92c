"""Walking over many elements' draws in pieces that fit the cache."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

BLOCK_VALUES = 1 << 17


def blocks(draws: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of elements of (chain, draw, elements), each as a copy (elements, chain * draw)."""
    chains, length, count = draws.shape
    width = max(1, BLOCK_VALUES // max(1, chains * length))
    small_integers = draws.dtype.kind in "biu" and draws.dtype.itemsize <= 2
    for start in range(0, count, width):
        block = np.moveaxis(draws[:, :, start : start + width], 2, 0)
        block = block.astype(np.int32 if small_integers else np.float64, order="C")
        yield slice(start, start + len(block)), block.reshape(len(block), chains * length)


def standardise(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(unit, origin, scale) with rows = origin + scale * unit, and unit safe to square.

    The scale is a power of two and the origin is a draw, so a huge offset costs no digits and a
    row that never changes becomes exactly 0. A row that is not finite has a unit of NaN.
    """
    largest = np.abs(rows).max(axis=1).astype(np.float64)
    finite = np.isfinite(largest)
    scale = np.ldexp(1.0, np.frexp(np.where(finite, largest, 1.0))[1] - 1)
    unit = rows / scale[:, None]
    unit[~finite] = np.nan
    unit -= unit[:, :1].copy()
    return unit, rows[:, 0], scale


def moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the sd (over n - 1) of each row."""
    unit, origin, scale = standardise(rows)
    with np.errstate(all="ignore"):
        mean = (origin / scale + unit.mean(axis=1)) * scale
        if rows.dtype.kind == "i":
            mean = rows.mean(axis=1)
        unbounded = np.isnan(mean)
        mean[unbounded] = rows[unbounded].mean(axis=1)
        if rows.shape[1] < 2:
            return mean, np.full(len(rows), np.nan)
        return mean, unit.std(axis=1, ddof=1) * scale


def tally(codes: np.ndarray, width: int) -> np.ndarray:
    """How often each of 0..width-1 occurs in each row: (rows, width)."""
    cells = codes + np.arange(len(codes))[:, None] * width
    return np.bincount(cells.ravel(), minlength=len(codes) * width).reshape(len(codes), width)


def as_codes(rows: np.ndarray) -> np.ndarray | None:
    """The rows less their minima, if those are few whole numbers, which can be counted."""
    with np.errstate(invalid="ignore", over="ignore"):
        if rows.dtype.kind == "f" and (rows[:, :8] != np.rint(rows[:, :8])).any():
            return None
        shifted = rows - rows.min(axis=1, keepdims=True)
        if not shifted.max() <= rows.shape[1]:
            return None
    codes = shifted.astype(np.intp)
    return codes if rows.dtype.kind == "i" or (codes == shifted).all() else None


def order_statistics(rows: np.ndarray, positions: list[int]) -> np.ndarray:
    """What each row would hold at these positions, were it sorted: (rows, positions)."""
    codes = as_codes(rows)
    if codes is None:
        return np.sort(rows, axis=1)[:, positions]
    reached = tally(codes, int(codes.max()) + 1).cumsum(axis=1)
    found = np.stack([(reached <= position).sum(axis=1) for position in positions], axis=1)
    return found + rows.min(axis=1, keepdims=True)
