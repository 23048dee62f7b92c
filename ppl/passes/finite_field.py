"""Exact arithmetic modulo a prime, on arrays. Nothing is rounded, so no difference is too faint."""

from __future__ import annotations

import zlib
from collections.abc import Hashable
from functools import cache

import numpy as np

PRIME = 2**31 - 19  # the product of two residues fits in an int64
# Of a double's 53 bits. Constants that differ only by rounding, as 1/3 and 1 - 2/3, count as one.
MANTISSA_BITS = 48
MIN_EXPONENT = -1074  # of a double
MAX_EXPONENT = 1024


def product(a: np.ndarray, b: np.ndarray | int) -> np.ndarray:
    return a * b % PRIME


def residues(numbers: np.ndarray | float) -> np.ndarray:
    """Numbers as elements of the field.

    A double is an integer times a power of two, so sums and products keep their meaning.
    Infinities and NaN become arbitrary constants.
    """
    numbers = np.atleast_1d(np.asarray(numbers, float))
    is_finite = np.isfinite(numbers)
    mantissas, exponents = np.frexp(np.where(is_finite, numbers, 0.0))
    integers = np.rint(mantissas * 2.0**MANTISSA_BITS).astype(np.int64) % PRIME
    exact = product(integers, _scales()[exponents - MIN_EXPONENT])
    if is_finite.all():
        return exact
    signs = np.nan_to_num(np.sign(numbers)).astype(np.int64)
    return np.where(is_finite, exact, hashed("not finite", signs))


@cache
def _scales() -> np.ndarray:
    """2^(exponent - MANTISSA_BITS), for each exponent of a double."""
    scales = [pow(2, MIN_EXPONENT - MANTISSA_BITS, PRIME)]
    for _ in range(MIN_EXPONENT, MAX_EXPONENT):
        scales.append(2 * scales[-1] % PRIME)
    return np.array(scales)


def constant(name: Hashable) -> int:
    """An arbitrary residue, which is always the same for one name."""
    return zlib.crc32(repr(name).encode()) % PRIME


def hashed(name: Hashable, *args: np.ndarray) -> np.ndarray:
    """An arbitrary function for each name, which obeys no law. It mixes its arguments in turn, by
    the multiplications and shifts of SplitMix64 (Steele, Lea & Flood 2014)."""
    bits = np.array([constant(name)], np.uint64)
    for arg in args:
        bits = (bits + arg.astype(np.uint64)) * np.uint64(0xBF58476D1CE4E5B9)
        bits ^= bits >> np.uint64(27)
        bits *= np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
    return (bits % np.uint64(PRIME)).astype(np.int64)
