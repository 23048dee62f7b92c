"""Many small sets of integers, held in two columns so that NumPy works on all at once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.ir.grouping import distinct_rows, ranges, starts_of

_ITEM_BITS = 32


class Pairs(NamedTuple):
    """(owner, item), each once and in order. An owner's items are its set."""

    codes: np.ndarray

    @classmethod
    def of(cls, owners: np.ndarray, items: np.ndarray) -> Pairs:
        codes = np.sort(_coded(owners, items))
        return cls(codes[np.diff(codes, prepend=-1) != 0])

    @classmethod
    def empty(cls) -> Pairs:
        return cls(np.empty(0, np.int64))

    @property
    def owners(self) -> np.ndarray:
        return self.codes >> _ITEM_BITS

    @property
    def items(self) -> np.ndarray:
        return self.codes & (2**_ITEM_BITS - 1)

    def where(self, mask: np.ndarray) -> Pairs:
        return Pairs(self.codes[mask])

    def union(self, *others: Pairs) -> Pairs:
        codes = np.sort(np.concatenate([self.codes, *(x.codes for x in others)]), kind="stable")
        return Pairs(codes[np.diff(codes, prepend=-1) != 0])

    def without(self, other: Pairs) -> Pairs:
        if not len(other.codes):
            return self
        places = np.minimum(np.searchsorted(other.codes, self.codes), len(other.codes) - 1)
        return self.where(other.codes[places] != self.codes)

    def starts(self, owners: np.ndarray) -> np.ndarray:
        """Where the items of each owner begin."""
        return np.searchsorted(self.codes, _coded(owners, 0))

    def place(self, owners: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Of each item within its owner's set."""
        return np.searchsorted(self.codes, _coded(owners, items)) - self.starts(owners)

    def of_owners(self, owners: np.ndarray) -> Pairs:
        """The sets of some owners, which may repeat, renumbered from 0. One below 0 has none."""
        first = self.starts(owners)
        numbers, places = ranges(first, self.starts(owners + 1) - first)
        return Pairs(_coded(numbers, self.items[places]))

    def matrix(self, owners: np.ndarray) -> np.ndarray:
        """The items of owners whose sets are of one size, a row for each."""
        first = self.starts(owners)
        size = int(self.starts(owners[:1] + 1)[0] - first[0])
        return self.codes[first[:, None] + np.arange(size)] & (2**_ITEM_BITS - 1)


def _coded(owners: np.ndarray, items: np.ndarray | int) -> np.ndarray:
    return (np.asarray(owners, np.int64) << _ITEM_BITS) + items


def equal_lists(owners: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` lists that lie end to end, a number that only equal lists share."""
    lengths = np.bincount(owners, minlength=count)
    if count and lengths.min() == lengths.max():
        return _equal_rows(values.reshape(count, lengths[0]))[0]
    starts = starts_of(lengths)
    numbers = np.zeros(count, np.int64)
    next_number = 0
    by_length = np.argsort(lengths, kind="stable")
    for lists in np.split(by_length, np.flatnonzero(np.diff(lengths[by_length])) + 1):
        if not len(lists):
            continue
        matrix = values[starts[lists, None] + np.arange(lengths[lists[0]])]
        group, examples = _equal_rows(matrix)
        numbers[lists] = next_number + group
        next_number += len(examples)
    return numbers


def _equal_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    columns = np.ascontiguousarray(matrix.T)
    differs = (columns != columns[:, :1]).any(1)
    return distinct_rows(list(columns[differs]), len(matrix))


def members_of_groups(group: np.ndarray) -> list[np.ndarray]:
    """The positions that have each number, in order."""
    order = np.argsort(group, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(group[order])) + 1) if len(group) else []
