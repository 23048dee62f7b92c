"""Grouping rows and cells with NumPy."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.ir.consecutive import as_type, consecutive, constant_gap, is_increasing

MAX_CODES_PER_ROW = 4  # up to this, a table with a slot for each code is quicker than sorting
MAX_CODES = 2**62  # so that a code fits in 64 bits


def distinct_rows(keys: Sequence[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, in the order of the keys, and one row of each group.

    A row's keys are the digits of its code, in a mixed radix.
    """
    codes = np.zeros(count, np.int64)
    if count and not keys:
        return codes, np.array([count - 1])
    if count and is_increasing(keys[0]):
        return consecutive(0, count), consecutive(0, count)
    code_count = 1
    for key in keys:
        if key.dtype.kind == "f" and _are_small_integers(key):
            key = key.astype(np.int64)
        if key.dtype.kind == "f" or int(key.max()) - int(key.min()) > MAX_CODES_PER_ROW * count:
            key = _ranks(key)
        digits = key.astype(np.int64) - int(key.min())
        radix = int(digits.max()) + 1
        if code_count * radix > MAX_CODES:
            codes = _ranks(codes)
            code_count = int(codes.max()) + 1
        codes = codes * radix + digits
        code_count *= radix

    if code_count > MAX_CODES_PER_ROW * count:
        _, examples, groups = np.unique(codes, return_index=True, return_inverse=True)
        return groups, examples
    row_with_code = np.full(code_count, -1)
    row_with_code[codes] = np.arange(count)
    is_used = row_with_code >= 0
    return (np.cumsum(is_used) - 1)[codes], row_with_code[is_used]


def fewest_groups(keys: Sequence[np.ndarray]) -> int:
    """A quick lower bound on the number of distinct rows, from the keys that are in order."""
    in_order = (key for key in keys if (key[:-1] <= key[1:]).all() or (key[:-1] >= key[1:]).all())
    return 1 + max((int(np.count_nonzero(key[:-1] != key[1:])) for key in in_order), default=0)


def shared_codes(keys: Sequence[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, np.ndarray, int]:
    """For the rows of two tables, codes that are equal where all their keys are; and how many
    codes there may be. Each key is given as its column in the one table and in the other."""
    counts = list(map(len, keys[0]))
    if len(keys) == 1 and all(column.min() >= 0 for column in keys[0]):
        highest = max(column.max() for column in keys[0])
        if highest < MAX_CODES_PER_ROW * sum(counts):
            one, other = codes = [as_type(column, np.int64) for column in keys[0]]
            if all(map(np.array_equal, codes, keys[0])):  # they are their own codes
                return one, other, int(highest) + 1
    groups, examples = distinct_rows(list(map(np.concatenate, keys)), sum(counts))
    return groups[: counts[0]], groups[counts[0] :], len(examples)


def _are_small_integers(values: np.ndarray) -> bool:
    return bool((np.abs(values) < MAX_CODES / 2).all() and (np.floor(values) == values).all())


def _ranks(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def components(size: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For each of 0..size-1, the least member of its connected component under the edges a-b.

    By hooking and pointer jumping (Shiloach & Vishkin 1982), which works on all edges at once.
    """
    parent = np.arange(size)
    # Runs of neighbours, as in a chain, would take log n rounds of jumping. One scan does them.
    if constant_gap(a, b) in (-1, 1):
        first = min(a[0], b[0])
        parent[first : first + len(a) + 1] = first
        return parent
    gaps = b - a
    if len(a) and gaps.min() == gaps.max() and abs(gaps[0]) == 1:
        parent[b if gaps[0] > 0 else a] = 0
        return np.maximum.accumulate(parent, out=parent)
    while len(a):
        np.minimum.at(parent, np.maximum(a, b), np.minimum(a, b))
        while not np.array_equal(grandparent := parent[parent], parent):
            parent = grandparent
        a, b = parent[a], parent[b]
        joins_two_trees = a != b
        a, b = a[joins_two_trees], b[joins_two_trees]
    return parent


def join(keys: np.ndarray, sorted_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of positions at which the two hold the same key."""
    first = np.searchsorted(sorted_keys, keys, "left")
    matches = np.searchsorted(sorted_keys, keys, "right") - first
    return ranges(first, matches)


def ranges(firsts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ranges of integers laid end to end: which range each is of, and the integer."""
    owners = np.repeat(np.arange(len(firsts)), lengths)
    return owners, np.arange(len(owners)) + np.repeat(firsts - starts_of(lengths), lengths)


def starts_of(lengths: np.ndarray) -> np.ndarray:
    """Where each run starts, when runs of these lengths are laid end to end."""
    return np.cumsum(lengths) - lengths
