"""Values that meet by position, which their own labels must not contradict."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np

from ppl.data.cell_text import SAMPLE_CELLS, loose
from ppl.data.supplied import IndexKind, Supplied
from ppl.errors import DataError

BY_LABEL = "put them in one table, or match them by label: `data id[N]: Id, x[Id]`"

KeyPair = tuple[Supplied, Supplied]

_IDENTIFIER = re.compile(r"(.*_)?id")


def require_same_order(
    first: Supplied, first_axis: int, second: Supplied, second_axis: int, reason: str
) -> None:
    """Two axes pair up by position, for a `reason` such as "share the size N"."""
    ours = [key for key in _keys_along(first, first_axis) if not _is_part_of(key, first, second)]
    theirs = [x for x in _keys_along(second, second_axis) if not _is_part_of(x, first, second)]
    for key, other in _comparable_keys(ours, theirs):
        if key is other or not _out_of_step(key, other):
            continue
        if first.name == second.name and first_axis != second_axis:
            raise DataError(
                f"two axes of `{first.name}` ({first.origin}) {reason}, "
                "but their labels are in different orders",
                hint="put both in one order, or match them by label: declare both with one enum",
            )
        parts = "labels" if first_axis or second_axis else "rows"
        indexes = "if the pandas indexes mean nothing, drop them with reset_index(drop=True)"
        raise DataError(
            f"`{first.name}` ({first.origin}) and `{second.name}` ({second.origin}) {reason}, "
            f"but their {parts} are in different orders",
            notes=[f"`{key.name}` tells the rows apart"] if key.name else [],
            hint=BY_LABEL if key.index is IndexKind.LABELS else f"{BY_LABEL}; {indexes}",
        )


def _comparable_keys(ours: Sequence[Supplied], theirs: Sequence[Supplied]) -> Iterator[KeyPair]:
    """Pairs of keys that may say the same thing, the surest first.

    A pair of identifiers that agrees shows the rows to be in step, and excuses all less sure pairs.
    """
    pairs = list(product(ours, theirs))
    yield from ((a, b) for a, b in pairs if a.name and loose(a.name) == loose(b.name))

    identifiers = list(product(filter(identifies, ours), filter(identifies, theirs)))
    worded = [(a, b) for a, b in identifiers if a.is_text and b.is_text]
    for tier in (worded, _without_row_numbers(identifiers)):
        if any(a.agrees_with(b) for a, b in tier):
            return
        yield from tier

    # The levels of a MultiIndex may be swapped, or have other names.
    levels = [(a, b) for a, b in _without_row_numbers(pairs) if not (a.from_table and b.from_table)]
    settled = {a for a, b in levels if a.agrees_with(b)}
    yield from ((a, b) for a, b in levels if a not in settled)

    if not settled:  # the indexes themselves
        yield from ((a, b) for a, b in pairs if not a.name and not b.name)


def _without_row_numbers(pairs: Sequence[KeyPair]) -> list[KeyPair]:
    return [(a, b) for a, b in pairs if a.index is b.index is IndexKind.LABELS]


def require_rows_in_step(choosers: Sequence[Supplied], inputs: Sequence[Supplied]) -> None:
    """Before rows are chosen, since afterwards two orders of the same rows cannot be told."""
    one_of_each_table = {x.origin if x.from_table else id(x): x for x in (*choosers, *inputs)}
    for first, second in combinations(one_of_each_table.values(), 2):
        require_same_order(first, 0, second, 0, "would be cut to the same rows")
    for chooser in choosers:
        if chooser.from_table and not any(map(chooser.is_beside, inputs)):
            for array in inputs:
                _require_no_lookup(chooser, array)


def _require_no_lookup(chooser: Supplied, array: Supplied) -> None:
    """A table with a row for each subject cannot choose trials by position, though as long."""
    identifiers = filter(identifies, _keys_along(chooser, 0))
    pairs = _without_row_numbers(list(product(identifiers, _keys_along(array, 0))))
    if any(key.agrees_with(other) for key, other in pairs):
        return
    for key, other in pairs:
        if not _is_part_of(other, array) and other.numbers_among(key.labels()[1]).all():
            raise DataError(
                f"`{chooser.name}` ({chooser.origin}) would choose rows of {array.origin} by "
                f"position, but {_called(other)} there seems to refer to {_called(key)}",
                hint="put them in one table, or match them by label: "
                f"`data {other.name or 'id'}[N]: Id`",
            )


def misplaced_numbers(array: Supplied, axis: int, picker: str = "") -> list[Supplied]:
    """The keys that give the places of an axis other numbers than their positions.

    A column that counts the rows excuses the others, unless they are named as identifiers are.
    """
    places = np.arange(1, array.shape[axis] + 1)

    def is_misplaced(key: Supplied) -> bool:
        numbers = key.numbers()
        is_index = not key.name and key.index is IndexKind.LABELS
        if is_index and np.isin(numbers, places).any():  # it may skip some, but must ascend
            return bool((np.diff(numbers) < 0).any())
        return np.array_equal(np.sort(numbers), places) and not np.array_equal(numbers, places)

    def is_named(key: Supplied) -> bool:
        return loose(key.name) == loose(picker) or bool(_IDENTIFIER.fullmatch(loose(key.name)))

    keys = [x for x in _keys_along(array, axis) if not _is_part_of(x, array) and identifies(x)]
    keys = [x for x in keys if x.is_numeric]
    counters = [x for x in keys if x.name and np.array_equal(x.numbers(), places)]
    if any(map(is_named, counters)):
        return []
    return [x for x in keys if is_misplaced(x) and (not counters or is_named(x))]


def _keys_along(array: Supplied, axis: int) -> list[Supplied]:
    """The columns of its table, its index (a default one too), and that index's levels."""
    keys = [] if axis else list(array.table)
    for names in filter(None, array.names[axis : axis + 1]):
        keys += [names, *names.table]
    return [key for key in keys if key.shape == (array.shape[axis],)]


