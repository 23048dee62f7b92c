"""Walking over many elements' draws in pieces that fit the cache."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

BLOCK_VALUES = 1 << 17  # a megabyte of doubles
PEEKED_DRAWS = 8  # enough to see at no cost that a continuous element is not an integer


def blocks(draws: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of elements of (chain, draw, elements), each as a copy (elements, chain * draw)."""
    chains, length, count = draws.shape
    width = max(1, BLOCK_VALUES // max(1, chains * length))
    small_integers = draws.dtype.kind in "biu" and draws.dtype.itemsize <= 2
    for start in range(0, count, width):
        block = np.moveaxis(draws[:, :, start : start + width], 2, 0)
        block = block.astype(np.int32 if small_integers else np.float64, order="C")
        yield slice(start, start + len(block)), block.reshape(len(block), chains * length)


class Standardised(NamedTuple):
    """rows = origin + scale * scaled, where `scaled` is safe to square."""

    scaled: np.ndarray
    origin: np.ndarray
    scale: np.ndarray


def standardise(rows: np.ndarray) -> Standardised:
    """Shift and scale each row. One that is not finite becomes NaN.

    The scale is a power of two and the origin is a draw, so a huge offset costs no digits and a
    row that never changes becomes exactly 0.
    """
    largest = np.abs(rows).max(axis=1).astype(np.float64)
    finite = np.isfinite(largest)
    _, exponent = np.frexp(np.where(finite, largest, 1.0))
    scale = np.ldexp(1.0, exponent - 1)
    scaled = rows / scale[:, None]
    scaled[~finite] = np.nan
    scaled -= scaled[:, :1].copy()
    return Standardised(scaled, rows[:, 0], scale)


def moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the sd (over n - 1) of each row."""
    scaled, origin, scale = standardise(rows)
    with np.errstate(all="ignore"):
        if rows.dtype.kind == "i":
            mean = rows.mean(axis=1)
        else:
            mean = (origin / scale + scaled.mean(axis=1)) * scale
        not_finite = np.isnan(mean)
        mean[not_finite] = rows[not_finite].mean(axis=1)  # an infinite mean keeps its sign
        if rows.shape[1] < 2:
            return mean, np.full(len(rows), np.nan)
        return mean, scaled.std(axis=1, ddof=1) * scale


def tally(codes: np.ndarray, width: int) -> np.ndarray:
    """How often each of 0..width-1 occurs in each row: (rows, width)."""
    cells = codes + np.arange(len(codes))[:, None] * width
    return np.bincount(cells.ravel(), minlength=len(codes) * width).reshape(len(codes), width)


def as_codes(rows: np.ndarray) -> np.ndarray | None:
    """The rows less their minima, if those are small integers: counting beats sorting."""
    with np.errstate(invalid="ignore", over="ignore"):
        first = rows[:, :PEEKED_DRAWS]
        if rows.dtype.kind == "f" and (first != np.rint(first)).any():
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
    cumulative = tally(codes, int(codes.max()) + 1).cumsum(axis=1)
    ranked = np.stack([(cumulative <= position).sum(axis=1) for position in positions], axis=1)
    return ranked + rows.min(axis=1, keepdims=True)
