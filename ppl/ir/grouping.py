"""Grouping rows and cells with NumPy."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


def distinct_rows(keys: Sequence[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, in the order of the keys, and one row of each group."""
    codes, size = np.zeros(count, np.int64), 1
    for key in keys:
        if key.dtype.kind == "f" or int(key.max()) - int(key.min()) > 4 * count:
            key = np.unique(key, return_inverse=True)[1]
        key = key.astype(np.int64) - int(key.min())
        if size * (int(key.max()) + 1) > 2**62:
            codes = np.unique(codes, return_inverse=True)[1]
            size = int(codes.max()) + 1
        size *= int(key.max()) + 1
        codes = codes * (int(key.max()) + 1) + key
    if size > 4 * count:
        _, examples, groups = np.unique(codes, return_index=True, return_inverse=True)
        return groups, examples
    example = np.full(size, -1)
    example[codes] = np.arange(count)
    return (np.cumsum(example >= 0) - 1)[codes], example[example >= 0]


def components(size: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For each of 0..size-1, the least member of its connected component under the edges a-b."""
    label = np.arange(size)
    while len(a):
        np.minimum.at(label, np.maximum(a, b), np.minimum(a, b))
        while not np.array_equal(above := label[label], label):
            label = above
        a, b = label[a], label[b]
        a, b = a[a != b], b[a != b]
    return label


def join(keys: np.ndarray, sorted_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of positions at which the two hold the same key."""
    first, last = (
        np.searchsorted(sorted_keys, keys, "left"),
        np.searchsorted(sorted_keys, keys, "right"),
    )
    left = np.repeat(np.arange(len(keys)), last - first)
    return left, np.arange(len(left)) - np.repeat(np.cumsum(last - first) - last, last - first)