def _is_part_of(column: Supplied, *inputs: Supplied) -> bool:
    return loose(column.name.partition("[")[0]) in {loose(x.name) for x in inputs}


def _called(key: Supplied) -> str:
    return f"`{key.name}`" if key.name else "the index"


def is_distinct(column: Supplied) -> bool:
    """Whether no cell is missing, and no two are alike."""
    codes = column.labels()[0]
    return len(np.unique(codes[codes >= 0])) == len(codes)


def identifies(column: Supplied) -> bool:
    """Whether each row has a word, or an integer, of its own."""
    # The first rows show of most columns that they are no key, which saves converting the rest.
    first_rows = np.arange(SAMPLE_CELLS)
    if column.shape[0] > SAMPLE_CELLS and not identifies(column.arranged(0, first_rows)):
        return False
    if not column.is_numeric:
        return column.is_text and is_distinct(column)
    numbers = column.numbers()
    are_integers = not column.is_boolean and np.array_equal(numbers, np.floor(numbers))
    return are_integers and len(np.unique(numbers)) == len(numbers)


def _out_of_step(key: Supplied, other: Supplied) -> bool:
    """Whether two keys have the same identifiers, or mostly the same words, in other places."""
    if key.is_numeric and other.is_numeric:
        ours = key.numbers()
        theirs = other.numbers()
    else:
        ours, labels = key.labels()
        theirs = other.numbers_among(labels) - 1
        if key.is_text and other.is_text and is_distinct(key) and is_distinct(other):
            shared = theirs >= 0
            return 2 * shared.sum() > len(ours) and not np.array_equal(ours[shared], theirs[shared])
    same_cells = np.array_equal(np.sort(ours), np.sort(theirs), equal_nan=True)
    return same_cells and not np.array_equal(ours, theirs, equal_nan=True)
