"""Laying supplied values along an enum's labels: by label, never by position."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl.data.cell_text import loose, numeral
from ppl.data.labels import Labels, without_case_or_spacing
from ppl.data.pairing import is_distinct
from ppl.data.supplied import IndexKind, Supplied
from ppl.errors import DataError

ABSENT = -1


@dataclass(frozen=True)
class Join:
    """How one axis of an input meets an enum."""

    enum: str
    labels: Labels
    key_names: Collection[str]  # of inputs such as `subject[N]: Subject`
    value_names: Collection[str]  # of inputs such as `rank[Subject]`, which are never keys
    input_names: Collection[str]
    observed: bool

    def match(self, found: Supplied, axis: int) -> tuple[Supplied, np.ndarray, list[str]] | None:
        """The values in the labels' order, which labels have none, and the names left over.

        None if the axis has no labels, so that it goes by position.
        """
        whole = found.whole if found.whole is not None and axis == 0 else found
        keys = self.keys(whole, axis)
        if not keys and whole.from_table and whole.is_text and self._share(whole):
            keys = [whole] if len(whole.shape) == 1 else []  # as in `site[Site]: Site`
        if not keys:
            self._require_plain_list(whole, axis)
            return None
        kept = np.arange(whole.shape[axis]) if whole is found else found.kept
        assert kept is not None
        key, positions = self._agreed(whole, axis, keys, kept)
        if whole.from_table and not axis and not self._is_named(key) and _numbers_rows(key):
            self._require_no_rival(whole, key)
        self._require_meant(whole, key)
        codes, names = key.labels()
        used = np.unique(codes[kept])
        left = [names[code] for code in used[used >= 0] if not self.labels.number(names[code])]
        return whole.arranged(axis, np.maximum(positions, 0)), positions == ABSENT, left

    def keys(self, found: Supplied, axis: int) -> list[Supplied]:
        """The columns that hold the most labels, or failing those the names along the axis."""
        values = set(map(loose, (found.name, *self.value_names)))
        columns = [x for x in found.table if axis == 0 and len(x.shape) == 1]
        columns = [x for x in columns if loose(x.name.partition("[")[0]) not in values]
        if named := list(filter(self._is_named, columns)):
            return list(map(self._decoded, named))
        shares = list(map(self._share, columns))
        most = max(shares, default=0)
        names = found.names_along(axis)
        # Row numbers may hold numerals by chance, so any real column comes before them.
        if most and (names is None or not names.is_text or most >= self._share(names)):
            return [column for column, share in zip(columns, shares) if share == most]
        if names is None:
            return []
        if found.from_table and axis == 0 and not names.is_text and not self._share(names):
            return []
        are_words = all(numeral(label) is None for label in self.labels)
        return [] if _counts(names) and are_words else [names]

    def _is_named(self, column: Supplied) -> bool:
        return loose(column.name) in map(loose, (self.enum, *self.key_names))

    def _decoded(self, key: Supplied) -> Supplied:
        """A key may give worded labels by their numbers, as any input of the enum may."""
        if key.is_text or self._share(key) or any(x[:1].isdigit() for x in self.labels):
            return key
        numbers = key.numbers_among(Labels(str(k + 1) for k in range(len(self.labels))))
        if not self.labels.ordered or not numbers.all():
            return key
        words = np.array(self.labels, object)[numbers - 1]
        return replace(key, stored=words, levels=None, values=None)

    def _unread(self, columns: Sequence[Supplied]) -> list[Supplied]:
        inputs = set(map(loose, self.input_names))
        return [x for x in columns if loose(x.name) not in inputs and len(x.shape) == 1]

    def _require_no_rival(self, found: Supplied, counter: Supplied) -> None:
        """Row numbers hold the labels 1..n by chance, so they cannot overrule identifiers."""
        if not counter.name:
            self._require_plain_list(found, 0)
        for column in self._unread(found.table):
            share = self._share(column)
            mostly = len(self.labels) / 2 < share < len(self.labels)
            if mostly and is_distinct(column) and not _numbers_rows(column):
                raise DataError(
                    f"`{counter.name or 'the first column'}` in {found.origin} counts the rows, "
                    f"and `{column.name}` holds {share} of the {len(self.labels)} labels of "
                    f"{self.enum}, so either could say whose `{found.name}` is",
                    hint=f"name one column, the one to match by, `{self.enum}`",
                )

    def _require_meant(self, found: Supplied, key: Supplied) -> None:
        """Sorting a frame leaves its old row numbers as the index, and those may be labels too."""
        rows = np.arange(key.shape[0])
        if key.index is IndexKind.UNNAMED and np.array_equal(np.sort(key.numbers()), rows):
            raise DataError(
                f"the index of `{found.name}` ({found.origin}) could be labels of {self.enum}, "
                "or row numbers that sorting has left",
                hint=f'if they are labels, name it with rename_axis("{self.enum}"); '
                "otherwise set_index to the column of labels, or reset_index(drop=True)",
            )

    def _share(self, column: Supplied) -> int:
        return int(np.count_nonzero(self.labels.numbers(column.labels()[1])))

    def is_key(self, column: Supplied) -> bool:
        """Where the model declares no join, a few numbers that are also labels are not enough."""
        share = self._share(column)
        return share > 0 and (column.is_text or share == len(self.labels))

    def require_in_place(self, found: Supplied, axis: int) -> None:
        """An axis that labels pick from by position must not be labelled in another order."""
        places = np.arange(1, len(self.labels) + 1)
        for key in filter(self.is_key, self.keys(found, axis)):
            if not np.array_equal(key.numbers_among(self.labels)[: len(places)], places):
                raise DataError(
                    f"labels of {self.enum} pick from `{found.name}` by position, "
                    f"but {found.origin} labels its values in another order",
                    hint=f"to match by label, declare it with {self.enum} as that size: "
                    f"`data {found.name}[{'..., ' * bool(axis)}{self.enum}]`",
                )

    def require_no_key_beside(self, found: Supplied, arrays: Sequence[Supplied]) -> None:
        """A plain list goes by position, which a list of the labels beside it must bear out."""
        places = np.arange(1, len(self.labels) + 1)
        alike = [x for x in self._unread(arrays) if x.shape == found.shape[:1] == places.shape]
        keys = [x for x in alike if self._share(x) == len(places)]
        if keys and not any(np.array_equal(x.numbers_among(self.labels), places) for x in keys):
            raise DataError(
                f"`{found.name}` ({found.origin}) is a plain list, which goes by position, "
                f"but `{keys[0].name}` beside it has the labels of {self.enum} in another order",
                notes=[f"the order of the labels is {self.labels.listing()}"],
                hint="to match by label, pass the two as a table: a frame, a CSV file or JSON rows",
            )

    def is_named_along(self, found: Supplied, axis: int) -> bool:
        """Whether an axis has one place for each label, and words that say which."""
        count = len(self.labels)
        keys = self.keys(found, axis) if found.shape[axis] == count else []
        return any(key.is_text and self._share(key) == count for key in keys)

    def _require_plain_list(self, found: Supplied, axis: int) -> None:
        """A column with no key goes by position only where the labels have places of their own."""
        if not found.from_table or axis:
            return
        identifiers = list(filter(self._identifies, self._unread(found.table)))
        if identifiers or not self.labels.ordered:
            raise DataError(
                f"no column of {found.origin} holds labels of {self.enum}, "
                f"so `{found.name}` cannot be matched to them",
                notes=[
                    f"the labels are {self.labels.listing()}",
                    *(f"`{x.name}` holds {x.labels()[1].listing()}" for x in identifiers[:2]),
                ],
                hint=f"add a column that says which {self.enum} each row is about",
            )

    def _identifies(self, column: Supplied) -> bool:
        names = column.labels()[1]
        numbered = all(map(str.isdecimal, names)) and not self.labels.declared
        codes = names == tuple(str(k + 1) for k in range(len(names))) and not _counts(column)
        return len(names) == column.shape[0] and (column.is_text or numbered or codes)

    def _agreed(
        self, found: Supplied, axis: int, keys: Sequence[Supplied], kept: np.ndarray
    ) -> tuple[Supplied, np.ndarray]:
        """Of several columns that could be the key, all that work must give the same values."""
        values = _comparable(found, axis)
        working: list[tuple[Supplied, np.ndarray]] = []
        faults: list[DataError] = []
        for key in keys:
            try:
                working.append((key, self._positions(found, values, key, kept)))
            except DataError as fault:
                faults.append(fault)
        if not working:
            raise faults[0]
        (key, positions), *others = working
        for other, theirs in others:
            if not np.array_equal(values[positions], values[theirs], equal_nan=True):
                raise DataError(
                    f"`{key.name}` and `{other.name}` in {found.origin} both hold labels of "
                    f"{self.enum}, and give `{found.name}` different values",
                    hint=f"name one column, the one to match by, `{self.enum}`",
                )
        return key, positions

    def _positions(
        self, found: Supplied, values: np.ndarray, key: Supplied, kept: np.ndarray
    ) -> np.ndarray:
        """For each label, a position that holds its value."""
        numbers = key.numbers_among(self.labels)
        if not (seen := np.isin(np.arange(1, len(self.labels) + 1), numbers)).all():
            raise self._no_value(found, key, self.labels[int(seen.argmin())])
        positions, clashes = _first_of_each(numbers, values, kept, len(self.labels))
        if len(clashes):
            label = numbers[clashes[0]] - 1
            rows = (int(positions[label]), int(clashes[0]))
            raise DataError(
                f"`{found.name}` has two values for `{self.labels[label]}`",
                notes=[f"one is in {key.place((row,))}" for row in rows if key.rows is not None],
                hint=f"correct one; if it varies within {self.enum}, declare `{found.name}[N]`",
            )
        if not self.observed and (positions == ABSENT).any():
            # A label whose rows were all left out keeps its covariates, though not its outcomes.
            everywhere = np.arange(len(numbers))
            others, clashes = _first_of_each(numbers, values, everywhere, len(self.labels))
            others[numbers[clashes] - 1] = ABSENT
            positions = np.where(positions == ABSENT, others, positions)
        return positions

    def _no_value(self, found: Supplied, key: Supplied, label: str) -> DataError:
        names = key.labels()[1]
        spelling = without_case_or_spacing(label).lstrip("0")
        near = [name for name in names if without_case_or_spacing(name).lstrip("0") == spelling]
        hint = "add one, or leave that label's rows out with --where"
        if not found.from_table:
            hint = "add one; to go by position, pass a plain list, which has no names"
        return DataError(
            f"`{found.name}` ({found.origin}) has no value for `{label}`, a label of {self.enum}",
            notes=[f"it has values for {names.listing() or 'none'}"],
            hint=f"`{near[0]}` and `{label}` differ; spell them alike" if near else hint,
        )


def _numbers_rows(column: Supplied) -> bool:
    """Whether a column only counts the rows, from 0 or from 1."""
    counts = (np.arange(column.shape[0]) + start for start in (0, 1))
    return column.is_numeric and any(np.array_equal(column.numbers(), x) for x in counts)


def _counts(names: Supplied) -> bool:
    """Whether names are just 1, 2, and so on, as in the columns `on[1]` and `on[2]`."""
    codes, labels = names.labels()
    in_order = np.array_equal(codes, np.arange(len(codes)))
    return in_order and labels == tuple(str(k + 1) for k in range(len(codes)))


def _comparable(found: Supplied, axis: int) -> np.ndarray:
    """A row of numbers for each position along the axis, equal where the values are."""
    if found.is_numeric:
        values = found.numbers()
    else:
        values = np.where(found.labels()[0] < 0, np.nan, found.labels()[0])
    values = np.moveaxis(values, axis, 0)
    return values.reshape(len(values), int(np.prod(values.shape[1:])))


def _first_of_each(
    numbers: np.ndarray, values: np.ndarray, rows: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each label's first row that has a value, and the rows that contradict those."""
    rows = rows[numbers[rows] > 0]
    blank = np.isnan(values[rows]).all(1)
    rows, filled = np.concatenate([rows[~blank], rows[blank]]), rows[~blank]
    labels, firsts = np.unique(numbers[rows], return_index=True)
    positions = np.full(count, ABSENT)
    positions[labels - 1] = rows[firsts]
    own, first = values[filled], values[positions[numbers[filled] - 1]]
    same = (own == first) | (np.isnan(own) & np.isnan(first))
    return positions, filled[~same.all(1)]
